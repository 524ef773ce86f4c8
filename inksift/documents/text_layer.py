"""The words that a PDF holds as text, and their places."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import pypdfium2

# What PDFium reports for a hyphen at the end of a line.
LINE_END_HYPHENS = "\x02\ufffe"

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Word:
    """Its `box` is x0, y0, x1 and y1, in pixels of the page. One that is not `is_drawn` is a scanner's reading."""

    text: str
    box: Box
    is_drawn: bool = True

    def turned(self, degrees: int, size: tuple[int, int]) -> "Word":
        """The word after its page of `size` is turned clockwise."""
        (x0, y0, x1, y1), (width, height) = self.box, size
        for _ in range(degrees // 90 % 4):
            x0, y0, x1, y1, width, height = height - y1, x0, height - y0, x1, height, width
        return Word(self.text, (x0, y0, x1, y1), self.is_drawn)


def plain_text(page: pypdfium2.PdfPage) -> str:
    return page.get_textpage().get_text_range().translate(dict.fromkeys(map(ord, LINE_END_HYPHENS)))


def placed_words(page: pypdfium2.PdfPage, bitmap: pypdfium2.PdfBitmap) -> Iterator[Word]:
    """Those that lie on `bitmap`, the drawn `page`. A crop box can hide others."""
    text, to_pixels = page.get_textpage(), bitmap.get_posconv(page).to_bitmap
    for spelt, indices in _split(text):
        lefts, bottoms, rights, tops = zip(*(text.get_charbox(at, loose=True) for at in indices), strict=True)
        xs, ys = zip(to_pixels(min(lefts), min(bottoms)), to_pixels(max(rights), max(tops)), strict=True)
        if max(xs) > 0 and max(ys) > 0 and min(xs) < bitmap.width and min(ys) < bitmap.height:
            yield Word(spelt, (min(xs), min(ys), max(xs), max(ys)), is_drawn(text.get_textobj(indices[0])))


def is_drawn(run: pypdfium2.PdfTextObj | None) -> bool:
    invisible = pypdfium2.raw.FPDF_TEXTRENDERMODE_INVISIBLE
    return run is not None and pypdfium2.raw.FPDFTextObj_GetTextRenderMode(run) != invisible


def _split(text: pypdfium2.PdfTextPage) -> Iterator[tuple[str, list[int]]]:
    """Each word, and the indices of its characters."""
    codes = (pypdfium2.raw.FPDFText_GetUnicode(text, index) for index in range(text.count_chars()))
    characters = [chr(min(code, 0x10FFFF)) for code in codes]
    word: list[int] = []
    for index, character in enumerate(itertools.chain(characters, " ")):
        is_hyphen = character in LINE_END_HYPHENS
        if is_hyphen or "\ud800" <= character <= "\udfff" or (character.isprintable() and not character.isspace()):
            word.append(index)
        if word and (is_hyphen or character.isspace()):
            spelt = "".join("-" if characters[at] in LINE_END_HYPHENS else characters[at] for at in word)
            # PDFium gives a character beyond U+FFFF as two halves.
            yield spelt.encode("utf-16", "surrogatepass").decode("utf-16", "ignore"), word
            word = []
