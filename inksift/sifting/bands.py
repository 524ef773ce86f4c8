"""Which rows and columns of a page stay: those near print, and all those of a figure."""

import cv2
import numpy as np

from .ink import STEP, Ink, distance
from .lines import Words, grown

# In print sizes: the longest blank band between rows and between columns, the margin.
ROW_GAP, COLUMN_GAP, MARGIN = 2.0, 4.0, 1.0
# A speck is under this share of the print size, and also under this share of the page's side, which is 2.5 points.
SPECK_OF_PRINT, SPECK_OF_PAGE = 0.55, 1 / 280
# A flat colour this many levels from the paper's is a fill, such as a chart's bar.
FILL_CONTRAST = 24
# Shares of a page's side. A drawing is the first in both directions, and drawings within the second are one figure.
SMALLEST_DRAWING, FIGURE_GAP = 1 / 25, 1 / 16
# A figure of this breadth and length may be a plot, whose axes lie within this share of its length.
PLOT_BREADTH, PLOT_LENGTH, PLOT_REACH = 1 / 14, 1 / 4, 0.6
FEWEST_GRID_LINES = 3


def kept_lines(
    ink: Ink, marks: np.ndarray, rules: tuple[np.ndarray, np.ndarray], words: Words, print_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the rows and of the columns to keep. `marks`, (height, width), are without the `rules`."""
    # The pieces of a faint letter make one mark.
    stats = cv2.connectedComponentsWithStats(grown(marks, 3, 3))[2][1:]
    boxes = stats[stats[:, 2:4].max(1) - 2 > min(SPECK_OF_PRINT * print_size, SPECK_OF_PAGE * ink.side), :4]
    figures = _find_figures(ink, boxes)
    boxes = np.concatenate([boxes, figures, _find_graphs(boxes, rules, words, ink.side)])
    if not len(boxes):
        return np.arange(marks.shape[0]), np.arange(marks.shape[1])
    plots = _with_axes(figures, ink.side)

    kept = []
    for axis, gap, rule in ((1, ROW_GAP, rules[0]), (0, COLUMN_GAP, rules[1])):
        length = marks.shape[1 - axis]
        keep = _covered(boxes, axis, length, gap * print_size / 2) | _covered(plots, axis, length, 0)
        # A rule keeps its thickness, but not its length.
        keep |= grown(cv2.reduce(rule, axis, cv2.REDUCE_MAX).reshape(1, -1), 5, 1)[0] > 0
        first, last = np.flatnonzero(_covered(boxes, axis, length, MARGIN * print_size))[[0, -1]]
        kept.append(first + np.flatnonzero(keep[first : last + 1]))
    return kept[0], kept[1]


def _find_figures(ink: Ink, marks: np.ndarray) -> np.ndarray:
    """The boxes, (figures, 4), around fills and the large ones of `marks`, (marks, 4)."""
    paper = np.full_like(ink.background, ink.paper)
    fills = _boxes((distance(ink.background, paper) > FILL_CONTRAST).view(np.uint8))
    # Shade and a scanner's black border come in from the edge.
    fills = fills[(fills[:, :2] > 0).all(1) & (fills[:, :2] + fills[:, 2:] < paper.shape[1::-1]).all(1)]
    curves = marks[marks[:, 2:].min(1) > SMALLEST_DRAWING * ink.side] // STEP
    drawn = np.zeros(paper.shape[:2], np.uint8)
    for left, top, width, height in np.concatenate([fills, curves]):
        drawn[top : top + height, left : left + width] = 1
    gap = int(FIGURE_GAP * ink.side / STEP) // 2 * 2 + 1
    joined = cv2.morphologyEx(np.pad(drawn, gap), cv2.MORPH_CLOSE, np.ones((gap, gap), np.uint8))
    return STEP * (_boxes(joined) - (gap, gap, 0, 0))


def _find_graphs(marks: np.ndarray, rules: tuple[np.ndarray, np.ndarray], words: Words, side: float) -> np.ndarray:
    """The boxes, (graphs, 4), of axes and of stacks of grid lines that hold more drawing than words."""
    across, down = (np.ascontiguousarray(grown(each, 2 * STEP, 2 * STEP)[::STEP, ::STEP]) for each in rules)
    frames, level, upright = list(STEP * _boxes(across | down)), STEP * _boxes(across), STEP * _boxes(down)
    for left, width in np.unique(level[:, ::2], axis=0):
        tops = level[(abs(level[:, ::2] - (left, width)) <= 2 * STEP).all(1), 1]
        if len(tops) >= FEWEST_GRID_LINES:
            frames.append(np.array([left, tops.min(), width, np.ptp(tops)]))

    def is_graph(frame: np.ndarray) -> bool:
        thin_bars = upright[upright[:, 3] < frame[3] - 4 * STEP]
        return _area(marks, frame) + _area(thin_bars, frame) > 3 * _area(words.boxes, frame)

    graphs = [frame for frame in frames if frame[2:].min() > PLOT_BREADTH * side and is_graph(frame)]
    return np.array(graphs, dtype=int).reshape(-1, 4)


def _with_axes(figures: np.ndarray, side: float) -> np.ndarray:
    """The boxes around those of `figures` that may be plots. A curve may be far from its axis, across bare paper."""
    breadths, lengths = np.sort(figures[:, 2:]).T
    reach = (PLOT_REACH * lengths).astype(int)[:, None] * (-1, -1, 2, 2)
    return (figures + reach)[(breadths > PLOT_BREADTH * side) & (lengths > PLOT_LENGTH * side)]


def _boxes(mask: np.ndarray) -> np.ndarray:
    """Left, top, width and height of each connected part: (parts, 4)."""
    return cv2.connectedComponentsWithStats(mask)[2][1:, :4]


def _area(boxes: np.ndarray, frame: np.ndarray) -> int:
    """That of those of `boxes`, (boxes, 4), whose centre is in `frame`."""
    centres = boxes[:, :2] + boxes[:, 2:] // 2 - frame[:2]
    return int(boxes[((centres > 0) & (centres < frame[2:])).all(1), 2:].prod(1).sum())


def _covered(boxes: np.ndarray, axis: int, length: int, margin: float) -> np.ndarray:
    """The columns (`axis` 0) or rows (1) within `margin` of any of `boxes`: bool (length,)."""
    starts, ends = (
        np.bincount(edges.clip(0, length), minlength=length + 1)
        for edges in (boxes[:, axis] - round(margin), boxes[:, axis] + boxes[:, axis + 2] + round(margin))
    )
    return np.cumsum(starts - ends)[:length] > 0
