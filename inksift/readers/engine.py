"""The one thread that runs a model, and the queue from which it takes its batches."""

import contextlib
import contextvars
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Condition, Lock
from typing import Any, TypeVar

import torch

from .reader import Reader, Reading, ReadingOptions, Request

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class _Job:
    """A `request`, or else a `function`. Requests of one `kind` may share a batch."""

    options: ReadingOptions
    context: contextvars.Context
    future: Future[Any]
    request: Request | None = None
    kind: str = ""
    function: Callable[[], Any] | None = None


class Engine:
    """
    Reads what any thread submits, in batches. It takes what is waiting and never waits for more, so a lone request
    starts at once. A request whose future is cancelled before its turn is not read.

    A `reader` with a `concurrency`, such as that of a server, gets so many threads.
    """

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._waiting: deque[_Job] = deque()
        self._lock = Lock()
        self._threads = ThreadPoolExecutor(reader.concurrency, "inksift-engine")
        self._room, self._held = Condition(), list[float]()
        # Set once a batch has not fitted in the device's memory.
        self._ceiling: int | None = None

    def submit(self, request: Request) -> Future[list[list[Reading]]]:
        """The future of each question's readings."""
        options = request.options
        kind = repr((options.compression, options.processor_kwargs, options.generate_kwargs, options.autocast))
        return self._add(_Job(options, contextvars.copy_context(), Future(), request, kind))

    def call(self, function: Callable[[], Result], options: ReadingOptions) -> Future[Result]:
        """The future of anything else that needs the model, which runs between two batches."""
        return self._add(_Job(options, contextvars.copy_context(), Future(), function=function))

    def batch_size(self, options: ReadingOptions) -> int:
        """The most requests that are read at once. A reader that would only loop over them gets them one by one."""
        wanted = options.batch_size or self.reader.batch_size if self.reader.overrides("read_batch") else 1
        return min(wanted, self._ceiling or wanted)

    @contextlib.contextmanager
    def room_for(self, request: Request) -> Iterator[None]:
        """Admits a caller that keeps its pages' caches between requests. Together they get two batches' memory."""
        share = self._memory_share(request) or 1 / (self.batch_size(request.options) * self.reader.concurrency)
        with self._room:
            self._room.wait_for(lambda: not self._held or sum(self._held) + share <= 2)
            self._held.append(share)
        try:
            yield
        finally:
            with self._room:
                self._held.remove(share)
                self._room.notify_all()

    def _memory_share(self, request: Request | None) -> float:
        """A caller who chooses the size of batches has chosen their memory too."""
        return 0 if request is None or request.options.batch_size else self.reader.memory_share(request.sheet)

    def _add(self, job: _Job) -> Future[Any]:
        with self._lock:
            self._waiting.append(job)
        # Each job brings a turn. Those whose job went into an earlier batch find less or nothing to do.
        self._threads.submit(self._take_turn)
        return job.future

    def _take_turn(self) -> None:
        with self._lock:
            batch = self._next_batch()
        if batch:
            batch[0].context.run(self._run, batch)

    def _next_batch(self) -> list[_Job]:
        """The oldest job, and the later ones of its kind that there is room for."""
        batch: list[_Job] = []
        memory = 0.0
        for job in list(self._waiting):
            if batch and job.kind != batch[0].kind:
                continue
            share = self._memory_share(job.request)
            if batch and (memory + share > 1 or len(batch) >= self.batch_size(job.options)):
                break
            self._waiting.remove(job)
            if job.future.set_running_or_notify_cancel():
                batch.append(job)
                memory += share
                if job.request is None or len(batch) == self.batch_size(batch[0].options):
                    break
        return batch

    def _run(self, batch: list[_Job]) -> None:
        """A batch that fails is tried in halves, until the error is left with the request that causes it."""
        try:
            with _inference(self.reader.device, batch[0].options.autocast):
                requests = [job.request for job in batch if job.request]
                results = [batch[0].function()] if batch[0].function else self.reader.read_batch(requests)
            outcomes = list(zip(batch, results, strict=True))
        except BaseException as error:  # It is raised again in the thread that waits for the future.
            # The frames would keep the failed batch's tensors on the device.
            traceback.clear_frames(error.__traceback__)
            if len(batch) == 1:
                return batch[0].future.set_exception(error)
            if isinstance(error, torch.OutOfMemoryError | MemoryError):
                self._ceiling = len(batch) // 2
        else:
            for job, result in outcomes:
                job.future.set_result(result)
            return
        self._run(batch[: len(batch) // 2])
        self._run(batch[len(batch) // 2 :])


@contextlib.contextmanager
def _inference(device: torch.device, autocast: torch.dtype | None) -> Iterator[None]:
    """Torch keeps these settings for each thread."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        if device.type in ("cuda", "xpu"):
            stack.enter_context(torch.accelerator.device_index(device.index))
        if autocast is not None:
            stack.enter_context(torch.autocast(device.type, autocast))
        yield
