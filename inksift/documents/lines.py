"""Arranging a page's words into lines and cells."""

import bisect
import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import regex

from .words import Box, Word, box_around, normalized

# In line heights: the gap that separates two cells, and the largest vertical gap within a block of cells.
_CELL_GAP, _BLOCK_GAP = 0.8, 2.0

Span = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Line:
    """
    The words at one height of a page. Wide gaps divide them into cells.

    Args:
        page: The page number, counted from 1.
        text: The words, joined by a space within a cell and by a tab between cells.
        words: The words from left to right.
        starts: The offset of each word in `text`.
    """

    page: int
    text: str
    words: tuple[Word, ...]
    starts: tuple[int, ...]

    def touches(self, other: "Line") -> bool:
        """Return whether this line and `other` are as close as the lines of one paragraph."""
        return abs(self.words[0].middle - other.words[0].middle) < 1.5 * self.words[0].height

    def cells(self) -> list["TextSpan"]:
        """Return the line's cells from left to right."""
        return [TextSpan(self, *match.span()) for match in regex.finditer(r"[^\t]+", self.text)]


@dataclass(frozen=True)
class TextSpan:
    """A range of characters in the text of a `line`, from `start` up to but not including `end`."""

    line: Line
    start: int
    end: int

    @property
    def text(self) -> str:
        """Return the characters of the span."""
        return self.line.text[self.start : self.end]

    @property
    def words(self) -> tuple[Word, ...]:
        """Return the words that the span covers, wholly or in part."""
        starts = self.line.starts
        return self.line.words[bisect.bisect_right(starts, self.start) - 1 : bisect.bisect_left(starts, self.end)]

    @property
    def box(self) -> Box:
        """Return the box around the span's `words`, in pixels of the page."""
        return box_around(self.words)

    @property
    def cell(self) -> "TextSpan":
        """Return the cell in which the span starts."""
        return next(cell for cell in self.line.cells() if self.start < cell.end)

    @property
    def before(self) -> str:
        """Return the text that precedes the span in its cell."""
        return self.line.text[self.cell.start : self.start]

    @property
    def rest_of_cell(self) -> str:
        """Return the text that follows the span in its cell."""
        return self.line.text[self.end :].partition("\t")[0]

    @property
    def after(self) -> "TextSpan":
        """Return the span from this one's end to the end of the line."""
        return TextSpan(self.line, self.end, len(self.line.text))

    def part(self, span: Span) -> "TextSpan":
        """Return the part of this span at `span`, a (start, end) within its own text."""
        return TextSpan(self.line, self.start + span[0], self.start + span[1])

    def overlap(self, other: "TextSpan") -> int:
        """Return the horizontal overlap with `other` in pixels, which is negative if there is a gap between them."""
        return min(self.box[2], other.box[2]) - max(self.box[0], other.box[0])


def lines_of(page: int, words: Iterable[Word]) -> list[Line]:
    """
    Group the `words` of the upright page with the number `page` into lines, from the top down.

    Each word's text is `normalized`. Vertical words, such as those that run up a margin, are left out.
    """
    rows: list[list[Word]] = []
    level = (word for word in words if len(word.text) < 4 or word.box[2] - word.box[0] > word.height / 2)
    for word in sorted((replace(word, text=normalized(word.text)) for word in level), key=lambda word: word.middle):
        reach = min(word.height, rows[-1][0].height) / 2 if rows else 0
        if rows and word.middle - statistics.fmean(each.middle for each in rows[-1]) <= reach:
            rows[-1].append(word)
        else:
            rows.append([word])
    return [_line(page, sorted(row, key=lambda word: word.box[0])) for row in rows]


def _line(page: int, words: Sequence[Word]) -> Line:
    text, starts = words[0].text, [0]
    for left, word in itertools.pairwise(words):
        text += "\t" if word.box[0] - left.box[2] > _CELL_GAP * min(left.height, word.height) else " "
        starts.append(len(text))
        text += word.text
    return Line(page, text, tuple(words), tuple(starts))


def block_under(top: TextSpan, lines: Sequence[Line]) -> Iterator[TextSpan]:
    """
    Yield the cells under `top`, at most one from each of `lines`, until a gap or the page's end closes the block.
    """
    bottom, height = top.box[3], top.box[3] - top.box[1]
    for line in itertools.islice(lines, lines.index(top.line) + 1, None):
        if line.page != top.line.page or line.words[0].box[1] - bottom > _BLOCK_GAP * height:
            return
        cell = max(line.cells(), key=top.overlap)
        if top.overlap(cell) > 0:
            bottom = cell.box[3]
            yield cell
