"""Choosing the rows and columns of pixels to keep: those near text, and all those that cross a figure."""

import cv2
import numpy as np

from .ink import STEP, Ink, distance
from .lines import Marks, Words, grown

# In multiples of the print size: the widest blank band kept between rows and between columns, and the outer margin.
ROW_GAP, COLUMN_GAP, MARGIN = 2.0, 4.0, 1.0
# A mark is a speck if it is under both these fractions: of the print size, and of the page's side (2.5 points).
SPECK_OF_PRINT, SPECK_OF_PAGE = 0.55, 1 / 280
# A flat colour that differs from the paper by this many levels of 255 is a filled shape, such as a chart's bar.
FILL_CONTRAST = 24
# As fractions of the page's side: a drawing's least width and height, and the widest gap within one figure.
SMALLEST_DRAWING, FIGURE_GAP = 1 / 25, 1 / 16
# A figure whose shorter and longer sides exceed these fractions of the page's side may be a plot. Its axes are taken
# to lie within `PLOT_REACH` times its longer side.
PLOT_BREADTH, PLOT_LENGTH, PLOT_REACH = 1 / 14, 1 / 4, 0.6
FEWEST_GRID_LINES = 3


def kept_rows_and_columns(ink: Ink, marks: Marks, print_size: float) -> tuple[np.ndarray, np.ndarray]:
    """
    Choose the rows and columns of a page that go on its sheet.

    Args:
        ink: The page's ink.
        marks: The same ink, sorted by its kind.
        print_size: The height of the body text on this page, in pixels.

    Returns:
        The ascending indices of the rows, and of the columns. A page without marks keeps them all.
    """
    # Dilation joins the pieces of a faint letter into one mark.
    stats = cv2.connectedComponentsWithStats(grown(marks.strokes, 3, 3))[2][1:]
    boxes = stats[stats[:, 2:4].max(1) - 2 > min(SPECK_OF_PRINT * print_size, SPECK_OF_PAGE * ink.side), :4]
    figures = _find_figures(ink, boxes)
    boxes = np.concatenate([boxes, figures, _find_graphs(boxes, marks.rules, marks.words, ink.side)])
    if not len(boxes):
        return np.arange(marks.strokes.shape[0]), np.arange(marks.strokes.shape[1])
    plots = _with_axes(figures, ink.side)

    kept = []
    for axis, gap, rule in ((1, ROW_GAP, marks.rules[0]), (0, COLUMN_GAP, marks.rules[1])):
        length = marks.strokes.shape[1 - axis]
        keep = _covered(boxes, axis, length, gap * print_size / 2) | _covered(plots, axis, length, 0)
        # A ruled line beside print keeps its thickness. One between two empty rows of a table says nothing.
        is_ruled = grown(cv2.reduce(rule, axis, cv2.REDUCE_MAX).reshape(1, -1), 5, 1)[0] > 0
        keep |= is_ruled & _covered(boxes, axis, length, gap * print_size)
        first, last = np.flatnonzero(_covered(boxes, axis, length, MARGIN * print_size))[[0, -1]]
        kept.append(first + np.flatnonzero(keep[first : last + 1]))
    return kept[0], kept[1]


def _find_figures(ink: Ink, marks: np.ndarray) -> np.ndarray:
    """Return the boxes, (figures, 4), around filled shapes and the large ones of `marks`, (marks, 4)."""
    paper = np.full_like(ink.background, ink.paper)
    fills = _boxes((distance(ink.background, paper) > FILL_CONTRAST).view(np.uint8))
    # A fill that touches the edge is a shadow or a scanner's black border.
    fills = fills[(fills[:, :2] > 0).all(1) & (fills[:, :2] + fills[:, 2:] < paper.shape[1::-1]).all(1)]
    curves = marks[marks[:, 2:].min(1) > SMALLEST_DRAWING * ink.side] // STEP
    drawn = np.zeros(paper.shape[:2], np.uint8)
    for left, top, width, height in np.concatenate([fills, curves]):
        drawn[top : top + height, left : left + width] = 1
    gap = int(FIGURE_GAP * ink.side / STEP) // 2 * 2 + 1
    joined = cv2.morphologyEx(np.pad(drawn, gap), cv2.MORPH_CLOSE, np.ones((gap, gap), np.uint8))
    return STEP * (_boxes(joined) - (gap, gap, 0, 0))


def _find_graphs(marks: np.ndarray, rules: tuple[np.ndarray, np.ndarray], words: Words, side: float) -> np.ndarray:
    """Return the boxes, (graphs, 4), of axes and of stacks of grid lines that hold more drawing than words."""
    across, down = (np.ascontiguousarray(grown(each, 2 * STEP, 2 * STEP)[::STEP, ::STEP]) for each in rules)
    frames = list(STEP * _boxes(across | down))
    level = STEP * _boxes(across)
    upright = STEP * _boxes(down)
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
    """Return enlarged boxes for the `figures` that may be plots, since blank paper can part a curve from its axes."""
    breadths, lengths = np.sort(figures[:, 2:]).T
    reach = (PLOT_REACH * lengths).astype(int)[:, None] * (-1, -1, 2, 2)
    return (figures + reach)[(breadths > PLOT_BREADTH * side) & (lengths > PLOT_LENGTH * side)]


def _boxes(mask: np.ndarray) -> np.ndarray:
    """Return the left, top, width and height of each connected component of `mask`: (components, 4)."""
    return cv2.connectedComponentsWithStats(mask)[2][1:, :4]


def _area(boxes: np.ndarray, frame: np.ndarray) -> int:
    """Return the total area of the `boxes`, (boxes, 4), whose centre is in `frame`."""
    centres = boxes[:, :2] + boxes[:, 2:] // 2 - frame[:2]
    return int(boxes[((centres > 0) & (centres < frame[2:])).all(1), 2:].prod(1).sum())


def _covered(boxes: np.ndarray, axis: int, length: int, margin: float) -> np.ndarray:
    """Mark the columns (`axis` 0) or rows (1) within `margin` of any of `boxes`: bool (length,)."""
    starts, ends = (
        np.bincount(edges.clip(0, length), minlength=length + 1)
        for edges in (boxes[:, axis] - round(margin), boxes[:, axis] + boxes[:, axis + 2] + round(margin))
    )
    return np.cumsum(starts - ends)[:length] > 0
