"""The words that extraction reads on each page: its text layer, or the recogniser's where that is absent or wrong."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import babel

from ..answering.progress import ProgressTracker
from ..concurrency import in_order
from ..documents.document import Document
from ..documents.recognition import page_words, read_box, shows_figures
from ..documents.words import Box, Word, has_text, normalized
from ..documents.workers import Apply
from ..sifting.ink import is_blank, page_ink
from ..sifting.panels import find_panels
from .captions import Captions
from .choosing import Candidate
from .values import find_values

_PAGES_A_STEP = 16
# The recogniser finds a page's lines on one core, so a second page keeps the others busy.
_RECOGNIZED_AT_ONCE = 2


@dataclass(frozen=True)
class PageWords:
    """
    The words of one page.

    Args:
        words: The words. A later page of text is given none if it has no caption and the schema has no rows.
        is_read: Whether they stand for the page. They do not on a scan that the recogniser may not or cannot read.
        is_recognized: Whether the recogniser has been run on it, so that there is no need to do so again.
        panels: The boxes that `find_panels` splits a scan into, if any.
    """

    words: tuple[Word, ...] = ()
    is_read: bool = True
    is_recognized: bool = False
    panels: tuple[Box, ...] = ()

    def within(self, region: Box | None) -> tuple[Word, ...]:
        """Return the words whose centres are in `region`, or all of them if it is `None`."""
        if region is None:
            return self.words
        left, top, right, bottom = region
        across = (word for word in self.words if left <= (word.box[0] + word.box[2]) / 2 < right)
        return tuple(word for word in across if top <= word.middle < bottom)


def read_words(
    apply: Apply, tracker: ProgressTracker, numbers: Sequence[int], wanted: Captions | None, ocr: bool
) -> dict[int, PageWords]:
    """
    Read the words of a file's pages.

    Args:
        apply: Runs functions on the open file. See `Workers.open`.
        tracker: The call's progress tracker, which can cancel the work between pages.
        numbers: The pages to read, ascending.
        wanted: The captions without which a later page of text is skipped, or `None` to skip none.
        ocr: Whether the recogniser may run.
    """
    pages: dict[int, PageWords] = {}
    for start in range(0, len(numbers), _PAGES_A_STEP):
        tracker.check()
        pages |= apply(functools.partial(_text_layers, list(numbers[start : start + _PAGES_A_STEP]), wanted))
    scans = [number for number, page in pages.items() if not page.is_read]
    return pages | (recognized(apply, tracker, scans, keeps_layer=True) if ocr else {})


def recognized(
    apply: Apply, tracker: ProgressTracker, numbers: Collection[int], keeps_layer: bool
) -> dict[int, PageWords]:
    """Recognise the pages with these `numbers`. With `keeps_layer`, that only adds to a short text layer."""

    def read(number: int) -> tuple[int, PageWords]:
        tracker.check()
        return number, apply(functools.partial(_recognized, number, keeps_layer))

    return dict(in_order(read, numbers, _RECOGNIZED_AT_ONCE))


def _text_layers(numbers: list[int], wanted: Captions | None, document: Document) -> dict[int, PageWords]:
    pages = {}
    for number, text in zip(numbers, document.texts(numbers), strict=True):
        # Boxes need a rendering, which is the slow part.
        is_wanted = wanted is None or number == document.numbers[0] or any(wanted.in_text(text))
        if not text.strip() or (has_text(text) and not is_wanted):
            pages[number] = PageWords(is_read=has_text(text))
        else:
            page = document.page(number)
            pages[number] = PageWords(page.words, page.has_all_words)
    return pages


def _recognized(number: int, keeps_layer: bool, document: Document) -> PageWords:
    page = document.page(number)
    ink = page_ink(page.image)
    if is_blank(ink):
        return PageWords(is_recognized=True)
    words = page_words(page if keeps_layer else replace(page, words=(), has_all_words=False), ocr=True)
    return PageWords(words, bool(words), True, find_panels(ink, page.size))


def pages_that_disagree(
    values: Sequence[tuple[str, Candidate]], locale: babel.Locale | None, mark: str | None, document: Document
) -> set[int]:
    """
    Read values from a text layer again from their pixels, and return the pages on which those say something else.

    Args:
        values: Each candidate with its field's type.
        locale: The document's locale, if it is known.
        mark: The decimal mark of the document's amounts.
        document: The open document.
    """
    page_of, found = functools.cache(document.page), set()
    for kind, candidate in values:
        assert candidate.page is not None and candidate.box is not None
        page = page_of(candidate.page)
        words = _run_of_figures(candidate.box, page.words)
        seen = normalized(read_box(page, words))
        has_value = any(each.value == candidate.value for each, _ in find_values(kind, seen, locale, mark))
        if not (has_value or (all(_is_in(word, candidate.box) for word in words) and shows_figures(page, words))):
            found.add(candidate.page)
    return found


def _run_of_figures(box: Sequence[int], words: Sequence[Word]) -> list[Word]:
    """Return the words in `box`, and any lone figures and marks beside them, as letter spacing leaves them."""
    line = sorted((word for word in words if box[1] <= word.middle <= box[3]), key=lambda word: word.box[0])
    run = [word for word in line if _is_in(word, box)]
    for word in (*line, *reversed(line)):
        gap = max(word.box[0] - run[-1].box[2], run[0].box[0] - word.box[2])
        if word not in run and re.fullmatch(r"[\d.,]", word.text) and gap < word.height / 2:
            run = sorted([*run, word], key=lambda each: each.box[0])
    return run


def _is_in(word: Word, box: Sequence[int]) -> bool:
    return box[0] <= word.box[0] and word.box[2] <= box[2]
