"""Encoding each page once, however many questions and epochs it has."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peft import PeftModel

from ..modeling.compression.crop_store import CropStore

# `Trainer` does not upload names that start with an underscore.
CACHE_FOLDER = "_tower_cache"


@contextlib.contextmanager
def cache_tower(model: Any, folder: str | os.PathLike[str]) -> Iterator[None]:
    """
    In this block, training keeps the output of DocOwl's or SmolVLM's frozen vision tower on disk.

    The files go in a subfolder of `folder`, which is removed at the end. They are reused after a killed run.
    """
    host = model.get_base_model() if isinstance(model, PeftModel) else model
    weights = list(host.model.vision_model.parameters())
    if any(weight.requires_grad for weight in weights):
        raise ValueError("the vision tower is being trained, so its output cannot be kept")
    host._crop_store = CropStore(Path(folder, CACHE_FOLDER), weights)
    try:
        yield
    finally:
        host._crop_store = None
        shutil.rmtree(Path(folder, CACHE_FOLDER), ignore_errors=True)
