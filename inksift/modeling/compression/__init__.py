"""Compression as functions of tensors. Nothing here knows a host model."""
