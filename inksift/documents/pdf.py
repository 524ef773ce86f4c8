"""PDFs, as pages."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

import pypdfium2
from PIL import Image

from .images import check_size

# What SmolVLM reads, and 175 dpi on A4.
LONGEST_EDGE = 2048


def is_pdf(file: BinaryIO) -> bool:
    # Viewers accept the header anywhere in the first kilobyte.
    head = file.read(1024)
    file.seek(0)
    return b"%PDF-" in head


def open_pdf(file: BinaryIO | os.PathLike[str], password: str | None) -> pypdfium2.PdfDocument:
    try:
        return pypdfium2.PdfDocument(file, password=password)
    except pypdfium2.PdfiumError as error:
        if error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD:
            # One password is given for a whole folder, and a file that needs none refuses it.
            with contextlib.suppress(pypdfium2.PdfiumError):
                return pypdfium2.PdfDocument(file)
            raise ValueError("the password is wrong" if password else "needs a password") from error
        raise ValueError(f"not a readable PDF: {error}") from error


class PdfPages:
    """Pages are drawn upright, with their form fields and annotations."""

    def __init__(self, file: BinaryIO, password: str | None) -> None:
        self._file, self._password = file, password
        with self._open() as document:
            self._count = len(document)

    @contextlib.contextmanager
    def _open(self) -> Iterator[pypdfium2.PdfDocument]:
        """An open document keeps every stream that it has read, so each page gets its own."""
        with contextlib.closing(open_pdf(self._file, self._password)) as document:
            try:
                document.init_forms()
                yield document
            except pypdfium2.PdfiumError as error:
                raise ValueError(f"is damaged: {error}") from error

    def __len__(self) -> int:
        return self._count

    def check(self, index: int) -> None:
        with self._open() as document:
            _check_pictures(document[index])

    def render(self, index: int) -> Image.Image:
        with self._open() as document:
            _check_pictures(page := document[index])
            # The size is rounded up, which the last digit of a quotient must not add a pixel to.
            return page.render(scale=(LONGEST_EDGE - 1e-6) / max(page.get_size())).to_pil().convert("RGB")


def _check_pictures(page: pypdfium2.PdfPage) -> None:
    for picture in page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]):
        if all(size := picture.get_px_size()):
            check_size(*size)
