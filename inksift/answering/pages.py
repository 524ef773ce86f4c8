"""An open document as answering and extraction use it: workers prepare its pages, and the engine reads them."""

import contextlib
import copy
import functools
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..concurrency import in_order
from ..configuration.defaults import MAX_PAGES_READ
from ..documents.recognition import recognized_text
from ..documents.words import Box, Word, has_text, text_of
from ..documents.workers import Apply
from ..processing.sheets import SheetMaker
from ..readers.engine import Engine
from ..readers.lru_cache import LruCache
from ..readers.reader import Reading, ReadingOptions, Request
from ..sifting.prepare import PreparedPage, prepare_page
from ..sifting.sheet import Sheet
from .progress import ProgressTracker

# A document keeps as many prepared pages as one question reads, and one to spare.
KEPT_PAGES = MAX_PAGES_READ + 1
# Text is extracted from this many pages at a time, since PDFium holds what it has read until the file is closed.
_PAGES_AN_OPENING = 16
_AS_IT_IS = SheetMaker(sift=False, print_size=0)

Result = TypeVar("Result")


class Pages:
    """
    An open document whose pages can be prepared and read. Use it in a `with` block.

    Its methods block. Those that wait for the engine raise `CancelledError` once the tracker is stopped. `numbers` has
    the chosen pages, counted from 1, and `count` is the number of pages in the whole document.

    Args:
        apply: Runs a function on the open `Document`, possibly in a worker process.
        engine: Runs the model.
        tracker: Reports progress, and can cancel the work.
        shared: The cache of prepared pages that outlasts the call.
    """

    def __init__(self, apply: Apply, engine: Engine, tracker: ProgressTracker, shared: LruCache[PreparedPage]) -> None:
        self._apply = apply
        self._shared = shared
        self._own = LruCache[PreparedPage](KEPT_PAGES)
        self.engine, self.reader, self.tracker = engine, engine.reader, tracker
        self.name, self.numbers, self.count = apply(operator.methodcaller("outline"))
        self._digest, self._whole = "", self
        self._panel: Box | None = None
        self._recognized: Mapping[int, tuple[Word, ...]] = {}
        self._room = contextlib.ExitStack()
        self._has_room = False
        self._lock = threading.Lock()

    def __enter__(self) -> "Pages":
        return self

    def __exit__(self, *_: object) -> None:
        # A page's thread may outlive a failed call. Stop it from reserving engine memory that nobody would release.
        with self._lock:
            self._has_room = True
            self._room.close()

    def part(
        self,
        numbers: Sequence[int],
        panel: Box | None = None,
        recognized: Mapping[int, tuple[Word, ...]] | None = None,
    ) -> "Pages":
        """
        Return a view of some of the pages, which is valid for as long as this document is open.

        Args:
            numbers: The pages to show.
            panel: The box to show of a single page.
            recognized: The words of pages that have been recognised already. They replace any text layer.
        """
        part = copy.copy(self)
        part.numbers, part._panel = list(numbers), panel
        part._recognized = self._recognized if recognized is None else recognized
        return part

    @property
    def digest(self) -> str:
        """A hash of the whole document's content and of how it was opened, computed once, for cache keys."""
        # In Python 3.11, `cached_property` would make all documents wait for a slow one.
        self._whole._digest = self._whole._digest or self._apply(operator.methodcaller("digest"))
        return self._whole._digest

    def texts(self) -> Iterator[tuple[int, str]]:
        """Yield the number and the text layer of each chosen page."""
        for start in range(0, len(self.numbers), _PAGES_AN_OPENING):
            numbers = self.numbers[start : start + _PAGES_AN_OPENING]
            yield from zip(numbers, self._apply(operator.methodcaller("texts", numbers)), strict=True)

    def recognized_texts(self, numbers: Sequence[int], concurrency: int) -> Iterator[tuple[int, str | None]]:
        """Yield each of `numbers` with the `recognized_text` of its page, working on `concurrency` pages at once."""

        def read(number: int) -> tuple[int, str | None]:
            if number in self._recognized:
                return number, text_of(self._recognized[number]) or None
            return number, self._apply(functools.partial(recognized_text, number))

        return in_order(read, numbers, concurrency)

    def has_words(self, number: int) -> bool:
        """Return whether the page with this `number` has enough words without the recogniser."""
        if number in self._recognized:
            return True
        (text,) = self._apply(operator.methodcaller("texts", [number]))
        return has_text(text)

    def whole_page(self, number: int, ocr: bool) -> PreparedPage:
        """Return the page with this `number` unsifted, with its words, which are recognised if `ocr` allows it."""
        step = number, _AS_IT_IS, self._panel, ocr and number not in self._recognized
        return self._with_words(self._own.get(step, lambda: self._prepared(step)))

    def _with_words(self, page: PreparedPage) -> PreparedPage:
        return replace(page, words=self._recognized.get(page.number, page.words))

    def _prepared(self, step: tuple[Any, ...]) -> PreparedPage:
        key = self._shared.capacity and self.digest, step
        return self._shared.get(key, lambda: self._apply(functools.partial(prepare_page, *step)))

    def page(self, number: int, options: ReadingOptions) -> PreparedPage:
        """Return the page with this `number`, sifted for the reader as `options` say, from a cache if possible."""
        # An overridden `sheet` cannot be sent to a worker, so it runs in the engine, on the unsifted page.
        is_own = self.reader.overrides("sheet")
        step = number, _AS_IT_IS if is_own else self.reader.sheet_maker(options), self._panel, False

        def prepare() -> PreparedPage:
            page = self._prepared(step)
            if not is_own or page.sheet is None:
                return page
            return replace(page, sheet=self.run(options, self.reader.sheet, page.sheet.image.copy(), options))

        return self._with_words(self._own.get((step, options.compression), prepare))

    def read(self, sheet: Sheet, questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        """Ask `questions` about `sheet` under `options`, and return each question's readings."""
        return self.read_all([(sheet, questions)], options)[0]

    def read_all(
        self, asked: Sequence[tuple[Sheet, Sequence[str]]], options: ReadingOptions
    ) -> list[list[list[Reading]]]:
        """
        Return the result of `read` for each sheet and its questions in `asked`. A repeated question is read once.
        """
        requests = [Request(sheet, tuple(dict.fromkeys(questions)), options) for sheet, questions in asked]
        with self._lock:
            if requests and options.own_pages is not None and not self._whole._has_room:
                self._room.enter_context(self.engine.room_for(requests[0]))
                self._whole._has_room = True
        results = self.tracker.wait(*self.engine.submit_all(requests))
        return [
            [readings[request.questions.index(question)] for question in questions]
            for (_, questions), request, readings in zip(asked, requests, results, strict=True)
        ]

    def run(self, options: ReadingOptions, function: Callable[..., Result], *arguments: object) -> Result:
        """Return `function(*arguments)`, called in the engine's thread under the `autocast` of `options`."""
        return self.tracker.wait(self.engine.call(functools.partial(function, *arguments), options))[0]
