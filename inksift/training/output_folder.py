"""The folder of a training run, which is never written over unasked."""

import json
from pathlib import Path

from transformers.trainer import TRAINER_STATE_NAME

from .frozen_tower import CACHE_FOLDER

# What a run may write before its first checkpoint is whole.
_EARLY_FILES = ("checkpoint-*", "runs", CACHE_FOLDER)


def checkpoint_to_resume(folder: Path, resume: bool) -> Path | None:
    """The last whole checkpoint in `folder`, or `None` to start afresh. Raises if that would replace other files."""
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
