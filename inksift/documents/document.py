"""Opening a document in any supported form, and rendering its pages as a viewer would show them."""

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
from .words import Word, WordBoxes, checked_word_boxes, given_words, has_text, text_of

MAX_PAGES = 2000

PageNumbers = int | str | Iterable[int]
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:([-\N{EN DASH}])\s*(\d{1,9})?\s*)?")


@dataclass(frozen=True)
class DocumentOptions:
    """
    Options for opening a document and rendering its pages.

    Args:
        pages: The pages to read, counted from 1, such as `2`, `[1, 3]` or `"1-3,7,10-"`. By default all are read.
        password: The password of an encrypted PDF.
        rotate: The degrees to turn each page clockwise, a multiple of 90, or `"auto"` to detect its orientation.
        timeout: The timeout for downloading a URL, in seconds.
        allow_fewer_pages: Whether to accept a document that has only some of the chosen pages. It needs at least one.
        longest_edge: The length in pixels that a page's longer side is scaled down to, if it is longer.
        allow_xml: Whether to accept an electronic invoice in XML, which then counts as one blank page.
        word_boxes: The words of the one chosen page before it is turned, in place of its text layer.
    """

    pages: PageNumbers | None = None
    password: str | None = field(default=None, repr=False)
    rotate: int | str = 0
    timeout: float = DOWNLOAD_TIMEOUT
    allow_fewer_pages: bool = False
    longest_edge: int | None = None
    allow_xml: bool = False
    word_boxes: WordBoxes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.word_boxes is not None:
            object.__setattr__(self, "word_boxes", checked_word_boxes(self.word_boxes))
        if self.pages is not None:
            # Store one canonical form, so that `2`, `[2]` and `"2"` compare equal.
            spelt = ",".join(f"{first}-{last or ''}" for first, last in parse_ranges(self.pages))
            object.__setattr__(self, "pages", spelt)
        if not isinstance(self.password, str | None):
            raise ValueError("password must be text")
        if self.rotate != "auto" and self.rotate not in range(-270, 361, 90):
            raise ValueError(f'rotate must be 0, 90, 180 or 270, or "auto", got {self.rotate!r}')


@dataclass(frozen=True)
class Page:
    """
    A rendered page of a document.

    Args:
        number: The page number, counted from 1.
        image: The upright page in RGB. It is smaller than `size` if the page is huge or was scaled to `longest_edge`.
        size: The page's full (width, height) in pixels, which boxes refer to.
        words: The caller's word boxes, or else the words of the page's text layer, if it has one.
        rotation: The degrees by which `rotate="auto"` turned the page clockwise. A fixed rotation is not included.
        has_all_words: Whether `words` stand for the whole page, so that there is no need to recognise any.
    """

    number: int
    image: Image.Image
    size: tuple[int, int]
    words: tuple[Word, ...] = field(default=(), repr=False)
    rotation: int = 0
    has_all_words: bool = False


@dataclass(frozen=True)
class _Part:
    """One of the files or images that make up a document. `numbers` are its pages' numbers in the whole document."""

    name: str
    decoder: ImagePages | PdfPages | XmlInvoice
    numbers: range
    content: BinaryIO | Image.Image

    def errors_named(self, index: int) -> contextlib.AbstractContextManager[None]:
        return errors_named(f"{self.name}, page {index + 1}" if len(self.numbers) > 1 else self.name)


class Outline(NamedTuple):
    """A document's `name`, the `numbers` of its chosen pages and its total `page_count`, known without rendering."""

    name: str
    numbers: list[int]
    page_count: int


@dataclass(frozen=True)
class Document:
    """
    An open document, as `open_document` yields it. A page is decoded only when it is asked for.

    Args:
        name: The name that error messages use for the document.
        numbers: The numbers of the chosen pages, ascending and counted from 1.
        rotate: The degrees to turn each page clockwise, or `"auto"`.
        longest_edge: The length in pixels that a page's longer side is scaled down to, if it is longer.
        word_boxes: The caller's words for the one chosen page, if any.
    """

    name: str
    numbers: list[int]
    rotate: int | str
    _parts: list[_Part] = field(repr=False)
    longest_edge: int | None = None
    word_boxes: WordBoxes | None = field(default=None, repr=False)

    @property
    def count(self) -> int:
        """Return the total number of pages, whether they were chosen or not."""
        return self._parts[-1].numbers[-1]

    @property
    def is_xml(self) -> bool:
        """Return whether the document consists only of XML invoices, and so has no real pages."""
        return all(isinstance(part.decoder, XmlInvoice) for part in self._parts)

    def digest(self) -> str:
        """Return a SHA-256 hex digest of the content, and of the options that change its pages."""
        digest = hashlib.sha256(repr((self.numbers, self.rotate, self.longest_edge, self.word_boxes)).encode())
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
        """Run `check`, and then return the document's name, chosen page numbers and page count."""
        self.check()
        return Outline(self.name, self.numbers, self.count)

    def texts(self, numbers: list[int]) -> list[str]:
        """Return the text layer of each page in `numbers`, which must be ascending. No page image is made."""
        if self.word_boxes:
            return [" ".join(text for text, _ in self.word_boxes) for _ in numbers]
        texts = []
        for part in self._parts:
            indices = [part.numbers.index(number) for number in numbers if number in part.numbers]
            if indices:
                with errors_named(part.name):
                    texts += part.decoder.texts(indices)
        return texts

    def invoice_xmls(self) -> list[bytes]:
        """Return the XML of each electronic invoice that the document is, or has as a PDF attachment."""
        found = []
        for part in (part for part in self._parts if not set(part.numbers).isdisjoint(self.numbers)):
            with errors_named(part.name):
                found += [] if isinstance(part.decoder, ImagePages) else part.decoder.invoice_xmls()
        return found

    def check(self) -> None:
        """Raise a `ValueError` if a chosen page exceeds the pixel limit. No page is decoded."""
        chosen = set(self.numbers)
        for part in self._parts:
            indices = [index for index, number in enumerate(part.numbers) if number in chosen]
            with DECODING, contextlib.closing(part.decoder.check(indices)) as steps:
                for index in indices:
                    with part.errors_named(index):
                        next(steps, None)

    def page(self, number: int) -> Page:
        """Decode the page with this `number`, counted from 1, and return it rotated and scaled as the options say."""
        part = next(part for part in self._parts if number in part.numbers)
        with DECODING, part.errors_named(index := part.numbers.index(number)):
            image, size, words = part.decoder.render(index)
        if self.word_boxes:
            words = given_words(self.word_boxes, size)
        turn = upright_turn(image) if isinstance(self.rotate, str) else self.rotate
        if turn:
            image, words = image.rotate(-turn, expand=True), tuple(word.turned(turn, size) for word in words)
        if self.longest_edge:
            image.thumbnail((self.longest_edge, self.longest_edge), Image.Resampling.LANCZOS)
        size, rotation = size[::-1] if turn % 180 else size, turn if self.rotate == "auto" else 0
        return Page(number, image, size, words, rotation, bool(self.word_boxes) or has_text(text_of(words)))


@contextlib.contextmanager
def open_document(
    source: PageSource, options: DocumentOptions | None = None, frames: int = MAX_PAGES + 1, name: str | None = None
) -> Iterator[Document]:
    """
    Open a document for the length of a `with` block.

    ```python
    >>> with open_document("report.pdf", DocumentOptions(pages="1-3", rotate="auto")) as document:
    ...     images = [document.page(number).image for number in document.numbers]
    ```

    Args:
        source: A path, a URL, base64 text, bytes, a binary file, a PIL image, an array or a `PageOf`. The items of a
            list, a tuple or a 4-D array are joined into one document.
        options: The pages to choose and how to render them. The page and rotation of a `PageOf` take precedence.
        frames: The most pages to look at in a multi-page image, such as a TIFF.
        name: The name that error messages use for the document. By default it is `source_name(source)`.

    Yields:
        The document, with no page decoded yet.

    Raises:
        OSError: If the file cannot be read or downloaded.
        ValueError: If it is not a readable document, lacks a chosen page, or has more than `MAX_PAGES` pages.
    """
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
            count = count + len(decoder)
            if count > MAX_PAGES:
                raise ValueError(f"{name}: has more than the limit of {MAX_PAGES:,} pages")
        with errors_named(name):
            if not count:
                raise ValueError("has no pages")
            pages = source.number if isinstance(source, PageOf) and count > 1 else options.pages
            numbers = choose_pages(pages, count, options.allow_fewer_pages)
            if options.word_boxes and len(numbers) > 1:
                raise ValueError("has several pages, and word_boxes are those of one; choose it with pages")
        rotate = source.rotate if isinstance(source, PageOf) and source.rotate is not None else options.rotate
        yield Document(name, numbers, rotate, parts, options.longest_edge, options.word_boxes)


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


def only_page(source: PageSource, rotate: int | str = 0, word_boxes: WordBoxes | None = None) -> Page:
    """
    Return the page of a single-page `source`, turned clockwise by `rotate` degrees, or upright with `"auto"`.

    A PIL image gives its current frame, and a `PageOf` the page that it names. Any other source with several pages
    raises a `ValueError`. `word_boxes` are as in `DocumentOptions`.
    """
    frames = 1 if isinstance(source, Image.Image) else MAX_PAGES + 1
    with open_document(source, DocumentOptions(rotate=rotate, word_boxes=word_boxes), frames) as document:
        return document.page(_checked_number(document))


def load_page(source: PageSource, rotate: int | str = 0) -> Image.Image:
    """Return the RGB image of a single-page `source`. See `only_page` for the arguments."""
    return only_page(source, rotate).image


def _checked_number(document: Document) -> int:
    if len(document.numbers) > 1:
        raise ValueError(f"{document.name}: has several pages, and only one can be read here")
    document.check()
    return document.numbers[0]


def parse_ranges(pages: Any) -> list[tuple[int, int | None]]:
    """
    Parse a page selection, such as `2`, `[1, 3]`, `"1-3,7,10-"` or `"all"`, into inclusive (first, last) ranges.

    A last of `None` stands for the end of the document. An invalid selection raises a `ValueError`.
    """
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
    match = _RANGE.fullmatch(text)
    if not match:
        raise TypeError(text)
    first, dash, last = match.groups()
    return int(first), int(last) if last else None if dash else int(first)


def choose_pages(pages: PageNumbers | None, count: int, allow_fewer: bool = False) -> list[int]:
    """
    Return the page numbers that a selection picks from a document, ascending and without repeats.

    Args:
        pages: A selection that `parse_ranges` accepts, or `None` for all pages.
        count: The number of pages in the document.
        allow_fewer: Whether selected pages past the end are ignored, as long as one selected page exists.

    Raises:
        ValueError: If the document lacks a page that is needed.
    """
    ranges = [(1, None)] if pages is None else parse_ranges(pages)
    needed = min(first for first, _ in ranges) if allow_fewer else max(last or first for first, last in ranges)
    if needed > count:
        raise ValueError(f"has no page {needed}; its last is {count}")
    return sorted({number for first, last in ranges for number in range(first, min(last or count, count) + 1)})
