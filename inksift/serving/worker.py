"""The one thread in which the model runs, and the queue before it."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.exceptions import HTTPException

from ..answering.steps import Step

# Given the callback for the pipeline's `progress`.
Call = Callable[[Callable[[Step], bool]], Any]


class Worker:
    """It has `places` for requests, from the start of their upload to their reply."""

    def __init__(self, places: int, threads: int = 1) -> None:
        self.places, self.taken, self._pool = places, 0, ThreadPoolExecutor(threads)

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        if self.taken >= self.places:
            raise HTTPException(429, f"the queue is at its limit of {self.places} requests", {"Retry-After": "5"})
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1

    async def run(self, call: Call, on_step: Callable[[Step], object] = lambda _: None) -> Any:
        """If this is cancelled, a call that waits never starts, and one that runs ends before its next page."""
        is_abandoned = threading.Event()

        def progress(step: Step) -> bool:
            on_step(step)
            return not is_abandoned.is_set()

        try:
            return await asyncio.wrap_future(self._pool.submit(call, progress))
        finally:
            is_abandoned.set()
