"""Working on documents in other processes, where a crash or a hang costs only the document that causes it."""

import contextlib
import functools
import multiprocessing.util
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar

import loky

from ..concurrency import submit
from .document import Document, DocumentOptions, open_document
from .sources import PageSource, portable, source_name

# The time limit for one step, such as rendering and sifting a page.
STEP_SECONDS = 120
IDLE_SECONDS = 60
# With at least two workers, a file that hangs does not hold up the others.
_FEWEST_WORKERS, _MOST_WORKERS, _CORES_A_WORKER = 2, 16, 8
# The workers already run in parallel, so no library needs threads of its own.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
# loky restarts a worker that grows by this many bytes. By default, it would take loading the recogniser for a leak.
_ENVIRONMENT = _ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "2e9"}

Result = TypeVar("Result")


class Apply(Protocol):
    """
    A callable that runs a function on an open document and returns the result.

    The function may run in a worker process, so both it and its result must be picklable.
    """

    def __call__(self, function: Callable[[Document], Result], /) -> Result: ...


class Workers:
    """
    A pool of processes that open documents and prepare their pages.

    The processes start when they are first needed, are reused by later pipelines, and exit after `IDLE_SECONDS`
    without work. They never import the user's `__main__`.

    ```python
    >>> with Workers(2).open("report.pdf", DocumentOptions()) as apply:
    ...     page_count = apply(lambda document: document.count)
    ```

    Args:
        count: The most processes to use at once. With 0, or in a daemon process, the work runs in the caller's thread.
    """

    def __init__(self, count: int = 0) -> None:
        if not isinstance(count, int) or count < 0:
            raise ValueError(f"num_workers must be a whole number, 0 or more, got {count!r}")
        # A worker of `multiprocessing.Pool` may have no children.
        self.count = 0 if multiprocessing.current_process().daemon else count
        self._places = threading.Semaphore(self.count)

    @contextlib.contextmanager
    def open(self, source: PageSource, options: DocumentOptions) -> Iterator[Apply]:
        """
        Yield an `Apply` that runs functions on the document `source`, opened with `options`.

        For each call, any free worker opens the file anew. Images, arrays and lists stay in this process. A call
        raises a `ChildProcessError` if its worker crashes twice, and a `TimeoutError` if that takes over
        `STEP_SECONDS`.
        """
        if self.count and (file := portable(source, options.timeout)) is not None:
            yield functools.partial(self._apply, file, options, source_name(source))
        else:
            with open_document(source, options) as document:
                yield lambda function: function(document)

    def _apply(
        self, file: PageSource, options: DocumentOptions, name: str, function: Callable[[Document], Any]
    ) -> Any:
        step = functools.partial(_in_worker, file, options, name, function)
        with self._places:
            try:
                result, warned = _run(step, name)
            except ChildProcessError:
                # Retry once: the worker may have been killed because of another process, or while it was idle.
                result, warned = _run(step, name)
        for text, category in warned:
            warnings.warn(text, category, stacklevel=1)
        return result


def default_workers(shares_cpu: bool) -> int:
    """
    Return the default number of worker processes for this machine.

    A model that runs on the CPU (`shares_cpu`) reads pages far more slowly than they are prepared, so it gets fewer.
    """
    cores = loky.cpu_count()
    return max(cores // _CORES_A_WORKER if shares_cpu else min(cores - 1, _MOST_WORKERS), _FEWEST_WORKERS)


@functools.cache
def _idle_workers(process: int) -> list[loky.ProcessPoolExecutor]:
    """
    Return the idle executors of the process with the id `process`, since a fork cannot use its parent's.

    Each executor has a single worker, because an executor fails all its pending work when any of its workers dies.
    """
    idle: list[loky.ProcessPoolExecutor] = []
    # A `multiprocessing` process waits for its children before it closes its pools, and would hang. This priority
    # shuts the executors down before that wait, and before their queues are closed.
    multiprocessing.util.Finalize(None, lambda: [each.shutdown() for each in idle], exitpriority=100)
    return idle


def _run(step: Callable[[], Result], name: str) -> Result:
    idle = _idle_workers(os.getpid())
    try:
        executor = idle.pop()
    except IndexError:
        executor = loky.ProcessPoolExecutor(
            1, timeout=IDLE_SECONDS, initializer=_start_worker, initargs=(os.getpid(),), env=_ENVIRONMENT
        )
    try:
        future = submit(executor, step)
        error = future.exception(STEP_SECONDS)
        if isinstance(error, loky.BrokenProcessPool):
            raise error
    except loky.BrokenProcessPool as error:
        raise ChildProcessError(f"{name}: reading it crashed, or ran out of memory") from error
    except TimeoutError:
        executor.shutdown(kill_workers=True)
        raise TimeoutError(f"{name}: a page took more than the limit of {STEP_SECONDS} seconds to prepare") from None
    idle.append(executor)
    return future.result()


def _start_worker(parent: int) -> None:
    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    # A terminal sends Ctrl-C to every process, and it is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=follow_parent, daemon=True).start()
    # Short of memory, Linux would otherwise kill the largest process, which is the one with the model.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _in_worker(
    file: PageSource, options: DocumentOptions, name: str, function: Callable[[Document], Result]
) -> tuple[Result, list[tuple[str, type[Warning]]]]:
    """Open the document and run `function` on it. Return the result, and the warnings for the caller to repeat."""
    with warnings.catch_warnings(record=True) as warned, open_document(file, options, name=name) as document:
        warnings.simplefilter("always", UserWarning)
        return function(document), [(str(each.message), each.category) for each in warned]
