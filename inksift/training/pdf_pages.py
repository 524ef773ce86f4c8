"""Pages and their words from a PDF's text layer."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import pypdfium2

from ..documents.files import errors_named
from ..documents.pdf import PdfPages
from .data import Box
from .page_set import LabelledPage

# What pdfium reports for a hyphen at the end of a line.
_LINE_END_HYPHENS = "\x02\ufffe"


def read_pdf_pages(path: Path, longest_edge: int, password: str | None = None) -> Iterator[LabelledPage]:
    """Renders one page at a time. Those without text, such as scans, are left out."""
    found = False
    with errors_named(path), path.open("rb") as file:
        pages = PdfPages(file, password, str(path))
        list(pages.check(indices := list(range(len(pages)))))
        for index in indices:
            with pages.page(index) as page:
                words = list(_words(page.get_textpage()))
                labelled = _render(page, words, longest_edge) if words else None
            if labelled and labelled.words:
                found = True
                yield labelled
    if not found:
        raise ValueError(f"{path}: has no text layer")


def _words(text: pypdfium2.PdfTextPage) -> Iterator[tuple[str, list[Box]]]:
    """Each word, and the boxes of its characters in the PDF's own coordinates."""
    characters = [chr(pypdfium2.raw.FPDFText_GetUnicode(text, index)) for index in range(text.count_chars())]
    word: list[int] = []
    for index, character in enumerate(itertools.chain(characters, " ")):
        is_hyphen = character in _LINE_END_HYPHENS
        if is_hyphen or "\ud800" <= character <= "\udfff" or (character.isprintable() and not character.isspace()):
            word.append(index)
        if word and (is_hyphen or character.isspace()):
            spelt = "".join("-" if characters[at] in _LINE_END_HYPHENS else characters[at] for at in word)
            # PDFium gives a character beyond U+FFFF as two halves.
            spelt = spelt.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
            yield spelt, [text.get_charbox(at, loose=True) for at in word]
            word = []


def _render(page: pypdfium2.PdfPage, words: list[tuple[str, list[Box]]], longest_edge: int) -> LabelledPage:
    bitmap = page.render(scale=longest_edge / max(page.get_size()))
    labelled, to_pixels = LabelledPage(bitmap.to_pil().convert("RGB")), bitmap.get_posconv(page).to_bitmap
    for word, boxes in words:
        xs, ys = zip(*(to_pixels(*corner) for box in boxes for corner in (box[:2], box[2:])), strict=True)
        # A crop box can hide text.
        if max(xs) > 0 and max(ys) > 0 and min(xs) < bitmap.width and min(ys) < bitmap.height:
            labelled.words.append((word, (min(xs), min(ys), max(xs), max(ys))))
    return labelled
