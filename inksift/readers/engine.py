"""The thread that runs a model, and the queue from which it forms its batches."""

import contextlib
import contextvars
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Condition, Lock, Semaphore
from typing import Any, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..concurrency import submit
from ..modeling.hardware import is_out_of_memory
from .reader import Reader, Reading, ReadingOptions, Request

Result = TypeVar("Result")

_FITTED_BEFORE_GROWING = 16
# All but cuDNN, which plans anew for every shape, and the lengths of sheets and questions rarely repeat.
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True, eq=False)
class _Job:
    """A queued `request`, or else a `function` to call. Requests of the same `kind` may share a batch."""

    options: ReadingOptions
    request: Request | None = None
    kind: str = ""
    memory: float = 0
    function: Callable[[], Any] | None = None
    future: Future[Any] = field(default_factory=Future)
    # Both are captured from the submitting thread, and applied in the engine's.
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    threads: int = field(default_factory=torch.get_num_threads)


class Engine:
    """
    Runs a reader on the requests that any thread submits, in batches.

    A batch is formed from what is already queued, without waiting for more, so a lone request starts at once. A
    request whose future is cancelled before its turn is not read.

    Args:
        reader: The reader to run. It gets as many threads as its `concurrency`, which is 1 for a local model.
    """

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._waiting: deque[_Job] = deque()
        self._lock = Lock()
        self._turns = Semaphore(reader.concurrency)
        self._threads = ThreadPoolExecutor(reader.concurrency, "inksift-engine")
        self._room = Condition()
        self._held = list[float]()
        # The limit on a batch after one has not fitted in the device's memory, and the batches since it was set.
        self._ceiling: int | None = None
        self._fitted = 0

    def submit(self, request: Request) -> Future[list[list[Reading]]]:
        """Queue `request`, and return a future of each question's readings."""
        return self.submit_all([request])[0]

    def submit_all(self, requests: Sequence[Request]) -> list[Future[list[list[Reading]]]]:
        """
        Queue `requests`, and return a future for each.

        They are queued atomically, so a caller that has the engine to itself gets the same batches every time.
        """
        return self._add(
            [_Job(each.options, each, _kind(each.options), self._memory_share(each)) for each in requests]
        )

    def call(self, function: Callable[[], Result], options: ReadingOptions) -> Future[Result]:
        """
        Queue a `function` that needs the model, and return a future of its result.

        It runs between two batches, under the `autocast` of `options`.
        """
        return self._add([_Job(options, function=function)])[0]

    def batch_size(self, options: ReadingOptions) -> int:
        """
        Return the most requests with these `options` that are read at once.

        This is 1 if the reader has no `read_batch` of its own, and it is lower for a while after memory has run out.
        """
        wanted = options.batch_size if self.reader.overrides("read_batch") else 1
        return min(wanted, self._ceiling or wanted)

    @contextlib.contextmanager
    def room_for(self, request: Request) -> Iterator[None]:
        """
        Reserve memory, for the length of a `with` block, for a caller that keeps page caches between requests.

        The amount is estimated from `request`. All such callers together get two batches' worth of memory, and
        entering the block waits until there is room.
        """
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

    def _memory_share(self, request: Request) -> float:
        return self.reader.memory_share(request.sheet) if request.options.limits_memory else 0

    def _add(self, jobs: list[_Job]) -> list[Future[Any]]:
        with self._lock:
            self._waiting += jobs
        # One turn is scheduled for each job. A turn finds the queue empty if earlier batches have taken all the jobs.
        for _ in jobs:
            submit(self._threads, self._take_turn)
        return [job.future for job in jobs]

    def _take_turn(self) -> None:
        with self._turns:
            with self._lock:
                batch = self._next_batch()
            if batch:
                batch[0].context.run(self._run, batch)
                self._relax_ceiling()

    def _relax_ceiling(self) -> None:
        """Double the limit on a batch after a run of batches that fitted, since the large pages may be past."""
        self._fitted += 1
        if self._ceiling is not None and self._fitted > _FITTED_BEFORE_GROWING:
            self._ceiling, self._fitted = min(2 * self._ceiling, sys.maxsize), 0

    def _next_batch(self) -> list[_Job]:
        """Dequeue the oldest job, and as many later ones of its kind as fit in a batch."""
        batch: list[_Job] = []
        memory = 0.0
        for job in list(self._waiting):
            if batch and job.kind != batch[0].kind:
                continue
            if batch and (memory + job.memory > 1 or len(batch) >= self.batch_size(job.options)):
                break
            self._waiting.remove(job)
            if job.future.set_running_or_notify_cancel():
                batch.append(job)
                memory += job.memory
                if job.request is None or len(batch) == self.batch_size(batch[0].options):
                    break
        return batch

    def _run(self, batch: list[_Job]) -> bool:
        """
        Run `batch`. If it fails, retry each half, so that an error reaches only the request that causes it.

        Returns:
            Whether every job has succeeded.
        """
        try:
            with _inference(self.reader.device, batch[0].options.autocast, batch[0].threads):
                requests = [job.request for job in batch if job.request]
                results = [batch[0].function()] if batch[0].function else self.reader.read_batch(requests)
            outcomes = list(zip(batch, results, strict=True))
        except BaseException as error:  # It is raised again in the thread that waits for the future.
            # The frames would keep the failed batch's tensors on the device.
            traceback.clear_frames(error.__traceback__)
            if len(batch) == 1:
                batch[0].future.set_exception(error)
                return False
            was_too_large = is_out_of_memory(error)
        else:
            for job, result in outcomes:
                job.future.set_result(result)
            return True
        half = len(batch) // 2
        succeeded = all([self._run(batch[:half]), self._run(batch[half:])])
        # A page that does not fit even alone says nothing about the size of a batch.
        if was_too_large and succeeded:
            self._ceiling = min(half, self._ceiling or half)
            self._fitted = 0
        return succeeded


def _kind(options: ReadingOptions) -> str:
    return repr((options.compression, options.processor_kwargs, options.generate_kwargs, options.autocast))


@contextlib.contextmanager
def _inference(device: torch.device, autocast: torch.dtype | None, threads: int) -> Iterator[None]:
    """Set the gradient mode, device, autocast and thread count, which torch keeps separately for each thread."""
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        if device.type in ("cuda", "xpu"):
            stack.enter_context(torch.accelerator.device_index(device.index))
        if device.type == "cuda":
            stack.enter_context(sdpa_kernel(_ATTENTION_BACKENDS))
        if autocast is not None:
            stack.enter_context(torch.autocast(device.type, autocast))
        yield
