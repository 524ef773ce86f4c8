"""`inksift train` and `inksift data`."""

import contextlib
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import NoReturn

from transformers import HfArgumentParser, TrainingArguments

from ..documents.images import MAX_PIXELS
from ..synthetic.canvas import LabelledPage
from ..synthetic.simple import draw_pages
from ..training.output_folder import checkpoint_to_resume
from ..training.page_set import write_page_set
from ..training.pdf_pages import read_pdf_pages
from ..training.run import train

_DEFAULTS = {"learning_rate": 1e-4, "per_device_train_batch_size": 1, "per_device_eval_batch_size": 1}
_FAILED_WRITE = re.compile("No space left|Disk quota|File too large|file write failed|unexpected pos")


class _TrainingParser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def run(options: Namespace) -> None:
    """Run `inksift train`: build `TrainingArguments` from the remaining flags, and start or resume training."""
    parser = _TrainingParser(TrainingArguments, allow_abbrev=False)
    parser.set_defaults(**_DEFAULTS)
    flags = ["--output-dir", str(options.output_dir), *options.training_flags]
    given = parser.parse_args(flags).resume_from_checkpoint
    # Check the folder first. Creating `TrainingArguments` waits for all processes, so none has written to it yet.
    checkpoint = checkpoint_to_resume(options.output_dir, options.resume or given is not None)
    (arguments,) = parser.parse_args_into_dataclasses(flags, look_for_args_file=False)
    arguments.resume_from_checkpoint = given or (checkpoint and str(checkpoint))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            train(options, arguments)
    except Exception as error:  # Each of the libraries that write a checkpoint has its own class for a failed write.
        if not _FAILED_WRITE.search(f"{error} {error.__context__}"):
            raise
        advice = "free some space, and go on with --resume"
        raise OSError(f"{options.output_dir}: could not be written, since the disk is full; {advice}") from error
    if arguments.should_save:
        print(f"Wrote {options.output_dir}", file=sys.stderr)


def make_data(options: Namespace) -> None:
    """Run `inksift data`: draw synthetic pages or render PDFs, and write them as a folder of training data."""
    pages: Iterator[LabelledPage]
    if options.kind == "documents":
        try:
            from ..synthetic.documents import draw_documents
        except ImportError as error:
            raise ValueError(f'this needs {error.name}: pip install "inksift[synthetic]"') from error
        pages = draw_documents(options.pages, options.seed, options.fonts)
    elif options.kind == "pdf":
        _check_size(edge := options.longest_edge, edge)
        pages = (page for file in options.files for page in read_pdf_pages(file, edge, options.password))
    else:
        _check_size(*(size := tuple(options.image_size)))
        pages = draw_pages(options.pages, options.seed, size, options.font_size, options.layouts, options.jitter)
    print(f"Wrote {write_page_set(pages, options.output_dir)} pages to {options.output_dir}", file=sys.stderr)


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"pages of {height} x {width} would be over the limit of {MAX_PIXELS:,} pixels")
