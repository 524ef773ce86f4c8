"""The output folder of a training run: guarding its files, finding a checkpoint, and caching the vision encoder."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers.trainer import TRAINER_STATE_NAME

from ..modeling.compression.crop_cache import CropStore

# `Trainer` does not upload names that start with an underscore.
CACHE_FOLDER = "_tower_cache"
RUN_FILE = "inksift_run.json"
# What a run may write before its first checkpoint is complete.
_EARLY_FILES = ("checkpoint-*", "runs", CACHE_FOLDER, RUN_FILE)


@contextlib.contextmanager
def cache_tower(model: Any, folder: str | os.PathLike[str]) -> Iterator[None]:
    """
    Cache the output of DocOwl's or SmolVLM's frozen vision encoder on disk, for the duration of the block.

    Args:
        model: The model, or a `PeftModel` around it.
        folder: Where to create the cache's subfolder. That is removed at the end of the block, but if the process is
            killed, the next run reuses it.

    Raises:
        ValueError: If any weight of the vision encoder is trainable.

    Example:

    ```python
    >>> from inksift.training import cache_tower

    >>> with cache_tower(trainer.model, trainer.args.output_dir):
    ...     trainer.train()
    ```
    """
    host = model.host
    weights = list(host.vision_model.parameters())
    if any(weight.requires_grad for weight in weights):
        raise ValueError("the vision encoder is being trained, so its output cannot be kept")
    host.crop_store = CropStore(Path(folder, CACHE_FOLDER), weights)
    try:
        yield
    finally:
        host.crop_store = None
        shutil.rmtree(Path(folder, CACHE_FOLDER), ignore_errors=True)


def checkpoint_to_resume(folder: Path, resume: bool) -> Path | None:
    """
    Return the last complete checkpoint in `folder`, or `None` if training should start from the beginning.

    Raises:
        FileExistsError: If training would overwrite other files: `folder` is a file, or is not empty although `resume`
            is false, or has no checkpoint but files that an interrupted run would not have left.
    """
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder}: is a file; give a new or empty folder")
    contents = list(folder.iterdir()) if folder.exists() else []
    if contents and not resume:
        raise FileExistsError(f"{folder}: already has files; give a new or empty folder, or --resume")
    steps = {step: path for path in folder.glob("checkpoint-*") if (step := _saved_step(path)) is not None}
    if steps:
        return steps[max(steps)]
    if not all(any(map(path.match, _EARLY_FILES)) for path in contents):
        raise FileExistsError(f"{folder}: has files, but no checkpoint to resume from")
    return None


def _saved_step(checkpoint: Path) -> int | None:
    # `Trainer` writes its state last, so a checkpoint that was cut short has none.
    try:
        return int(json.loads((checkpoint / TRAINER_STATE_NAME).read_bytes())["global_step"])
    except (OSError, ValueError):
        return None
