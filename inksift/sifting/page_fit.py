"""Trimming a page's margins, and cutting it into no more crops than the size of its print needs."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

SURVEY_EDGE = 1400
# Grey levels of 255. Anything this far from the paper's colour stays on the page.
FAINTEST_MARK = 12
# What is left around the marks, as a share of the page's longest edge.
MARGIN = 1 / 100
# Lines are measured in strips about a word wide, in which neither skew nor a neighbouring column joins them.
STRIPS = 32
# Shares of the longest edge. Lower marks are rules and specks; higher ones are pictures and headlines.
LINE_HEIGHTS = (1 / 300, 1 / 20)
FEWEST_LINES = 12
# The smaller print is the mean between these quantiles of the lines' heights, which is finer than a pixel.
SMALL_PRINT = (0.1, 0.4)
# A side may shrink to this share of its size if that saves a row or a column of crops.
SQUEEZE = 0.9


class Fit(NamedTuple):
    """The `box` of the page that is kept, in its pixels, and the `size` to which that is scaled."""

    box: tuple[int, int, int, int]
    size: tuple[int, int]


def fit_page(page: Image.Image, print_size: int, crop_side: int, longest_edge: int) -> Fit:
    """
    The fewest whole crops in which the lines of an RGB `page` are `print_size` pixels high.

    The scale stays between that which brings the whole page to `longest_edge` and half of it.
    """
    factor = math.ceil(max(page.size) / SURVEY_EDGE)
    contrast = _contrast(page.reduce(factor))
    left, top, right, bottom = (factor * edge for edge in _marked_box(contrast))
    box = left, top, min(right, page.width), min(bottom, page.height)

    scale = longest_edge / max(page.size)
    if (height := _line_height(contrast)) is not None:
        scale = min(scale, max(print_size / (factor * height), scale / 2))
    width, height = (crop_side * math.ceil(SQUEEZE * scale * (box[at + 2] - box[at]) / crop_side) for at in (0, 1))
    return Fit(box, (width, height))


def _contrast(page: Image.Image) -> np.ndarray:
    """How far each pixel is from the paper's colour, in the channel where it is farthest: (height, width)."""
    channels = [np.asarray(channel, dtype=np.int16) for channel in page.split()]
    return np.maximum.reduce([abs(channel - int(np.median(channel[::8, ::8]))) for channel in channels])


def _marked_box(contrast: np.ndarray) -> tuple[int, int, int, int]:
    """All marks and a margin, which may reach past the right and the bottom. A blank page is kept whole."""
    marks, margin = contrast >= min(FAINTEST_MARK, contrast.max() / 2), math.ceil(MARGIN * max(contrast.shape))
    (left, right), (top, bottom) = (np.flatnonzero(marks.any(axis))[[0, -1]].tolist() for axis in (0, 1))
    return max(left - margin, 0), max(top - margin, 0), right + 1 + margin, bottom + 1 + margin


def _line_height(contrast: np.ndarray) -> float | None:
    """The height of the smaller print, in pixels, or `None` if there is too little print to tell."""
    edge, ink = max(contrast.shape), contrast > contrast.max() / 3
    # Upright rules would join all the lines that they pass.
    ink[:, ink.mean(0) > 0.5] = False
    strips = np.logical_or.reduceat(ink, range(0, ink.shape[1], math.ceil(edge / STRIPS)), axis=1).T
    starts, ends = np.flatnonzero(np.diff(strips, prepend=False, append=False)).reshape(-1, 2).T
    heights = ends - starts
    heights = np.sort(heights[(heights > LINE_HEIGHTS[0] * edge) & (heights < LINE_HEIGHTS[1] * edge)])
    first, last = (round(share * len(heights)) for share in SMALL_PRINT)
    return float(heights[first:last].mean()) if len(heights) >= FEWEST_LINES else None
