"""Opening documents as upright page images, and validating the questions about them. Nothing here needs torch."""
