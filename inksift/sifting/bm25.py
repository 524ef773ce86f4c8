"""The package bm25s, imported without starting JAX."""

import importlib
import sys
from typing import Any


def import_bm25s() -> Any:
    """
    Import and return bm25s.

    Where JAX is installed, as on Colab, bm25s starts it on import, and JAX takes three quarters of a GPU's memory.
    Nothing here needs it, so it is hidden meanwhile.
    """
    if "bm25s" in sys.modules or "jax.lax" in sys.modules:
        return importlib.import_module("bm25s")
    modules: dict[str, Any] = sys.modules
    modules["jax.lax"] = None
    try:
        return importlib.import_module("bm25s")
    finally:
        modules.pop("jax.lax", None)
