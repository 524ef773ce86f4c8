"""Running each request in its own thread. All threads share the engine, which reads their pages in batches."""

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

# The work of one request. It receives a query that has the form's settings but no document yet.
Call = Callable[[Query], Any]


class RequestPool:
    """
    A thread pool that runs requests on a pipeline, and limits how many are in progress.

    Args:
        qa: The pipeline that all requests share.
        places: The most requests in progress at once. The service counts one from the start of its upload to its
            reply.
    """

    def __init__(self, qa: InksiftPipeline, places: int) -> None:
        self.places, self.taken = places, 0
        self._qa, self._threads, self._processes = qa, ThreadPoolExecutor(places), qa.workers()

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        """Hold one of the places for the duration of the block, or raise a 429 error if all are taken."""
        if self.taken >= self.places:
            raise HTTPException(429, f"the queue is at its limit of {self.places} requests", {"Retry-After": "5"})
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1

    async def run(self, call: Call, form: Settings, on_step: Callable[[Step], object] | None = None) -> Any:
        """
        Run `call` in a thread and return its result.

        If this coroutine is cancelled, the model starts no further page for the request.

        Args:
            call: The work to do. It receives a query without a document.
            form: The client's settings, from which the query is built.
            on_step: Called with each progress step, outside the event loop's thread.
        """
        query = self._qa.query(**form.arguments())
        query = replace(query, tracker=ProgressTracker(on_step), workers=self._processes, page_limit=MOST_PAGES_READ)
        try:
            return await asyncio.wrap_future(self._threads.submit(call, query))
        finally:
            query.tracker.stop()
