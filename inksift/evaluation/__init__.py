"""Measuring accuracy and speed."""

from .metrics import score

__all__ = ["score"]
