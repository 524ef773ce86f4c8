"""Converters from original checkpoints to inksift's format, and the upload of their results to the Hub."""
