"""The requests in hand, each in a thread of its own. They meet in the engine, which reads them in batches."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException

from ..answering.answer import Query
from ..answering.progress import ProgressTracker, Step
from ..pipeline.document_qa import InksiftPipeline
from .forms import MOST_PAGES_READ, Settings

# Is given a query that has a form's settings, but no document.
Call = Callable[[Query], Any]


class Worker:
    """It has `places` for requests to `qa`, from the start of their upload to their reply."""

    def __init__(self, qa: InksiftPipeline, places: int) -> None:
        self.places, self.taken = places, 0
        self._qa, self._threads, self._processes = qa, ThreadPoolExecutor(places), qa.workers()

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        if self.taken >= self.places:
            raise HTTPException(429, f"the queue is at its limit of {self.places} requests", {"Retry-After": "5"})
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1

    async def run(self, call: Call, form: Settings, on_step: Callable[[Step], object] | None = None) -> Any:
        """If this is cancelled, the model reads no page for it that it has not started."""
        query = self._qa.preprocess([], **form.arguments())
        query = replace(query, tracker=ProgressTracker(on_step), workers=self._processes, page_limit=MOST_PAGES_READ)
        try:
            return await asyncio.wrap_future(self._threads.submit(call, query))
        finally:
            query.tracker.stop()
