"""A text layer as lines and cells, and the captions in them."""

import bisect
import itertools
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import regex

from ..documents.text_layer import Box, Word, box_around
from .locales import without_accents
from .values import Span, normalized

# In heights of a line: the gap that parts two cells, and how far under a cell the next one of its block may start.
_CELL_GAP, _BLOCK_GAP = 0.8, 2.0
_TOKEN = regex.compile(r"\p{L}+|\d+|#")
_LONGEST_CAPTION = 8

Meaning = TypeVar("Meaning")


@dataclass(frozen=True, eq=False)
class Line:
    """Words at one height of a `page`. In `text` a tab parts the cells, and each word begins at one of `starts`."""

    page: int
    text: str
    words: tuple[Word, ...]
    starts: tuple[int, ...]

    def touches(self, other: "Line") -> bool:
        """Whether the two are as close as the lines of one paragraph."""
        return abs(_middle(self.words[0]) - _middle(other.words[0])) < 1.5 * _height(self.words[0])

    def cells(self) -> list["TextSpan"]:
        return [TextSpan(self, *match.span()) for match in regex.finditer(r"[^\t]+", self.text)]


@dataclass(frozen=True)
class TextSpan:
    """The characters of a `line` from `start` up to `end`."""

    line: Line
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.line.text[self.start : self.end]

    @property
    def words(self) -> tuple[Word, ...]:
        starts = self.line.starts
        return self.line.words[bisect.bisect_right(starts, self.start) - 1 : bisect.bisect_left(starts, self.end)]

    @property
    def box(self) -> Box:
        return box_around(self.words)

    @property
    def cell(self) -> "TextSpan":
        """The one in which it starts."""
        return next(cell for cell in self.line.cells() if self.start < cell.end)

    @property
    def before(self) -> str:
        """What precedes it in its cell."""
        return self.line.text[self.cell.start : self.start]

    @property
    def rest_of_cell(self) -> str:
        return self.line.text[self.end :].partition("\t")[0]

    @property
    def after(self) -> "TextSpan":
        """What follows it in its line."""
        return TextSpan(self.line, self.end, len(self.line.text))

    def part(self, span: Span) -> "TextSpan":
        """That at `span` of its own text."""
        return TextSpan(self.line, self.start + span[0], self.start + span[1])

    def overlap(self, other: "TextSpan") -> int:
        """The width that the two share, or minus the gap between them."""
        return min(self.box[2], other.box[2]) - max(self.box[0], other.box[0])


def lines_of(page: int, words: Iterable[Word]) -> list[Line]:
    """The lines of an upright page from its top down. Words that run up its margin are left out."""
    rows: list[list[Word]] = []
    level = (word for word in words if len(word.text) < 4 or word.box[2] - word.box[0] > _height(word) / 2)
    for word in sorted((replace(word, text=normalized(word.text)) for word in level), key=_middle):
        reach = min(_height(word), _height(rows[-1][0])) / 2 if rows else 0
        if rows and _middle(word) - statistics.fmean(map(_middle, rows[-1])) <= reach:
            rows[-1].append(word)
        else:
            rows.append([word])
    return [_line(page, sorted(row, key=lambda word: word.box[0])) for row in rows]


def _line(page: int, words: Sequence[Word]) -> Line:
    text, starts = words[0].text, [0]
    for left, word in itertools.pairwise(words):
        text += "\t" if word.box[0] - left.box[2] > _CELL_GAP * min(_height(left), _height(word)) else " "
        starts.append(len(text))
        text += word.text
    return Line(page, text, tuple(words), tuple(starts))


def block_under(top: TextSpan, lines: Sequence[Line]) -> Iterator[TextSpan]:
    """The cells under `top`, one of each line, until a gap ends the block."""
    bottom, height = top.box[3], top.box[3] - top.box[1]
    for line in itertools.islice(lines, lines.index(top.line) + 1, None):
        if line.page != top.line.page or line.words[0].box[1] - bottom > _BLOCK_GAP * height:
            return
        if top.overlap(cell := max(line.cells(), key=top.overlap)) > 0:
            bottom = cell.box[3]
            yield cell


class Captions(Generic[Meaning]):
    """Finds captions whatever their case, accents, spaces and punctuation, so `rechnungs nr` is `Rechnungs-Nr.`."""

    def __init__(self, captions: Mapping[Meaning, Iterable[str]]) -> None:
        self._meanings: dict[str, list[Meaning]] = {}
        for meaning, own in captions.items():
            choices = (itertools.product(*(word.split("/") for word in caption.split())) for caption in own)
            for key in {_key(" ".join(words)) for each in choices for words in each}:
                self._meanings.setdefault(key, []).append(meaning)

    def in_line(self, line: Line) -> Iterator[tuple[TextSpan, list[Meaning]]]:
        """Each caption with its meanings. The longest wins, so that `due date` is not also `date`."""
        for cell in line.cells():
            yield from ((cell.part(span), meanings) for span, meanings in self.in_text(cell.text))

    def in_text(self, text: str) -> Iterator[tuple[Span, list[Meaning]]]:
        tokens, at = list(_TOKEN.finditer(text)), 0
        keys = [without_accents(token[0]) for token in tokens]
        while at < len(tokens):
            joined = enumerate(itertools.accumulate(keys[at : at + _LONGEST_CAPTION]))
            further, key = max((each for each in joined if each[1] in self._meanings), default=(0, None))
            if key is not None:
                yield (tokens[at].start(), tokens[at + further].end()), self._meanings[key]
            at += further + 1


def _key(text: str) -> str:
    return without_accents("".join(_TOKEN.findall(normalized(text))))


def _height(word: Word) -> int:
    return word.box[3] - word.box[1]


def _middle(word: Word) -> float:
    return (word.box[1] + word.box[3]) / 2
