"""The entry point of `inksift`. Answers and tables go to standard output, and everything else to standard error."""

import gc
import io
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import warnings
from collections.abc import Sequence

from .parser import parse_arguments

_EXIT_SECONDS = 2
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
    """
    Run one command, and return its exit status.

    Args:
        arguments: The command line without the program's name. By default it is taken from `sys.argv`, and the process
            is assumed to be inksift's own, so its garbage collection and format of warnings are changed.

    Returns:
        0 on success, 1 after printing an `OSError` or a `ValueError` as one line, and 130 after Ctrl-C.
    """
    options = parse_arguments(arguments)
    if arguments is None:
        # Imports create many objects and no garbage, so keeping the collector away from them saves two seconds.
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
        if arguments is None:
            # Python waits for every thread before it exits, and one may be waiting for a server or a frozen worker.
            deadline = threading.Timer(_EXIT_SECONDS, _exit_now)
            deadline.daemon = True
            deadline.start()
        return 130
    return 0


def _exit_now() -> None:
    for worker in multiprocessing.active_children():
        if worker.pid:
            os.kill(worker.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    os._exit(130)
