"""Choosing the fewest crops on which print still reads, and where their edges fall."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

# One direction is enlarged up to this many times as much as the other, to fill whole crops. The rest is paper.
MOST_STRETCH = 1.8
# Print is enlarged up to this many times the size that it needs.
MOST_ZOOM = 2.5
# Up to this many crops are spent on larger print than is needed, since a model is used to pages of many.
LEAST_CROPS = 3
# A page this many times as long as it is wide is folded, if its print would get less than this share of its size.
FOLDED_ASPECT, FOLDED_BELOW = 4.0, 0.8
MOST_FOLDS = 8
# Folded print gets this many times its size. At the usual size, a crop holds more lines than a model can keep apart.
FOLDED_ZOOM = 1.7
# A crop's edge moves by up to this share of the crop, to pass between two lines.
EDGE_PLAY = 0.04
# The paper above and below the print, as shares of a crop. A model drops characters from a line on a picture's edge.
BORDER = (1 / 32, 1 / 16)


@dataclass(frozen=True)
class Crops:
    """The pictures that a model takes without scaling them: any of `grids`, (rows, columns), of `size` each."""

    size: tuple[int, int]
    grids: tuple[tuple[int, int], ...]

    @classmethod
    def squares(cls, side: int, most_on_a_side: int) -> "Crops":
        counts = range(1, most_on_a_side + 1)
        return cls((side, side), tuple((rows, columns) for rows in counts for columns in counts))

    @property
    def border(self) -> tuple[int, int]:
        """In pixels, above and below."""
        return round(BORDER[0] * min(self.size)), round(BORDER[1] * min(self.size))

    @property
    def most_pixels(self) -> int:
        return math.prod(self.size) * max(map(math.prod, self.grids))


@dataclass(frozen=True)
class SheetLayout:
    """A sheet of `size`, with `folds` panels side by side. `fit` is the print's size for the one that it needs."""

    size: tuple[int, int]
    folds: int
    scale: tuple[float, float]
    fit: float


def choose_layout(content: tuple[int, int], needed: tuple[float, float], crops: Crops) -> SheetLayout:
    """For `content`, which has to be scaled by `needed`. Both are (across, down)."""

    def lay_out(grid: tuple[int, int], folds: int) -> SheetLayout:
        size = grid[1] * crops.size[0], grid[0] * crops.size[1]
        across, down = size[0] // folds / content[0], (size[1] - sum(crops.border)) * folds / content[1]
        most = min(MOST_STRETCH * min(across, down), MOST_ZOOM * max(needed))
        scale = min(across, most), min(down, most)
        fit = min(scale[0] / needed[0], scale[1] / needed[1])
        return SheetLayout(size, folds, scale, fit if folds == 1 else fit / FOLDED_ZOOM)

    def merit(layout: SheetLayout) -> tuple[float, ...]:
        pixels = math.prod(layout.size)
        return min(layout.fit, 1), -max(pixels, LEAST_CROPS * math.prod(crops.size)), layout.fit, -pixels

    plain = max((lay_out(grid, 1) for grid in crops.grids), key=merit)
    if plain.fit >= FOLDED_BELOW or content[1] <= FOLDED_ASPECT * content[0]:
        return plain
    folded = max((lay_out(grid, folds) for grid in crops.grids for folds in range(2, MOST_FOLDS + 1)), key=merit)
    return folded if FOLDED_ZOOM * folded.fit > plain.fit else plain


def quiet_places(ink: np.ndarray, wanted: np.ndarray, play: float) -> list[int]:
    """
    Where to cut a run of rows or columns that have this much `ink`, (length,): at its two ends, and within `play` of
    each of `wanted` where there is least.
    """
    cuts = {0, len(ink)}
    for place in wanted:
        near = np.arange(round(place - play), round(place + play) + 1).clip(0, len(ink) - 1)
        around = sum(ink[(near + offset).clip(0, len(ink) - 1)] for offset in range(-2, 2))
        cuts.add(int(near[np.lexsort((abs(near - place), around))[0]]))
    return sorted(cuts)


def spans(ink: np.ndarray, start: int, length: int, crop: int) -> list[tuple[range, range]]:
    """
    Spreads rows or columns with this much `ink`, (count,), over `length` pixels of a sheet from `start`, so that the
    crops' edges miss the print where they can. Each pair is a run of them, and the pixels that it gets.
    """
    scale, play = length / len(ink), EDGE_PLAY * crop
    edges = np.arange(-start % crop, length, crop)
    edges = edges[(edges > 4 * play) & (edges < length - 4 * play)]
    sources, targets = quiet_places(ink, edges / scale, play / scale), [0, *edges.tolist(), length]
    if len(sources) < len(targets):
        sources, targets = [0, len(ink)], [0, length]
    pairs = zip(itertools.pairwise(sources), itertools.pairwise(targets), strict=True)
    return [(range(*source), range(start + first, start + last)) for source, (first, last) in pairs]
