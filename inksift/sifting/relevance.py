"""Scoring the cells of a page for a question, by how near each stands to the question's words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..documents.lines import TextSpan, lines_of
from ..documents.words import Box, Word, without_accents
from .terms import Topic, key_terms, match_terms

# A value stands beside or under its caption, so a cell passes these shares of its terms' worth to its neighbours.
RIGHT, LEFT, BELOW, ABOVE = 0.9, 0.7, 0.9, 0.7
# In line heights: the distances along a row, down, up and sideways over which those shares fall to a third.
ROW_REACH, REACH_BELOW, REACH_ABOVE, SIDE_REACH = 200, 4, 3, 4
# The heading of a table passes this share to its column, with this reach.
HEADING, HEADING_REACH = 0.5, 60
# A cell with more words is running text, and not an entry of a table or a form.
LONGEST_ENTRY = 6
# What it is worth to look like a topic's value or to stand in its place, beside the 1 of the rarest word.
TYPICAL = 0.8
# The worth of a place falls by this factor with each line from the top. Print over this relative size is a heading.
PER_LINE, LARGE_FROM = 0.85, 1.2
# A term is passed on from this many cells at most, which bounds the work on a huge table.
_MOST_SOURCES = 100
# Skew is measured between at least this many pairs of words, and is corrected from this many degrees.
_FEWEST_PAIRS, _LEAST_SKEW = 8, 0.3


@dataclass(frozen=True)
class Relevance:
    """
    How likely each cell of a page is to answer one question.

    Args:
        question: The question.
        cells: The cells in reading order, with their boxes rotated by `levelling`.
        levelling: The rotation about the page's corner that levels its lines, (2, 2).
        scores: For each cell, the weighted share of the question's terms that stand in or near it, (cells,). A typical
            value can exceed 1.
        sources: The indices of the cells from which the best one gets its score, such as its caption and its heading.
        missing: The share of the question's terms that are nowhere on the page. A date counts as the word "date".
    """

    question: str
    cells: Sequence[TextSpan]
    levelling: np.ndarray
    scores: np.ndarray
    sources: frozenset[int]
    missing: float

    def at(self, box: Box) -> float:
        """Return the score of the cell nearest to `box`, which is in pixels of the page."""
        return float(self.scores[self.cell_at(box)])

    def cell_at(self, box: Box) -> int:
        """Return the index of the cell nearest to `box`, which is in pixels of the page."""
        x, y = self.levelling @ np.reshape(box, (2, 2)).mean(0)
        x0, y0, x1, y1 = np.array([cell.box for cell in self.cells]).T
        return int((np.maximum(x0 - x, x - x1).clip(min=0) + abs((y0 + y1) / 2 - y)).argmin())


def relevance_of(words: Sequence[Word], question: str) -> Relevance | None:
    """Score the cells of a page with these `words` for `question`. Return `None` if it has no horizontal text."""
    levelling = cv2.getRotationMatrix2D((0, 0), _skew(words), 1)[:, :2]
    cells = [cell for line in lines_of(0, (_levelled(word, levelling) for word in words)) for cell in line.cells()]
    if not cells:
        return None
    terms = key_terms(question)
    boxes = np.array([cell.box for cell in cells], float)
    is_entry = np.array([len(cell.words) <= LONGEST_ENTRY for cell in cells])
    matches, shares = match_terms(terms, [cell.text for cell in cells])
    rarities = np.log1p(len(cells) / (1 + np.count_nonzero(matches, axis=1))) / np.log1p(len(cells))
    weights = rarities * [term.weight for term in terms]

    scores, passed_on = np.zeros(len(cells)), []
    # A caption consists of the question's words, where a sentence only mentions them.
    for weight, worth in zip(weights, matches * (1 + shares) / 2, strict=True):
        sources = np.argsort(-worth, kind="stable")[: min(np.count_nonzero(worth), _MOST_SOURCES)]
        passed = worth[sources, None] * _links(boxes, is_entry, sources)
        scores += weight * passed.max(0, initial=0)
        passed_on.append((sources, passed))
    topics = dict.fromkeys(term.topic for term in terms if term.topic)
    typical = {topic: _typicality(topic, cells, boxes) for topic in topics}
    scores += TYPICAL * sum(typical.values())

    to_best = ((sources, passed[:, scores.argmax()]) for sources, passed in passed_on)
    best_sources = frozenset(
        int(sources[own.argmax()]) for sources, own in to_best if own.max(initial=0) > HEADING / 2
    )
    needed, missing = 0.0, 0.0
    for term, own in zip(terms, matches, strict=True):
        is_found = own.any() or (term.topic is not None and typical[term.topic].any())
        needed += term.weight * term.is_needed
        missing += term.weight * term.is_needed * (not is_found)
    return Relevance(question, cells, levelling, scores / (weights.sum() or 1), best_sources, missing / (needed or 1))


def _links(boxes: np.ndarray, is_entry: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """
    Return the share that each of the cells with the indices `sources` passes to every cell: (sources, cells).

    `boxes` is (cells, 4), and `is_entry`, (cells,), marks the cells that are not running text.
    """
    x0, y0, x1, y1 = boxes.T
    height, middles = max(np.median(y1 - y0), 1), (y0 + y1) / 2
    down = (middles - middles[sources, None]) / height
    gap = np.maximum(x0 - x1[sources, None], x0[sources, None] - x1).clip(min=0) / height
    from_entry = is_entry[sources, None]

    # Two columns of running text share their rows by chance.
    is_in_row = (abs(down) < 0.7) & (from_entry | is_entry)
    row = is_in_row * np.where(x0 >= x0[sources, None], RIGHT, LEFT) * np.exp(-gap / ROW_REACH)
    block = np.where(down > 0, BELOW * np.exp(-abs(down) / REACH_BELOW), ABOVE * np.exp(-abs(down) / REACH_ABOVE))
    is_in_column = (down > 0) & (gap == 0) & from_entry & is_entry
    column = is_in_column * HEADING * np.exp(-abs(down) / HEADING_REACH)
    itself = sources[:, None] == np.arange(len(boxes))
    return np.maximum.reduce([row, block * np.exp(-gap / SIDE_REACH), column, itself])


def _typicality(topic: Topic, cells: Sequence[TextSpan], boxes: np.ndarray) -> np.ndarray:
    """Return up to 1 for each cell that looks like the value of `topic`, and as much for its place: (cells,)."""
    result = np.zeros(len(cells))
    if topic.pattern is not None:
        result += [bool(topic.pattern.search(without_accents(cell.text))) for cell in cells]
    rows = np.cumsum([cell.start == 0 for cell in cells]) - 1
    if topic.place == "ends":
        result += PER_LINE ** (3 * np.minimum(rows, rows[-1] - rows))
    elif topic.place == "top":
        heights = boxes[:, 3] - boxes[:, 1]
        largeness = (heights / max(np.median(heights), 1) - LARGE_FROM).clip(0, 1)
        result += np.maximum(PER_LINE**rows, largeness * (rows < rows[-1] / 2))
    return result


def _skew(words: Sequence[Word]) -> float:
    """Return the degrees of anticlockwise rotation that level the steps between `words` in the same line."""
    boxes = np.array([word.box for word in words]).reshape(-1, 4)
    steps = np.diff(boxes[:, :2] + boxes[:, 2:], axis=0) / 2
    heights, gaps = boxes[1:, 3] - boxes[1:, 1], boxes[1:, 0] - boxes[:-1, 2]
    steps = steps[(steps[:, 0] > 0) & (gaps < heights) & (abs(steps[:, 1]) < heights / 2)]
    across, down = steps.sum(0)
    degrees = math.degrees(math.atan2(down, across))
    return degrees if len(steps) >= _FEWEST_PAIRS and abs(degrees) >= _LEAST_SKEW else 0.0


def _levelled(word: Word, levelling: np.ndarray) -> Word:
    """Rotate `word` by `levelling`, (2, 2), and take from its height what its slope had added."""
    x0, _, x1, _ = word.box
    x, y = (levelling @ ((x0 + x1) / 2, word.middle)).tolist()
    width = x1 - x0
    height = max(word.height - width * abs(levelling[0, 1]), word.height / 2)
    box = round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)
    return replace(word, box=box)
