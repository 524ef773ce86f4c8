"""From a path, a URL or a PIL image to pages, as a viewer would show them."""

import contextlib
import operator
import os
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from .files import DOWNLOAD_TIMEOUT, errors_named, open_file
from .images import ImagePages
from .pdf import PdfPages, is_pdf

MAX_PAGES = 2000
# PDFium is not thread-safe, and neither is a PIL image that has yet to be loaded.
_DECODING = threading.Lock()

PageSource = str | os.PathLike[str] | Image.Image
PageNumbers = int | str | Iterable[int]
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:([-\N{EN DASH}])\s*(\d{1,9})?\s*)?")


@dataclass(frozen=True)
class DocumentOptions:
    """Which `pages` to read, a PDF's `password`, the degrees to `rotate` by clockwise, and the `timeout` for a URL."""

    pages: PageNumbers | None = None
    password: str | None = field(default=None, repr=False)
    rotate: int = 0
    timeout: float = DOWNLOAD_TIMEOUT

    def __post_init__(self) -> None:
        if self.pages is not None:
            # One spelling, so that equal choices compare equal.
            spelt = ",".join(f"{first}-{last or ''}" for first, last in parse_ranges(self.pages))
            object.__setattr__(self, "pages", spelt)
        if not isinstance(self.password, str | None):
            raise ValueError("password must be text")
        if self.rotate not in range(-270, 361, 90):
            raise ValueError(f"rotate must be 0, 90, 180 or 270, got {self.rotate!r}")


@dataclass(frozen=True)
class Page:
    """Its `number`, counted from 1, and an upright RGB `image`."""

    number: int
    image: Image.Image


@dataclass(frozen=True)
class Document:
    """An open file, and the `numbers` of its chosen pages. A page is decoded only when it is asked for."""

    name: str
    numbers: list[int]
    rotate: int
    _decoder: ImagePages | PdfPages = field(repr=False)

    def check(self) -> None:
        """Raises for a page past the size limit, without decoding any."""
        for number in self.numbers:
            with _DECODING, self._errors_named(number):
                self._decoder.check(number - 1)

    def page(self, number: int) -> Page:
        with _DECODING, self._errors_named(number):
            image = self._decoder.render(number - 1)
        return Page(number, image.rotate(-self.rotate, expand=True) if self.rotate else image)

    def _errors_named(self, number: int) -> contextlib.AbstractContextManager[None]:
        return errors_named(f"{self.name}, page {number}" if len(self._decoder) > 1 else self.name)


@contextlib.contextmanager
def open_document(source: PageSource, options: DocumentOptions | None = None) -> Iterator[Document]:
    options = options or DocumentOptions()
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise ValueError(f"image must be a path, a URL or a PIL image, got {type(source).__name__}")
    name = os.fsdecode(getattr(source, "filename", "") or "image" if isinstance(source, Image.Image) else source)
    with contextlib.ExitStack() as stack:
        with errors_named(name):
            file = source if isinstance(source, Image.Image) else stack.enter_context(open_file(name, options.timeout))
            with _DECODING:
                decoder: ImagePages | PdfPages
                if not isinstance(file, Image.Image) and is_pdf(file):
                    decoder = PdfPages(file, options.password)
                else:
                    decoder = ImagePages(file, limit=MAX_PAGES + 1)
            if len(decoder) > MAX_PAGES:
                raise ValueError(f"has more than the limit of {MAX_PAGES:,} pages")
            numbers = choose_pages(options.pages, len(decoder))
        yield Document(name, numbers, options.rotate, decoder)


def load_page(source: PageSource) -> Image.Image:
    """The page of a document that has only one."""
    with open_document(source) as document:
        return _single(document).page(1).image


def check_page(source: PageSource) -> None:
    """Raises what `load_page` would for a missing, unknown or oversized file, without decoding it."""
    with open_document(source) as document:
        _single(document).check()


def _single(document: Document) -> Document:
    with errors_named(document.name):
        if len(document.numbers) > 1:
            raise ValueError("has several pages; give one page at a time")
    return document


def parse_ranges(pages: Any) -> list[tuple[int, int | None]]:
    """The first and last number of each range. A last of `None` stands for the end of the document."""
    try:
        if isinstance(pages, str):
            ranges = [_parse_range(part) for part in pages.split(",")]
        else:
            numbers = map(operator.index, pages if isinstance(pages, Iterable) else [pages])
            ranges = [(number, number) for number in numbers]
    except TypeError:
        ranges = []
    if not ranges or any(first < 1 or (last is not None and last < first) for first, last in ranges):
        raise ValueError(f'pages must be numbers from 1, as in 2, [1, 3] or "1-3,7,10-", got {pages!r}')
    return ranges


def _parse_range(text: str) -> tuple[int, int | None]:
    if not (match := _RANGE.fullmatch(text)):
        raise TypeError(text)
    first, dash, last = match.groups()
    return int(first), int(last) if last else None if dash else int(first)


def choose_pages(pages: PageNumbers | None, count: int) -> list[int]:
    """The numbers that `pages` picks from `count` pages, in order and once each."""
    ranges = [(1, None)] if pages is None else parse_ranges(pages)
    if (highest := max(last or first for first, last in ranges)) > count:
        raise ValueError(f"has no page {highest}; its last is {count}")
    return sorted({number for first, last in ranges for number in range(first, (last or count) + 1)})
