"""A word on a page, wherever it comes from, and the plain forms in which text is compared."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import regex

# A text layer needs this many letters to stand for its page, since a scan may have a stamp or a heading as text.
FEWEST_LETTERS = 100
MAX_WORD_BOXES = 20_000
# Dashes, and the apostrophe and Arabic marks that are printed within numbers.
_PLAIN_MARKS = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212\u2019\u066b\u066c", "------'.,")

Box = tuple[int, int, int, int]
# Words as Transformers takes them: each with its box, in thousandths of the page's width and height.
WordBoxes = Sequence[tuple[str, Sequence[float]]]


@dataclass(frozen=True)
class Word:
    """
    A word from a PDF's text layer, the caller's `word_boxes` or the text recogniser.

    Args:
        text: The word.
        box: Its (left, top, right, bottom) in pixels of the page.
        is_drawn: Whether the page is drawn from this text. Otherwise some OCR has read it, and may have erred.
    """

    text: str
    box: Box
    is_drawn: bool = True

    @property
    def height(self) -> int:
        """The height of the word's box."""
        return self.box[3] - self.box[1]

    @property
    def middle(self) -> float:
        """The y of the centre of the word's box."""
        return (self.box[1] + self.box[3]) / 2

    def overlaps(self, other: "Word") -> bool:
        """Return whether the two words are in the same line, and share some of its length."""
        return (
            other.box[1] <= self.middle <= other.box[3] and self.box[0] < other.box[2] and other.box[0] < self.box[2]
        )

    def turned(self, degrees: int, size: tuple[int, int]) -> "Word":
        """Return the word as it lies after its page of `size` (width, height) is turned clockwise by `degrees`."""
        (x0, y0, x1, y1), (width, height) = self.box, size
        for _ in range(degrees // 90 % 4):
            x0, y0, x1, y1, width, height = height - y1, x0, height - y0, x1, height, width
        return replace(self, box=(x0, y0, x1, y1))

    def scaled(self, across: float, down: float) -> "Word":
        """Return the word as it lies after its page's width and height are multiplied by `across` and `down`."""
        x0, y0, x1, y1 = self.box
        return replace(self, box=(round(x0 * across), round(y0 * down), round(x1 * across), round(y1 * down)))


def checked_word_boxes(given: WordBoxes) -> WordBoxes:
    """Return a copy of the `given` word boxes that cannot change, or raise `ValueError` if they have another form."""
    rule = "word_boxes must be pairs of a word and its box, [left, top, right, bottom] from 0 to 1000"
    checked = []
    try:
        for text, box in itertools.islice(given, MAX_WORD_BOXES + 1):
            x0, y0, x1, y1 = map(float, box)
            if not (isinstance(text, str) and 0 <= x0 <= x1 <= 1000 and 0 <= y0 <= y1 <= 1000):
                raise ValueError(f"got {text!r} at {list(box)}")
            checked.append((text, (x0, y0, x1, y1)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{rule}: {error}") from error
    if len(checked) > MAX_WORD_BOXES:
        raise ValueError(f"word_boxes has more than the limit of {MAX_WORD_BOXES:,} words")
    return tuple(checked)


def given_words(word_boxes: WordBoxes, size: tuple[int, int]) -> tuple[Word, ...]:
    """Place `word_boxes` on a page of `size`. An entry with several words, such as a line, shares its box out."""
    words = []
    for text, box in word_boxes:
        x0, y0, x1, y1 = (edge * side / 1000 for edge, side in zip(box, 2 * size, strict=True))
        for word in re.finditer(r"\S+", text):
            left, right = (round(x0 + (x1 - x0) * at / len(text)) for at in word.span())
            words.append(Word(word[0], (left, round(y0), right, round(y1)), is_drawn=False))
    return tuple(words)


def box_around(words: Sequence[Word]) -> Box:
    """Return the smallest box that contains all of `words`, of which there must be at least one."""
    lefts, tops, rights, bottoms = zip(*(word.box for word in words), strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def text_of(words: Iterable[Word]) -> str:
    """Return the texts of `words`, joined by spaces."""
    return " ".join(word.text for word in words)


def has_text(text: str) -> bool:
    """Return whether a text layer's `text` has enough letters, in words of two or more, to stand for its page."""
    return sum(map(len, re.findall(r"[^\W\d_]{2,}", text))) >= FEWEST_LETTERS


def normalized(text: str) -> str:
    """Return `text` with ASCII digits, spaces and dashes, and without invisible marks such as those of direction."""
    text = regex.sub(r"\p{Cf}", "", unicodedata.normalize("NFKC", text)).translate(_PLAIN_MARKS)
    return regex.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)


def without_accents(text: str) -> str:
    """Return `text` in lower case and without accents, so that `Février` and `FEVRIER` are equal."""
    return "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if not "\u0300" <= each <= "\u036f")
