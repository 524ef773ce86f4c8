"""Paths and URLs to upright pages, and the files that label them. Nothing here needs torch."""
