"""Validating PDFs, and reading their pages, text and attachments."""

import contextlib
import io
import re
import warnings
import zlib
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO

import pikepdf
import pypdfium2
from PIL import Image
from pypdfium2 import raw

from .files import DECODING, MAX_DOWNLOAD_BYTES, check_download_size
from .hidden_text import is_drawn
from .images import check_size
from .invoice_xml import MAX_XML_BYTES, is_invoice_xml
from .text_layer import placed_words, plain_text
from .words import Word

# The longer side of a rendered page in pixels. It is the size that SmolVLM reads, and 175 dpi on A4.
LONGEST_EDGE = 2048


def is_pdf(file: BinaryIO) -> bool:
    """Return whether the seekable `file` has a PDF header."""
    # Viewers accept the header anywhere in the first kilobyte, where an archive has that of its first file.
    file.seek(0)
    head = file.read(1024)
    return b"%PDF-" in head and not head.startswith(b"PK\x03\x04")


def portfolio_files(file: BinaryIO) -> Iterator[tuple[str, bytes]] | None:
    """Return the names and contents of the files in the PDF `file` if it is a portfolio, and otherwise `None`."""
    with DECODING, _what_qpdf_can(), pikepdf.open(file, attempt_recovery=False) as document:
        if not _is_portfolio(document):
            return None

        def files() -> Iterator[tuple[str, bytes]]:
            with pikepdf.open(file) as opened:
                for name, content in _attachments(opened, MAX_DOWNLOAD_BYTES + 1):
                    check_download_size(len(content))
                    yield name, content

        return files()
    return None


def _is_portfolio(document: pikepdf.Pdf) -> bool:
    # An invoice whose only attachment is its XML may be marked as one too.
    return "/Collection" in document.Root and not all(
        is_invoice_xml(io.BytesIO(head)) for _, head in _attachments(document, 4096)
    )


def _attachments(document: pikepdf.Pdf, size: int) -> Iterator[tuple[str, bytes]]:
    """Yield the name of each file that is attached to `document`, and up to `size` bytes of it."""
    for attachment in document.attachments.values():
        stream = attachment.obj.get("/EF", pikepdf.Dictionary()).get("/F")
        if isinstance(stream, pikepdf.Stream):
            yield attachment.filename, _start_of(stream, size)


class PdfPages:
    """
    Renders the pages of a PDF upright, with their form fields and annotations.

    Args:
        file: The seekable PDF, which must stay open while pages are read.
        password: The password to try. A file that needs none opens regardless.
        name: The name that warnings use for the file.

    Raises:
        ValueError: If the PDF is damaged, truncated, locked or a dynamic XFA form.
    """

    def __init__(self, file: BinaryIO, password: str | None, name: str) -> None:
        self._file, self._name = file, name
        self._password = _working_password(file, password)
        if _is_cut_short(file):
            raise ValueError("not a readable PDF: it is cut short")
        with self._open() as document:
            if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
                raise ValueError("is a dynamic XFA form, which only Adobe's viewers draw; print it to a PDF from one")
            self._count = len(document)

    def __len__(self) -> int:
        return self._count

    @contextlib.contextmanager
    def _open(self) -> Iterator[pypdfium2.PdfDocument]:
        with DECODING, contextlib.closing(pypdfium2.PdfDocument(self._file, self._password)) as document:
            try:
                yield document
            except pypdfium2.PdfiumError as error:
                raise ValueError("is damaged") from error

    @contextlib.contextmanager
    def page(self, index: int) -> Iterator[pypdfium2.PdfPage]:
        """
        Yield the PDFium page at `index`, counted from 0, after checking the sizes of its images.

        The PDF is opened anew for each page, because PDFium keeps every stream that an open document has read.
        """
        with self._open() as document:
            yield _with_form_values(document, index)

    def check(self, indices: list[int]) -> Generator[None, None, None]:
        """
        Check the sizes of the images on the pages at `indices`, yielding after each so that errors can name the page.

        This uses qpdf, because PDFium does not report the size of a soft mask.
        """
        seen: set[tuple[int, int]] = set()
        with _what_qpdf_can(), self._open_in_qpdf() as document:
            if _is_portfolio(document):
                raise ValueError("is only the cover of a portfolio; give the files in it, or a local copy to extract")
            pages = list(document.pages)
            for index in (index for index in indices if index < len(pages)):
                _check_pictures_under(pages[index].obj, seen)
                yield

    def _open_in_qpdf(self) -> pikepdf.Pdf:
        self._file.seek(0)
        return pikepdf.open(self._file, password=self._password or "")

    def invoice_xmls(self) -> list[bytes]:
        """Return the XML of each electronic invoice among the PDF's attachments."""
        with DECODING, _what_qpdf_can(), self._open_in_qpdf() as document:
            contents = (content for _, content in _attachments(document, MAX_XML_BYTES + 1))
            return [content for content in contents if is_invoice_xml(io.BytesIO(content))]
        return []

    def texts(self, indices: list[int]) -> list[str]:
        """Return the visible text of each page at `indices`, counted from 0. See `plain_text`."""
        with self._open() as document:
            return [plain_text(_with_form_values(document, index)) for index in indices]

    def render(self, index: int) -> tuple[Image.Image, tuple[int, int], tuple[Word, ...]]:
        """
        Render the page at `index`, counted from 0, and warn if a font that it needs is missing.

        Returns:
            The RGB image, whose longer side is `LONGEST_EDGE`, its (width, height), and the words of its text layer.
        """
        with self.page(index) as page:
            fonts = _missing_fonts(page)
            if fonts:
                text = f"the font {min(fonts)} is neither in the file nor on this machine, so its words are missing"
                warnings.warn(f"{self._name}, page {index + 1}: {text}", stacklevel=1)
            # The rendered size is rounded up, so the epsilon keeps a floating-point error from adding a pixel.
            scale = (LONGEST_EDGE - 1e-6) / max(page.get_size())
            bitmap = page.render(scale=scale, extra_flags=raw.FPDF_RENDER_LIMITEDIMAGECACHE)
            with contextlib.closing(bitmap):
                image = bitmap.to_pil().convert("RGB")
                words = tuple(placed_words(page, bitmap))
        return image, image.size, words


@contextlib.contextmanager
def _what_qpdf_can() -> Iterator[None]:
    """Ignore qpdf's errors and warnings, since PDFium may still render a file that qpdf cannot parse."""
    with contextlib.suppress(pikepdf.PdfError, pikepdf.PasswordError), warnings.catch_warnings(action="ignore"):
        yield


def _start_of(stream: pikepdf.Stream, size: int) -> bytes:
    """
    Return up to `size` decompressed bytes of an attachment, which is compressed with Flate or not at all.

    qpdf itself would decompress the whole stream, however large.
    """
    if "/Filter" not in stream:
        return stream.read_raw_bytes()[:size]
    with contextlib.suppress(zlib.error):
        return zlib.decompressobj().decompress(stream.read_raw_bytes(), size)
    return b""


def _working_password(file: BinaryIO, password: str | None) -> str | None:
    # One password is given for a whole folder, and a file that needs none refuses it.
    for attempt in dict.fromkeys([password, None]):
        try:
            with DECODING:
                pypdfium2.PdfDocument(file, attempt).close()
            return attempt
        except pypdfium2.PdfiumError as error:
            if _has_no_pages(file):
                raise ValueError("not a readable PDF: it has no pages") from error
            if error.err_code == raw.FPDF_ERR_SECURITY:
                raise ValueError("is locked by something other than a password") from error
            if error.err_code != raw.FPDF_ERR_PASSWORD:
                raise ValueError("not a readable PDF: it is damaged, cut short, or in another format") from error
    raise ValueError("the password is wrong" if password else "needs a password")


def _has_no_pages(file: BinaryIO) -> bool:
    """Ask qpdf whether the PDF is empty. PDFium has no error code for this, and repeats that of its last failure."""
    with (
        contextlib.suppress(pikepdf.PdfError, pikepdf.PasswordError),
        pikepdf.open(file, attempt_recovery=False) as pdf,
    ):
        return len(pdf.pages) == 0
    return False


def _is_cut_short(file: BinaryIO) -> bool:
    """Return whether the file ends inside an appended revision, in which case it would open as the revision before."""
    size = file.seek(0, 2)
    for length in (4096, MAX_DOWNLOAD_BYTES):
        file.seek(max(size - length, 0))
        _, found, rest = file.read().rpartition(b"startxref")
        if found:
            return bool(re.search(rb"\d\s+\d+\s+obj\b", rest))
    return False


def _with_form_values(document: pypdfium2.PdfDocument, index: int) -> pypdfium2.PdfPage:
    """Return the checked page at `index`. What is filled into its form's fields becomes part of its text."""
    if document.get_formtype() != raw.FORMTYPE_NONE:
        document.init_forms()
        with contextlib.closing(_checked(document[index])) as page:
            page.flatten()
    return _checked(document[index])


def _checked(page: pypdfium2.PdfPage) -> pypdfium2.PdfPage:
    if not all(page.get_size()):
        # A viewer ignores a crop box that misses the page.
        page.set_cropbox(-1e6, -1e6, 1e6, 1e6)
    # This also finds the pictures that are written inline, which `check` does not.
    for picture in page.get_objects(filter=[raw.FPDF_PAGEOBJ_IMAGE]):
        _check_picture(*picture.get_px_size())
    return page


def _check_picture(width: Any, height: Any) -> None:
    if isinstance(width, int) and isinstance(height, int) and min(width, height) > 0:
        check_size(width, height, is_photo=True)


def _check_pictures_under(page: pikepdf.Object, seen: set[tuple[int, int]]) -> None:
    """Check the size of every image and mask that `page` uses, including in its forms, patterns and annotations."""
    waiting: list[Any] = [page.get("/Resources"), page.get("/Annots")]
    while waiting:
        found = waiting.pop()
        if not isinstance(found, pikepdf.Object) or found.objgen in seen:
            continue
        if found.is_indirect:
            seen.add(found.objgen)
        if isinstance(found, pikepdf.Array):
            waiting += list(found)
        elif isinstance(found, pikepdf.Dictionary | pikepdf.Stream) and found.get("/Type") != "/Page":
            if isinstance(found, pikepdf.Stream):
                _check_picture(found.get("/Width"), found.get("/Height"))
            waiting += [value for key, value in found.items() if key not in ("/Parent", "/Font")]


def _missing_fonts(page: pypdfium2.PdfPage) -> set[str]:
    """
    Return the fonts for which no glyph is found for some letter, which PDFium then silently leaves out.

    ASCII letters are not checked, since PDFium has Latin fonts of its own.
    """
    text = page.get_textpage()
    missing = set()
    for index in range(text.count_chars()):
        letter = chr(raw.FPDFText_GetUnicode(text, index))
        if letter.isascii() or not letter.isalpha() or not (run := text.get_textobj(index)):
            continue
        if (
            is_drawn(run)
            and not (font := run.get_font()).is_embedded
            and not raw.FPDFFont_GetGlyphPath(font, ord(letter), 1)
        ):
            missing.add(font.get_base_name())
    return missing
