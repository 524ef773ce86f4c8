"""The libraries that only some evaluations need."""

import importlib
from typing import Any


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f'this needs {module}: run pip install ".[eval]" in the clone') from error
