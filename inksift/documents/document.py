"""From a document in any form to its pages, as a viewer would show them."""

import contextlib
import hashlib
import io
import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from PIL import Image

from .files import DECODING, DOWNLOAD_TIMEOUT, errors_named
from .images import ImagePages
from .invoice_xml import XmlInvoice, is_invoice_xml
from .orientation import upright_turn
from .pdf import PdfPages, is_pdf
from .sources import PageOf, PageSource, is_single_source, open_source, source_name
from .text_layer import Word

MAX_PAGES = 2000

PageNumbers = int | str | Iterable[int]
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:([-\N{EN DASH}])\s*(\d{1,9})?\s*)?")


@dataclass(frozen=True)
class DocumentOptions:
    """
    Which `pages` to read, a PDF's `password`, the degrees to `rotate` by clockwise or "auto", and a URL's `timeout`.
    With `allow_fewer_pages`, a document needs only one of the chosen pages. Pages are scaled down to `longest_edge`.
    With `allow_xml`, an electronic invoice in XML counts as one blank page.
    """

    pages: PageNumbers | None = None
    password: str | None = field(default=None, repr=False)
    rotate: int | str = 0
    timeout: float = DOWNLOAD_TIMEOUT
    allow_fewer_pages: bool = False
    longest_edge: int | None = None
    allow_xml: bool = False

    def __post_init__(self) -> None:
        if self.pages is not None:
            # One spelling, so that equal choices compare equal.
            spelt = ",".join(f"{first}-{last or ''}" for first, last in parse_ranges(self.pages))
            object.__setattr__(self, "pages", spelt)
        if not isinstance(self.password, str | None):
            raise ValueError("password must be text")
        if self.rotate != "auto" and self.rotate not in range(-270, 361, 90):
            raise ValueError(f'rotate must be 0, 90, 180 or 270, or "auto", got {self.rotate!r}')


@dataclass(frozen=True)
class Page:
    """
    Its `number`, counted from 1, and an upright RGB `image`. That of a huge page is smaller than its `size`. `words`
    are those of a text layer, and `rotation` is the degrees by which "auto" has turned it clockwise.
    """

    number: int
    image: Image.Image
    size: tuple[int, int]
    words: tuple[Word, ...] = field(default=(), repr=False)
    rotation: int = 0


@dataclass(frozen=True)
class _Part:
    """One file or picture of a document, whose pages have these `numbers` in it."""

    name: str
    decoder: ImagePages | PdfPages | XmlInvoice
    numbers: range
    content: BinaryIO | Image.Image

    def errors_named(self, index: int) -> contextlib.AbstractContextManager[None]:
        return errors_named(f"{self.name}, page {index + 1}" if len(self.numbers) > 1 else self.name)


class Outline(NamedTuple):
    """What a `Document` knows without drawing a page."""

    name: str
    numbers: list[int]
    page_count: int


@dataclass(frozen=True)
class Document:
    """An open document, and the `numbers` of its chosen pages. A page is decoded only when it is asked for."""

    name: str
    numbers: list[int]
    rotate: int | str
    _parts: list[_Part] = field(repr=False)
    longest_edge: int | None = None

    @property
    def count(self) -> int:
        """That of all its pages, chosen or not."""
        return self._parts[-1].numbers[-1]

    @property
    def is_xml(self) -> bool:
        return all(isinstance(part.decoder, XmlInvoice) for part in self._parts)

    def digest(self) -> str:
        """Equal for documents whose chosen pages are equal."""
        digest = hashlib.sha256(repr((self.numbers, self.rotate, self.longest_edge)).encode())
        for part in self._parts:
            with DECODING, errors_named(part.name):
                if isinstance(part.content, Image.Image):
                    for image, *_ in map(part.decoder.render, range(len(part.numbers))):
                        digest.update(repr(image.size).encode() + image.tobytes())
                else:
                    part.content.seek(0)
                    digest.update(hashlib.file_digest(part.content, "sha256").digest())  # type: ignore[call-overload]
        return digest.hexdigest()

    def outline(self) -> Outline:
        """It is given only after `check`."""
        self.check()
        return Outline(self.name, self.numbers, self.count)

    def texts(self, numbers: list[int]) -> list[str]:
        """The text layer of each of the pages with these ascending `numbers`. No page is drawn."""
        texts = []
        for part in self._parts:
            if indices := [part.numbers.index(number) for number in numbers if number in part.numbers]:
                with errors_named(part.name):
                    texts += part.decoder.texts(indices)
        return texts

    def invoice_xmls(self) -> list[bytes]:
        """The electronic invoices that it is, or has attached."""
        found = []
        for part in (part for part in self._parts if not set(part.numbers).isdisjoint(self.numbers)):
            with errors_named(part.name):
                found += [] if isinstance(part.decoder, ImagePages) else part.decoder.invoice_xmls()
        return found

    def check(self) -> None:
        """Raises for a page past the size limit, without decoding any."""
        chosen = set(self.numbers)
        for part in self._parts:
            indices = [index for index, number in enumerate(part.numbers) if number in chosen]
            with DECODING, contextlib.closing(part.decoder.check(indices)) as steps:
                for index in indices:
                    with part.errors_named(index):
                        next(steps, None)

    def page(self, number: int) -> Page:
        part = next(part for part in self._parts if number in part.numbers)
        with DECODING, part.errors_named(index := part.numbers.index(number)):
            image, size, words = part.decoder.render(index)
        turn = upright_turn(image) if isinstance(self.rotate, str) else self.rotate
        if turn:
            image, words = image.rotate(-turn, expand=True), tuple(word.turned(turn, size) for word in words)
        if self.longest_edge:
            image.thumbnail((self.longest_edge, self.longest_edge), Image.Resampling.LANCZOS)
        return Page(number, image, size[::-1] if turn % 180 else size, words, turn if self.rotate == "auto" else 0)


@contextlib.contextmanager
def open_document(
    source: PageSource, options: DocumentOptions | None = None, frames: int = MAX_PAGES + 1, name: str | None = None
) -> Iterator[Document]:
    """Of an image with several pages, only the first `frames` are looked at. Errors call the document by `name`."""
    options, name = options or DocumentOptions(), name or source_name(source)
    is_list = isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4
    members: Any = source if is_list else [source.path if isinstance(source, PageOf) else source]
    parts: list[_Part] = []
    count = 0
    with contextlib.ExitStack() as stack:
        for place, member in enumerate(members, start=1):
            if not is_single_source(member):
                kinds = "a path, a URL, bytes, a file, a picture or an array"
                raise ValueError(f"image must be {kinds}, got {type(member).__name__}")
            own_name = f"{source_name(member)} (item {place})" if is_list else name
            with errors_named(own_name), contextlib.ExitStack() as opening:
                file = opening.enter_context(open_source(member, options.timeout))
                if not is_list:
                    stack.enter_context(opening.pop_all())
                elif isinstance(file, io.BufferedReader):
                    # A long list would otherwise run out of file handles.
                    file = io.BytesIO(file.read())
                decoder = _decoder(file, options, own_name, frames)
            parts.append(_Part(own_name, decoder, range(count + 1, count + len(decoder) + 1), file))
            if (count := count + len(decoder)) > MAX_PAGES:
                raise ValueError(f"{name}: has more than the limit of {MAX_PAGES:,} pages")
        with errors_named(name):
            if not count:
                raise ValueError("has no pages")
            pages = source.number if isinstance(source, PageOf) and count > 1 else options.pages
            numbers = choose_pages(pages, count, options.allow_fewer_pages)
        rotate = source.rotate if isinstance(source, PageOf) and source.rotate is not None else options.rotate
        yield Document(name, numbers, rotate, parts, options.longest_edge)


def _decoder(
    file: BinaryIO | Image.Image, options: DocumentOptions, name: str, frames: int
) -> ImagePages | PdfPages | XmlInvoice:
    with DECODING:
        if not isinstance(file, Image.Image) and is_invoice_xml(file):
            if not options.allow_xml:
                raise ValueError("is an invoice in XML, which has no pages; only extract reads it")
            return XmlInvoice(file)
        if not isinstance(file, Image.Image) and is_pdf(file):
            return PdfPages(file, options.password, name)
        return ImagePages(file, frames)


def only_page(source: PageSource, rotate: int | str = 0) -> Page:
    """The page of a document that has only one, or the frame that a PIL image stands at."""
    frames = 1 if isinstance(source, Image.Image) else MAX_PAGES + 1
    with open_document(source, DocumentOptions(rotate=rotate), frames) as document:
        return document.page(_checked_number(document))


def load_page(source: PageSource, rotate: int | str = 0) -> Image.Image:
    return only_page(source, rotate).image


def _checked_number(document: Document) -> int:
    if len(document.numbers) > 1:
        raise ValueError(f"{document.name}: has several pages; say which page, or give one at a time")
    document.check()
    return document.numbers[0]


def parse_ranges(pages: Any) -> list[tuple[int, int | None]]:
    """The first and last number of each range. A last of `None` stands for the end of the document."""
    try:
        if isinstance(pages, str):
            listed = "1-" if pages.strip().lower() == "all" else pages.strip().removeprefix("[").removesuffix("]")
            ranges = [_parse_range(part) for part in listed.split(",")]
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


def choose_pages(pages: PageNumbers | None, count: int, allow_fewer: bool = False) -> list[int]:
    """The numbers that `pages` picks from `count` pages, in order and once each."""
    ranges = [(1, None)] if pages is None else parse_ranges(pages)
    needed = min(first for first, _ in ranges) if allow_fewer else max(last or first for first, last in ranges)
    if needed > count:
        raise ValueError(f"has no page {needed}; its last is {count}")
    return sorted({number for first, last in ranges for number in range(first, min(last or count, count) + 1)})
