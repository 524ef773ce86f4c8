"""The excerpt: choosing the few lines of a page that a question needs, and drawing them as a sheet."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from ..documents.document import Page
from ..documents.lines import TextSpan, block_under
from ..documents.recognition import shows_figures
from ..documents.words import Word
from .layout import MOST_STRETCH, Crops, origins
from .relevance import LONGEST_ENTRY, Relevance
from .sheet import Sheet, Strip

# If no cell has this score, nothing stands out, and an excerpt would be a guess.
LEAST_SCORE = 0.15
# A cell brings the values in its row, which have at most this many words. A value also brings its caption.
LONGEST_VALUE = 3
# The text is cut at this length, which only a line of microscopic print can reach.
_LONGEST_TEXT = 2000
# A line is enlarged to at most this many pixels.
HIGHEST_LINE = 44
# In line heights: the margin of a cell across and down, how far beside it marks such as ticks are kept, and the widest
# blank band between rows and between columns.
MARGIN, MARK_REACH, ROW_GAP, COLUMN_GAP = (0.4, 0.1), 2.0, 0.5, 1.0
# A mark differs from the paper by this share of the most that it could.
_MARK_CONTRAST = 0.25
# How a control token starts, as `<|im_end|>` and `[INST]` do.
_TAG_START = re.compile(r"<(?=[^\s\d])|\[(?=[/A-Z_]+\])")


@dataclass(frozen=True)
class Extent:
    """
    How much an excerpt takes in.

    Args:
        least_share: Cells are taken, best first, down to this share of the best score.
        letters: No further cell is taken once they have this many letters.
        pixels: The most pixels of its image, unless the model takes none so small.
    """

    least_share: float
    letters: int
    pixels: int


# A small model takes any other value that it is shown for the answer, so the first excerpt has as little as may do.
# These are one and two crops of the default model.
NARROW, WIDE = Extent(0.7, 200, 512**2), Extent(0.3, 500, 2 * 512**2)


@dataclass(frozen=True)
class Excerpt:
    """
    The cells of a page that were chosen for a question. Boxes are in pixels of the page, rotated by `levelling`.

    Args:
        text: The chosen cells, with a line for each row.
        chosen: Their boxes, (chosen, 4).
        others: The boxes of the page's other cells, (others, 4).
        levelling: The rotation about the page's corner that levels its lines, (2, 2).
        extent: How much was asked for.
    """

    text: str
    chosen: np.ndarray
    others: np.ndarray
    levelling: np.ndarray
    extent: Extent

    def agrees_with(self, page: Page) -> bool:
        """
        Return whether the pixels of `page` show the figures that the excerpt takes from its text layer.

        A model copies the text that it is given, also if that is clipped away or comes from a font that swaps digits.
        """
        return shows_figures(page, (word for word in page.words if word.is_drawn and self._contains(word)))

    def _contains(self, word: Word) -> bool:
        centre = self.levelling @ np.reshape(word.box, (2, 2)).mean(0)
        is_inside = (self.chosen[:, :2] <= centre) & (centre <= self.chosen[:, 2:])
        return bool(is_inside.all(1).any())


def choose_excerpt(relevance: Relevance | None, extent: Extent = NARROW) -> Excerpt | None:
    """Choose the cells of highest `relevance` with their rows, to this `extent`. Return `None` if none stands out."""
    if relevance is None or relevance.scores.max() < LEAST_SCORE:
        return None
    cells, scores = relevance.cells, relevance.scores
    is_chosen = np.zeros(len(cells), bool)
    lengths = np.array([len(cell.text) + 2 for cell in cells])
    is_chosen[list(relevance.sources)] = True
    # A caption's value, or the rest of a sentence, may be in the next line.
    under = next(block_under(cells[int(scores.argmax())], list(dict.fromkeys(cell.line for cell in cells))), None)
    is_chosen |= [cell == under for cell in cells]
    for index in np.argsort(-scores, kind="stable"):
        if scores[index] < extent.least_share * scores.max():
            break
        is_chosen[index] = True
        longest = LONGEST_ENTRY if len(cells[index].words) <= LONGEST_VALUE else LONGEST_VALUE
        is_chosen |= [cell.line is cells[index].line and len(cell.words) <= longest for cell in cells]
        if lengths[is_chosen].sum() >= extent.letters:
            break
    boxes = np.array([cell.box for cell in cells])
    text = _as_text(list(itertools.compress(cells, is_chosen)))
    return Excerpt(text, boxes[is_chosen], boxes[~is_chosen], relevance.levelling, extent)


def _as_text(cells: Sequence[TextSpan]) -> str:
    rows = (row for _, row in itertools.groupby(cells, lambda cell: cell.line))
    text = "\n".join("  ".join(cell.text for cell in row) for row in rows)
    # A server, or a caller's own processor, would take a tag that the page prints for a control token.
    return _TAG_START.sub(r"\g<0> ", text[:_LONGEST_TEXT])


def draw_excerpt(page: Image.Image, page_size: tuple[int, int], excerpt: Excerpt, crops: Crops) -> Sheet:
    """
    Draw an excerpt's cells in their places, with all other words erased and the blank between them cut short.

    Args:
        page: The RGB image.
        page_size: The page's full (width, height), which the excerpt's boxes refer to.
        excerpt: The chosen cells.
        crops: The image sizes that the model takes.
    """
    chosen, others = (boxes * page.width / page_size[0] for boxes in (excerpt.chosen, excerpt.others))
    height = max(float(np.median(chosen[:, 3] - chosen[:, 1])), 1)
    margin, reach = (height * np.array([-x, -y, x, y]) for x, y in (MARGIN, (MARK_REACH, MARGIN[1])))
    corner = np.floor((chosen + reach)[:, :2].min(0))
    size = np.ceil((chosen + reach)[:, 2:].max(0) - corner).astype(int)
    levelling = np.column_stack([excerpt.levelling, -corner])
    pixels = cv2.warpAffine(np.asarray(page), levelling, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def mask(boxes: np.ndarray) -> np.ndarray:
        result = np.zeros(pixels.shape[:2], bool)
        for x0, y0, x1, y1 in (boxes - np.tile(corner, 2)).round().clip(min=0).astype(int).tolist():
            result[y0 : y1 + 1, x0 : x1 + 1] = True
        return result

    in_cells = mask(chosen + margin)
    is_kept = in_cells | (mask(chosen + reach) & ~mask(others + margin))
    rows = _squeezed(in_cells.max(1), ROW_GAP * height)
    paper = np.median(pixels[in_cells][::7], axis=0)
    # Every paper becomes white, so that a model can take the blank of all excerpts from one encoded crop.
    contrast = abs(pixels[rows] - paper) / np.maximum(paper, 255 - paper) * is_kept[rows, :, None]
    has_mark = contrast.max((0, 2)) > _MARK_CONTRAST
    columns = _squeezed(in_cells.any(0) | has_mark, COLUMN_GAP * height)

    content = Image.fromarray((255 * (1 - contrast[:, columns])).round().astype(np.uint8))
    image, (width, tall) = _fitted(content, HIGHEST_LINE / height, excerpt.extent.pixels, crops)
    xs, ys = (origins([(range(len(kept)), range(count))], kept) for kept, count in ((columns, width), (rows, tall)))
    strip = Strip(crops.border[0], xs, np.pad(ys, (crops.border[0], 0), "edge"))
    return Sheet(image, page.size, (strip,), levelling, text=excerpt.text).for_page_size(page_size)


def _squeezed(is_used: np.ndarray, longest: float) -> np.ndarray:
    """Return the indices of `is_used`, (length,), without its unused ends and with its gaps cut to `longest`."""
    used = np.flatnonzero(is_used)
    places = np.arange(used[0], used[-1] + 1)
    last_used = used[np.searchsorted(used, places, side="right") - 1]
    return places[places - last_used <= longest]


def _fitted(content: Image.Image, zoom: float, pixels: int, crops: Crops) -> tuple[Image.Image, tuple[int, int]]:
    """Scale `content` by up to `zoom` onto the best grid of up to so many `pixels`. Return that, and its new size."""
    margin, bottom = crops.border

    def scales(size: tuple[int, int]) -> tuple[float, float]:
        across, down = (size[0] - 2 * margin) / content.width, (size[1] - margin - bottom) / content.height
        most = min(MOST_STRETCH * min(across, down), zoom)
        return min(across, most), min(down, most)

    sizes = sorted(((across * crops.size[0], down * crops.size[1]) for down, across in crops.grids), key=math.prod)
    affordable = [size for size in sizes if math.prod(size) <= pixels] or sizes[:1]
    size = max(affordable, key=lambda size: min(scales(size)))
    width, height = (max(round(side * scale), 1) for side, scale in zip(content.size, scales(size), strict=True))
    image = Image.new("RGB", size, "white")
    image.paste(content.resize((width, height), Image.Resampling.LANCZOS), (margin, margin))
    return image, (width, height)
