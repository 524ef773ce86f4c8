"""The commands: answers and tables go to standard output, everything else to standard error."""

import gc
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

import transformers
from huggingface_hub.utils import validate_repo_id

from ..configuration.defaults import T5_MODELS
from ..conversion_scripts import docowl, donut, idefics3, lora, swin_t5, visfocus
from ..conversion_scripts.checkpoint import check_output, write_checkpoint
from ..conversion_scripts.hub import push
from ..conversion_scripts.source import Source
from ..evaluation.readers import read_sets
from ..evaluation.speed import benchmark, speed_table
from ..evaluation.variants import list_variants
from . import ask, batch, demo, evaluate, sift
from .parser import parse_arguments


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    if arguments is None:
        # The imported modules live as long as the command. Searching them for garbage would add a second at exit.
        gc.freeze()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    try:
        _COMMANDS[options.command](options)
    except (OSError, ValueError) as error:
        print(f"inksift: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _bench(options: Namespace) -> None:
    sets = [each for path in options.data for each in read_sets(path, options.max_pages, options.images)]
    questions = [question for each in sets for question in each.questions]
    variants = list_variants(options.model, options.compression, options.downscale, options.sweep)
    settings = options.repeats, options.max_new_tokens, options.device, options.dtype, options.warm_up
    print(speed_table(benchmark(options.model, questions, variants, *settings, options.runtime)))


def _convert(options: Namespace) -> None:
    source, repo = Source(options.source), options.push_to_hub
    check_output(options.output, source)
    if repo is not None:
        validate_repo_id(repo)
    elif options.private:
        raise ValueError("--private needs --push-to-hub")
    # Being terminated then clears the half-written files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    detail = ""
    if options.kind == "docowl":
        converted = docowl.convert(source, options.global_image)
        detail = f", {'with' if converted.processor.image_processor.add_global_image else 'without'} the global image"
    elif options.kind == "swin-t5":
        converted = swin_t5.convert(source, Source(options.t5 or T5_MODELS[options.size]), options.image_size)
    elif options.kind == "donut":
        converted = donut.convert(source, Source(options.t5))
    else:
        converted = {"idefics3": idefics3, "lora": lora, "visfocus": visfocus}[options.kind].convert(source)
    write_checkpoint(converted, source, options.output, repo)
    print(f"Wrote and checked {options.output}{detail}", file=sys.stderr)
    if repo is not None:
        print(f"Pushed to {push(options.output, repo, options.private)}", file=sys.stderr)


# These two import PEFT and `Trainer`, for which the other commands should not wait.
def _train(options: Namespace) -> None:
    from . import train

    train.run(options)


def _make_data(options: Namespace) -> None:
    from . import make_data

    make_data.run(options)


_COMMANDS = {
    "ask": ask.answer,
    "explain": ask.draw,
    "demo": demo.run,
    "batch": batch.run,
    "sift": sift.run,
    "eval": evaluate.run,
    "bench": _bench,
    "convert": _convert,
    "train": _train,
    "data": _make_data,
}
