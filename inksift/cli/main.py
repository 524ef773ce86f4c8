"""The commands: answers and tables go to standard output, everything else to standard error."""

import gc
import io
import pkgutil
import sys
import warnings
from collections.abc import Sequence

from .parser import parse_arguments

# Only the command that runs is imported, and only after its arguments have been checked.
_COMMANDS = {
    "ask": "cli.ask:ask",
    "explain": "cli.ask:draw",
    "batch": "cli.jobs:batch",
    "extract": "cli.jobs:extract",
    "demo": "cli.serve:demo",
    "review": "cli.serve:review",
    "serve": "cli.serve:serve",
    "sift": "cli.sift:run",
    "eval": "cli.evaluate:evaluate",
    "bench": "cli.evaluate:bench",
    "convert": "cli.convert:run",
    "train": "cli.train:run",
    "data": "cli.train:make_data",
}


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    if arguments is None:
        # Imports make many objects and no garbage. A process of our own saves two seconds by never searching them.
        gc.disable()
        warnings.formatwarning = lambda message, *_, **__: f"inksift: warning: {message}\n"
    # An answer may have letters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command = pkgutil.resolve_name(f"inksift.{_COMMANDS[options.command]}")
        if arguments is None:
            gc.freeze()
            gc.enable()
        if "transformers" in sys.modules and not sys.stderr.isatty():
            sys.modules["transformers"].logging.disable_progress_bar()
        command(options)
    except (OSError, ValueError) as error:
        print(f"inksift: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        if arguments is None and "torch" in sys.modules:
            # The model runs in a thread that Python would wait for. This ends it at its next layer.
            sys.modules["torch"].nn.modules.module.register_module_forward_pre_hook(_interrupt)
        return 130
    return 0


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt
