"""`inksift convert`."""

import signal
import sys
from argparse import Namespace

from huggingface_hub.utils import validate_repo_id

from ..configuration.defaults import T5_MODELS
from ..conversion_scripts import docowl, donut, stock, swin_t5, visfocus
from ..conversion_scripts.checkpoint import check_output, write_checkpoint
from ..conversion_scripts.hub import push
from ..conversion_scripts.source import Source


def run(options: Namespace) -> None:
    """Run `inksift convert`: convert a checkpoint, write and check the result, and optionally push it to the Hub."""
    source, repo = Source(options.source), options.push_to_hub
    check_output(options.output, source)
    if repo is not None:
        validate_repo_id(repo)
    elif options.private:
        raise ValueError("--private needs --push-to-hub")
    # Treat SIGTERM like Ctrl-C, so that it removes the half-written files too.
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
        converted = {"idefics3": stock.convert_idefics3, "lora": stock.merge_adapter, "visfocus": visfocus.convert}[
            options.kind
        ](source)
    write_checkpoint(converted, source, options.output, repo)
    print(f"Wrote and checked {options.output}{detail}", file=sys.stderr)
    if repo is not None:
        print(f"Pushed to {push(options.output, repo, options.private)}", file=sys.stderr)
