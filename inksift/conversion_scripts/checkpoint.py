"""Writing a converted checkpoint, so that the output is either complete and verified or absent."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from transformers import AutoProcessor, PreTrainedModel, ProcessorMixin

from ..modeling.loading import is_stock_family, load_processor
from .hub import write_model_card
from .source import Source

SHARD_SIZE = "2GB"
# The staging folder has a fixed name, so that the next run clears what a killed run left behind.
_PARTIAL = ".inksift-partial"


class Converted(NamedTuple):
    """
    The result of a converter, ready to be saved.

    Args:
        model: The converted model.
        processor: The processor that goes with the model.
        summary: The opening sentences of the model card.
    """

    model: PreTrainedModel
    processor: ProcessorMixin
    summary: str


def check_output(output: Path, source: Source | None = None) -> None:
    """
    Check that `output` is a new or empty folder outside `source`.

    Raises:
        ValueError: If `output` is inside the source's folder.
        FileExistsError: If `output` is a file, or holds anything but the staging folder of a killed run.
    """
    if source is not None and source.folder is not None and output.resolve().is_relative_to(source.folder):
        raise ValueError(f"{output}: lies in the source, which is never written to")
    if output.exists() and (not output.is_dir() or any(path.name != _PARTIAL for path in output.iterdir())):
        raise FileExistsError(f"{output}: already exists; give a new or empty folder")


def write_checkpoint(converted: Converted, source: Source, output: Path, repo: str | None) -> None:
    """
    Save a converted model with its processor and a model card, and verify that it reloads unchanged.

    Args:
        converted: What to save.
        source: The original checkpoint, whose name and licence go into the model card.
        output: The folder to create or fill.
        repo: The Hub id that the model card's example loads. With `None`, the example names the folder.

    Raises:
        OSError: If writing or the verification fails. No output is left behind.
    """
    model, processor, summary = converted
    with staged(output) as folder:
        try:
            model.save_pretrained(folder, max_shard_size=SHARD_SIZE)
        except SafetensorError as error:
            raise OSError(f"{output}: the weights could not be written: {error}") from error
        processor.save_pretrained(folder)
        write_model_card(folder, source, summary, repo or output.resolve().name)
        _check_reload(folder, model, processor, output)


@contextlib.contextmanager
def staged(output: Path) -> Iterator[Path]:
    """Yield a staging folder whose files move to `output` if the block succeeds, and are deleted if it raises."""
    output = output.resolve()
    # An existing folder is filled rather than replaced, since it may be a shell's working directory or a mount point.
    folder = output / _PARTIAL if output.is_dir() else output.with_name(f".{output.name}{_PARTIAL}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
        if folder.parent == output:
            for path in list(folder.iterdir()):
                path.replace(output / path.name)
        else:
            folder.replace(output)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _check_reload(folder: Path, model: PreTrainedModel, processor: ProcessorMixin, output: Path) -> None:
    reloaded, report = type(model).from_pretrained(folder, dtype=model.dtype, output_loading_info=True)
    problems = [str(key) for keys in report.values() for key in keys]
    expected = model.state_dict()
    problems += [
        key for key, value in reloaded.state_dict().items() if not torch.equal(value, expected[key].to(value))
    ]
    again = (
        load_processor(str(folder), model.config)
        if is_stock_family(model.config)
        else AutoProcessor.from_pretrained(folder)
    )
    if type(again).__name__ != type(processor).__name__:
        problems.append("the processor")
    if problems:
        raise OSError(f"{output}: not written, because {problems[0]} did not survive saving and loading")
