"""inksift in a browser."""
