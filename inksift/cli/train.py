"""`inksift train`: its own options, and `TrainingArguments` from the flags that are left."""

import contextlib
import sys
from argparse import Namespace
from typing import NoReturn

from transformers import HfArgumentParser, TrainingArguments

from ..training.output_folder import checkpoint_to_resume
from ..training.run import train

_DEFAULTS = {"learning_rate": 1e-4, "per_device_train_batch_size": 1, "per_device_eval_batch_size": 1}


class _TrainingParser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def run(options: Namespace) -> None:
    parser = _TrainingParser(TrainingArguments, allow_abbrev=False)
    parser.set_defaults(**_DEFAULTS)
    flags = ["--output-dir", str(options.output_dir), *options.training_flags]
    given = parser.parse_args(flags).resume_from_checkpoint
    # Before the arguments exist, since making them waits for all processes: none can have written anything yet.
    checkpoint = checkpoint_to_resume(options.output_dir, options.resume or given is not None)
    (arguments,) = parser.parse_args_into_dataclasses(flags, look_for_args_file=False)
    arguments.resume_from_checkpoint = given or (checkpoint and str(checkpoint))
    with contextlib.redirect_stdout(sys.stderr):
        train(options, arguments)
    if arguments.should_save:
        print(f"Wrote {options.output_dir}", file=sys.stderr)
