"""Reading the words that a PDF holds as text, with their boxes."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator

import pypdfium2

from .hidden_text import hidden_characters, is_drawn, is_struck_out, strokes
from .words import Word, has_text

# What PDFium reports for a hyphen at the end of a line.
LINE_END_HYPHENS = "\x02\ufffe"
# A text is gibberish if under this share of its characters is printable, or of its words can be pronounced.
_LEGIBLE_SHARE = 0.6
# Painted text that is further than this many degrees from level and from upright is a watermark.
_SLANT = 15


def plain_text(page: pypdfium2.PdfPage) -> str:
    """Return the text of `page` without its hidden words, or an empty string if the text is gibberish."""
    text = page.get_textpage()
    hidden = hidden_characters(page, text)
    if hidden:
        whole = " ".join(spelt for spelt, indices in _split(text) if hidden.isdisjoint(indices))
    else:
        whole = text.get_text_range().translate(dict.fromkeys(map(ord, LINE_END_HYPHENS)))
    return "" if _is_gibberish(whole) else whole


def placed_words(page: pypdfium2.PdfPage, bitmap: pypdfium2.PdfBitmap) -> Iterator[Word]:
    """
    Yield the words of `plain_text`, with their boxes in pixels of `bitmap`, which is the rendered `page`.

    Words outside the bitmap, such as those that a crop box cuts off, are left out. So are a slanted watermark and
    words that are struck out.
    """
    text = page.get_textpage()
    to_pixels = bitmap.get_posconv(page).to_bitmap
    hidden = hidden_characters(page, text)
    visible = [(spelt, indices) for spelt, indices in _split(text) if hidden.isdisjoint(indices)]
    crossed_out = list(strokes(page))
    if _is_gibberish(" ".join(spelt for spelt, _ in visible) if hidden else text.get_text_range()):
        return
    for spelt, indices in visible:
        spelt, indices = _without_raised_figures(text, spelt, indices)
        lefts, bottoms, rights, tops = zip(*(text.get_charbox(at, loose=True) for at in indices), strict=True)
        if _is_watermark(text, indices[0]) or is_struck_out(
            (min(lefts), min(bottoms), max(rights), max(tops)), crossed_out
        ):
            continue
        xs, ys = zip(to_pixels(min(lefts), min(bottoms)), to_pixels(max(rights), max(tops)), strict=True)
        if max(xs) > 0 and max(ys) > 0 and min(xs) < bitmap.width and min(ys) < bitmap.height:
            yield Word(spelt, (min(xs), min(ys), max(xs), max(ys)), is_drawn(text.get_textobj(indices[0])))


def _without_raised_figures(text: pypdfium2.PdfTextPage, spelt: str, indices: list[int]) -> tuple[str, list[int]]:
    """
    Return a word and its characters' `indices` as a person reads them, if it is a number with small raised figures.

    Two such figures after a whole number are its cents. Any others are a footnote's mark, and are left out.
    """
    if len(spelt) != len(indices) or not re.search(r"\d\d$", spelt):
        return spelt, indices
    for count in (1, 2):
        if not spelt[-count - 1 : -count].isdecimal():
            break
        (_, bottom, _, top), (_, next_bottom, _, next_top) = map(text.get_charbox, indices[-count - 1 :][:2])
        height = top - bottom
        if next_bottom - bottom > height / 4 and next_top - next_bottom < 0.85 * height:
            is_cents = count == 2 and not re.search(r"[.,]\d\d$", spelt[:-2])
            return (f"{spelt[:-2]}.{spelt[-2:]}", indices) if is_cents else (spelt[:-count], indices[:-count])
    return spelt, indices


def _is_watermark(text: pypdfium2.PdfTextPage, index: int) -> bool:
    matrix = pypdfium2.raw.FS_MATRIX()
    pypdfium2.raw.FPDFText_GetMatrix(text, index, matrix)
    return _SLANT < math.degrees(math.atan2(matrix.b, matrix.a)) % 90 < 90 - _SLANT


def _is_gibberish(text: str) -> bool:
    """Detect the control codes or unpronounceable words that a font with a wrong or missing character map gives."""
    characters = "".join(text.split())
    if sum(each.isprintable() and each != "\ufffd" for each in characters) < _LEGIBLE_SHARE * len(characters):
        return True
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    latin_words = re.findall(r"(?<!\w)[A-Za-z]{4,}(?!\w)", letters)
    # A code that is repeated down a table counts once, and a few acronyms amid another script decide nothing.
    words = set(latin_words)
    pronounced = [word for word in words if not re.search(r"[^aeiouy]{5}|^[^aeiouy]+$|q[^u]", _one_sound(word))]
    return has_text(" ".join(latin_words)) and len(pronounced) < _LEGIBLE_SHARE * len(words)


def _one_sound(word: str) -> str:
    """Return `word` in lower case, with one letter for each sound that German, English or Polish spell with more."""
    return re.sub("sch|[cpst]h|ck|ng|[crst]z", "s", word.lower())


def _split(text: pypdfium2.PdfTextPage) -> Iterator[tuple[str, list[int]]]:
    """Yield each word of `text` with the indices of its characters."""
    codes = (pypdfium2.raw.FPDFText_GetUnicode(text, index) for index in range(text.count_chars()))
    characters = [chr(min(code, 0x10FFFF)) for code in codes]
    word: list[int] = []
    for index, character in enumerate(itertools.chain(characters, " ")):
        is_hyphen = character in LINE_END_HYPHENS
        if is_hyphen or "\ud800" <= character <= "\udfff" or (character.isprintable() and not character.isspace()):
            word.append(index)
        if word and (is_hyphen or character.isspace()):
            spelt = "".join("-" if characters[at] in LINE_END_HYPHENS else characters[at] for at in word)
            # PDFium gives a character beyond U+FFFF as a surrogate pair.
            yield spelt.encode("utf-16", "surrogatepass").decode("utf-16", "ignore"), word
            word = []
