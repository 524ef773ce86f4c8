"""Choosing the fewest crops on which a page's text is still legible, and where the crops' edges fall."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

# To fill whole crops, one axis is scaled up to this many times as much as the other. Any space left stays blank.
MOST_STRETCH = 1.8
# Text is enlarged to at most this many times the size that it needs.
MOST_ZOOM = 2.5
# A sheet has at least this many crops. Models are trained on pages of many, and drop characters from fewer.
LEAST_CROPS = 4
# A crop becomes a fixed number of tokens, which hold only so much text however legible it is. So a dense page may use
# this many pixels for each upright stroke, which is about 140 letters on a crop of 512 pixels. It never gets more for
# that than `DENSEST_SHARE` of the largest image, which is what an unsifted page of letter size takes.
PIXELS_PER_STROKE, DENSEST_SHARE = 950, 0.75
# A long page is folded: cut into pieces that are placed side by side. This is tried if it is over `FOLDED_ASPECT`
# times as tall as wide, and its text would otherwise get less than `FOLDED_BELOW` of the size that it needs.
FOLDED_ASPECT, FOLDED_BELOW = 4.0, 0.8
MOST_FOLDS = 8
# Folded text is made this many times larger. Otherwise a crop would hold more lines than a model can tell apart.
FOLDED_ZOOM = 1.7
# A crop's edge moves by up to this fraction of the crop, to pass between two lines.
EDGE_PLAY = 0.04
# The top and bottom margins, as fractions of a crop. A model drops characters from a line at an image's edge.
BORDER = (1 / 32, 1 / 16)


@dataclass(frozen=True)
class Crops:
    """
    The image sizes that a model takes without scaling, as grids of equal crops.

    Args:
        size: The (width, height) of one crop.
        grids: The allowed (rows, columns) of crops.
    """

    size: tuple[int, int]
    grids: tuple[tuple[int, int], ...]

    @classmethod
    def squares(cls, side: int, most_on_a_side: int) -> "Crops":
        """Return all grids of square crops of `side` pixels, with up to `most_on_a_side` rows and columns."""
        counts = range(1, most_on_a_side + 1)
        return cls((side, side), tuple((rows, columns) for rows in counts for columns in counts))

    @property
    def border(self) -> tuple[int, int]:
        """The top and bottom margins of a sheet, in pixels."""
        return round(BORDER[0] * min(self.size)), round(BORDER[1] * min(self.size))

    @property
    def most_pixels(self) -> int:
        """The number of pixels in the largest grid."""
        return math.prod(self.size) * max(map(math.prod, self.grids))


@dataclass(frozen=True)
class SheetLayout:
    """
    How a page's content is placed on its sheet.

    Args:
        size: The sheet's (width, height).
        folds: The number of strips side by side, which is 1 unless the page is folded.
        scale: The content's horizontal and vertical scale.
        fit: The text's size relative to the size that it needs, so that 1 or more is enough.
    """

    size: tuple[int, int]
    folds: int
    scale: tuple[float, float]
    fit: float


def choose_layout(content: tuple[int, int], needed: tuple[float, float], strokes: int, crops: Crops) -> SheetLayout:
    """
    Choose the cheapest layout that gives the text the size that it needs, or else the one that comes closest.

    Args:
        content: The (width, height) of the page without its blank bands.
        needed: The horizontal and vertical scale that the text needs.
        strokes: The number of upright strokes in the page's words, which is about two for each letter.
        crops: The image sizes to choose from.
    """
    fewest = min(LEAST_CROPS, max(map(math.prod, crops.grids)))
    grids = [grid for grid in crops.grids if math.prod(grid) >= fewest]
    # Layouts up to this size count as equally cheap, so the one with the largest text wins.
    allowance = min(PIXELS_PER_STROKE * strokes, DENSEST_SHARE * crops.most_pixels)

    def lay_out(grid: tuple[int, int], folds: int) -> SheetLayout:
        size = grid[1] * crops.size[0], grid[0] * crops.size[1]
        across, down = size[0] // folds / content[0], (size[1] - sum(crops.border)) * folds / content[1]
        most = min(MOST_STRETCH * min(across, down), MOST_ZOOM * max(needed))
        scale = min(across, most), min(down, most)
        fit = min(scale[0] / needed[0], scale[1] / needed[1])
        return SheetLayout(size, folds, scale, fit if folds == 1 else fit / FOLDED_ZOOM)

    def merit(layout: SheetLayout) -> tuple[float, ...]:
        pixels = math.prod(layout.size)
        return min(layout.fit, 1), -max(pixels, allowance), layout.fit, -pixels

    plain = max((lay_out(grid, 1) for grid in grids), key=merit)
    if plain.fit >= FOLDED_BELOW or content[1] <= FOLDED_ASPECT * content[0]:
        return plain
    folded = max((lay_out(grid, folds) for grid in grids for folds in range(2, MOST_FOLDS + 1)), key=merit)
    return folded if FOLDED_ZOOM * folded.fit > plain.fit else plain


def quiet_places(ink: np.ndarray, wanted: np.ndarray, play: float) -> list[int]:
    """
    Choose where to cut a run of rows or columns, so that the cuts pass through the least ink.

    Args:
        ink: The amount of ink in each row or column, (length,).
        wanted: The ideal positions of the cuts, (cuts,).
        play: How far a cut may move from its ideal position.

    Returns:
        The distinct positions in ascending order, including the two ends, 0 and `length`.
    """
    cuts = {0, len(ink)}
    for place in wanted:
        near = np.arange(round(place - play), round(place + play) + 1).clip(0, len(ink) - 1)
        around = sum(ink[(near + offset).clip(0, len(ink) - 1)] for offset in range(-2, 2))
        cuts.add(int(near[np.lexsort((abs(near - place), around))[0]]))
    return sorted(cuts)


def spans(ink: np.ndarray, start: int, length: int, crop: int) -> list[tuple[range, range]]:
    """
    Spread rows or columns over one axis of a sheet, so that the crops' edges miss the text where they can.

    Args:
        ink: The amount of ink in each row or column, (count,).
        start: The first of the sheet's pixels to fill.
        length: How many of the sheet's pixels to fill.
        crop: A crop's size along this axis.

    Returns:
        Pairs of a range of the rows or columns, and the range of the sheet's pixels that it is scaled to.
    """
    scale, play = length / len(ink), EDGE_PLAY * crop
    edges = np.arange(-start % crop, length, crop)
    edges = edges[(edges > 4 * play) & (edges < length - 4 * play)]
    sources = quiet_places(ink, edges / scale, play / scale)
    targets = [0, *edges.tolist(), length]
    if len(sources) < len(targets):
        sources, targets = [0, len(ink)], [0, length]
    pairs = zip(itertools.pairwise(sources), itertools.pairwise(targets), strict=True)
    return [(range(*source), range(start + first, start + last)) for source, (first, last) in pairs]


def origins(runs: list[tuple[range, range]], kept: np.ndarray) -> np.ndarray:
    """
    Return where the centre of each of the sheet's pixels was before all but the `kept` rows or columns were cut.

    `runs` is the result of `spans`.
    """
    places = np.concatenate([run.start + (np.arange(len(to)) + 0.5) * len(run) / len(to) for run, to in runs])
    return kept[places.astype(int)] + places % 1
