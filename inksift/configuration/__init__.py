"""A config per model, and the compression settings that they share."""
