"""From a path, a URL or a PIL image to pages, as a viewer would show them."""

import contextlib
import os
from collections.abc import Iterator

from PIL import Image

from .files import DOWNLOAD_TIMEOUT, errors_named, open_file
from .images import ImagePages
from .page_numbers import PageNumbers, choose_pages
from .pdf import PdfPages, is_pdf

MAX_PAGES = 2000

PageSource = str | os.PathLike[str] | Image.Image


class Document:
    """The `numbers` of the chosen pages, counted from 1, which are decoded only when they are asked for."""

    def __init__(self, name: str, reader: ImagePages | PdfPages, numbers: list[int]) -> None:
        self.name, self.numbers, self._reader = name, numbers, reader

    def check(self) -> None:
        """Raises for a page past the size limit, without decoding any."""
        for number in self.numbers:
            with self._errors_named(number):
                self._reader.check(number - 1)

    def render(self, number: int) -> Image.Image:
        with self._errors_named(number):
            return self._reader.render(number - 1)

    def _errors_named(self, number: int) -> contextlib.AbstractContextManager[None]:
        return errors_named(f"{self.name}, page {number}" if len(self._reader) > 1 else self.name)


@contextlib.contextmanager
def open_document(
    source: PageSource,
    pages: PageNumbers | None = None,
    password: str | None = None,
    timeout: float = DOWNLOAD_TIMEOUT,
) -> Iterator[Document]:
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise ValueError(f"image must be a path, a URL or a PIL image, got {type(source).__name__}")
    name = os.fsdecode(getattr(source, "filename", "") or "image" if isinstance(source, Image.Image) else source)
    with contextlib.ExitStack() as stack:
        with errors_named(name):
            reader: ImagePages | PdfPages
            if isinstance(source, Image.Image):
                reader = ImagePages(source, limit=1)
            else:
                file = stack.enter_context(open_file(name, timeout))
                reader = PdfPages(file, password) if is_pdf(file) else ImagePages(file, limit=MAX_PAGES + 1)
            if len(reader) > MAX_PAGES:
                raise ValueError(f"has more than the limit of {MAX_PAGES:,} pages")
            numbers = choose_pages(pages, len(reader))
        yield Document(name, reader, numbers)


def load_page(source: PageSource, timeout: float = DOWNLOAD_TIMEOUT) -> Image.Image:
    """The page of a document that has only one."""
    with open_document(source, timeout=timeout) as document:
        return _single(document).render(1)


def check_page(source: PageSource) -> None:
    """Raises what `load_page` would for a missing, unknown or oversized file, without decoding it."""
    with open_document(source) as document:
        _single(document).check()


def _single(document: Document) -> Document:
    with errors_named(document.name):
        if len(document.numbers) > 1:
            raise ValueError("has several pages; give one page at a time")
    return document
