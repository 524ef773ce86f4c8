"""The steps of sifting: analyse a page, choose a layout, and draw the sheet."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from ..configuration.compression import CompressionConfig
from ..configuration.defaults import DEFAULT_CROPS, PRINT_SIZE
from ..documents.document import Document, Page, only_page
from ..documents.questions import check_question
from ..documents.recognition import page_words
from ..documents.sources import PageSource
from ..documents.words import WordBoxes
from .bands import kept_rows_and_columns
from .excerpt import choose_excerpt, draw_excerpt
from .ink import Ink, find_ink, is_blank, reduction_factor
from .layout import EDGE_PLAY, Crops, SheetLayout, choose_layout, origins, quiet_places, spans
from .lines import Words, find_marks
from .photo import find_skew, turned, turning, without_desk
from .relevance import relevance_of
from .sheet import Sheet, Strip

# The size of the body text is this quantile of the letters' sizes. It is low, so that a table's smaller text sets it.
BODY_QUANTILE = 0.25
# The smallest word with at least this many strokes gets at least this fraction of `print_size`.
SMALLEST_STROKES, SMALLEST_SHARE = 8, 0.7
# Condensed type is scaled up to this many times as much horizontally as vertically.
MOST_WIDENING = 1.5
# The fraction of its largest image that a model spends on a whole, unsifted page.
PAGE_SHARE = 0.7
# The least scale, relative to that of the unsifted page. It protects marks too short to be measured among large text.
LEAST_SCALE = 0.35


@dataclass(frozen=True)
class PageAnalysis:
    """
    What sifting has measured on a page. Coordinates are those of the downscaled, deskewed page.

    Args:
        factor: The factor by which the page was downscaled.
        skew: The degrees by which it was rotated anticlockwise.
        paper: The paper's RGB colour.
        rows: The indices of the rows to keep.
        columns: The indices of the columns to keep.
        strokes: The mask of strokes in those rows and columns, (rows, columns).
        words: The words on the page.
    """

    factor: int
    skew: float
    paper: tuple[int, ...]
    rows: np.ndarray
    columns: np.ndarray
    strokes: np.ndarray
    words: Words


def sift(
    picture: PageSource,
    print_size: int = PRINT_SIZE,
    *,
    question: str | None = None,
    word_boxes: WordBoxes | None = None,
    ocr: bool = True,
) -> Sheet:
    """
    Remove the blank space from a page and scale it to the size that its text needs, or cut an excerpt for a question.

    Args:
        picture: One page, in any form that the pipeline takes.
        print_size: The least height of the page's smaller text on the sheet, in pixels.
        question: If it is given, the sheet has only the lines that it needs. If none stands out, it has them all.
        word_boxes: The page's words, each with its box from 0 to 1000, in place of its text layer and the recogniser.
        ocr: Whether the text recogniser may read a scan's words, and check a text layer's figures, for an excerpt.

    Returns:
        The [`Sheet`], sized for the crops of the default model.

    Example:

    ```python
    >>> sheet = inksift.sift("invoice.png")
    >>> sheet.image.save("sheet.png")  # what the default model is shown
    >>> sheet.to_page([0, 0, 200, 40])  # where that box is on the page

    >>> excerpt = inksift.sift("invoice.png", question="What is the total due?")
    >>> excerpt.prompt("What is the total due?")  # what the model is asked about excerpt.image
    ```
    """
    CompressionConfig("sift", print_size=print_size)
    return sheet_of(only_page(picture, word_boxes=word_boxes), print_size, question, ocr)


def sheet_of(page: Page, print_size: int, question: str | None, ocr: bool) -> Sheet:
    """Return what `sift` does, for a `page` that is already rendered."""
    crops = Crops.squares(*DEFAULT_CROPS)
    if question is not None:
        check_question(question)
        excerpt = choose_excerpt(relevance_of(page_words(page, ocr), question))
        if excerpt is not None and (not ocr or excerpt.agrees_with(page)):
            return draw_excerpt(page.image, page.size, excerpt, crops)
    return sift_page(page.image, print_size, crops).for_page_size(page.size)


def inked_pages(document: Document) -> Iterator[Page]:
    """
    Iterate over the chosen pages of `document` that are not blank.

    A page that exceeds the size limit raises an error before any page is decoded.
    """
    document.check()
    return (page for page in map(document.page, document.numbers) if not is_blank(page.image))


def sift_page(page: Image.Image, print_size: int, crops: Crops, ink: Ink | None = None) -> Sheet:
    """
    Sift a page onto the fewest crops on which its text is large enough.

    Args:
        page: The RGB image.
        print_size: The height that the smaller text needs, in pixels. 0 keeps the scale of the unsifted page.
        crops: The image sizes that the model takes.
        ink: The result of `page_ink`, if the caller already has it.
    """
    factor = reduction_factor(page)
    reduced = np.asarray(page.reduce(factor) if factor > 1 else page)
    analysis = _analyze(ink or find_ink(reduced), factor)
    whole_page = math.sqrt(PAGE_SHARE * crops.most_pixels / math.prod(reduced.shape[:2]))
    needed = _needed_scale(analysis, print_size, whole_page, crops)
    content = (len(analysis.columns), len(analysis.rows))
    strokes = int(analysis.words.strokes.sum())
    layout = choose_layout(content, needed, strokes, crops)
    # Drawing from the full-resolution page is worth its time only if the sheet enlarges the downscaled one.
    pixels, detail = (np.asarray(page), factor) if factor > 1 and max(layout.scale) > 1 else (reduced, 1)
    image, strips = _draw(turned(pixels, analysis.skew, analysis.paper, smooth=True), detail, analysis, layout, crops)
    return Sheet(image, page.size, strips, turning(page.size, analysis.skew)[0])


def _analyze(ink: Ink, factor: int) -> PageAnalysis:
    ink = without_desk(ink)
    paper, marks = ink.paper, find_marks(ink.strokes(), ink.side)
    # A frame or a rule may lie at another angle than the print, so only the words count.
    skew = find_skew(marks.strokes & marks.words.mask(marks.strokes.shape))
    if skew:
        ink = Ink(turned(ink.contrast, skew), turned(ink.background, skew, paper), ink.grain)
        marks = find_marks(ink.strokes(), ink.side, turned(marks.frame, skew))
    size = _body(marks.words.heights, marks.words) if len(marks.words) else ink.side / 60
    rows, columns = kept_rows_and_columns(ink, marks, size)
    return PageAnalysis(factor, skew, paper, rows, columns, marks.strokes.take(rows, 0).take(columns, 1), marks.words)


def _needed_scale(analysis: PageAnalysis, print_size: int, whole_page: float, crops: Crops) -> tuple[float, float]:
    """Return the horizontal and vertical scale that the text needs. `whole_page` is the scale without sifting."""
    if not print_size or not len(words := analysis.words):
        return whole_page, whole_page
    height = _body(words.heights, words)
    smallest = words.heights[words.strokes >= SMALLEST_STROKES].min(initial=height)
    down = max(print_size / height, min(SMALLEST_SHARE * print_size / smallest, whole_page), LEAST_SCALE * whole_page)
    across = np.clip(print_size / _body(words.widths, words), down, MOST_WIDENING * down)
    # Cap the area, so that text too small for any sheet costs no more than the unsifted page.
    excess = max(math.sqrt(across * down * analysis.strokes.size / (PAGE_SHARE * crops.most_pixels)), 1)
    return across / excess, down / excess


def _body(sizes: np.ndarray, words: Words) -> float:
    return float(np.quantile(sizes, BODY_QUANTILE, weights=words.strokes, method="inverted_cdf"))


def _draw(
    pixels: np.ndarray, detail: int, analysis: PageAnalysis, layout: SheetLayout, crops: Crops
) -> tuple[Image.Image, tuple[Strip, ...]]:
    """Draw the sheet from the deskewed `pixels`, (height, width, 3), at `detail` times the analysis's resolution."""
    for axis, kept in enumerate((analysis.rows, analysis.columns)):
        pixels = pixels.take((detail * kept[:, None] + np.arange(detail)).ravel(), axis, mode="clip")
    content = Image.fromarray(pixels)
    image = Image.new("RGB", layout.size, analysis.paper)
    row_ink = cv2.reduce(analysis.strokes, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
    wanted = np.arange(1, layout.folds) * len(row_ink) / layout.folds
    folds = quiet_places(row_ink, wanted, EDGE_PLAY * len(row_ink) / layout.folds)

    strips, top = [], crops.border[0]
    for index, (first, last) in enumerate(itertools.pairwise(folds)):
        left = index * layout.size[0] // layout.folds
        column_ink = cv2.reduce(analysis.strokes[first:last], 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
        width = len(column_ink) * layout.scale[0]
        height = len(row_ink) / layout.folds * layout.scale[1]
        across = spans(column_ink, left, max(round(width), 1), crops.size[0])
        down = spans(row_ink[first:last], top, max(round(height), 1), crops.size[1])
        for (columns, xs), (rows, ys) in itertools.product(across, down):
            x0, y0, x1, y1 = detail * np.array([columns.start, first + rows.start, columns.stop, first + rows.stop])
            tile = content.resize((len(xs), len(ys)), Image.Resampling.LANCZOS, (x0, y0, x1, y1))
            image.paste(tile, (xs.start, ys.start))
        if index:
            # Without a line between them, a price would seem to belong to the next strip's item.
            image.paste("gray", (left - 1, 0, left + 1, image.height))
        from_columns = origins(across, analysis.columns)
        from_rows = np.pad(origins(down, analysis.rows[first:last]), (top, 0), "edge")
        strips.append(Strip(left, analysis.factor * from_columns, analysis.factor * from_rows))
    return image, tuple(strips)
