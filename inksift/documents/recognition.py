"""Reading the words of a scan with PP-OCRv6, whose weights come in the `rapidocr` wheel."""

import functools
import importlib.resources
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from ..concurrency import in_order
from .document import Document, Page
from .words import Word, box_around, normalized, text_of

# Lines are found on a copy with this many pixels, which is 85 dpi on A4, and are then read at full resolution.
DETECTION_PIXELS = 700_000
# The detector's input has sides that are multiples of this.
_DETECTION_STEP = 32
# A line whose characters have a lower mean probability was not read, but guessed.
LEGIBLE_FROM = 0.8
# A line's greatest length over its height. Reading takes memory in the square of that, and small print on A4 has 100.
LONGEST_LINE = 400
# Half the width of a character, over the height of its line.
_HALF_CHARACTER = 0.25
_SETTINGS = {
    "Global.log_level": "critical",
    "Global.return_word_box": True,
    "Global.use_vertical_padding": False,
    # Lines are read in parallel, which is faster than dividing each small product among threads.
    "EngineConfig.onnxruntime.intra_op_num_threads": 1,
    "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
    # These two keep rapidocr from enlarging the copy, and from padding every line to 320 pixels.
    "Det.limit_side_len": _DETECTION_STEP,
    "Rec.rec_img_shape": [3, 48, 48],
}


class _ReadLine(NamedTuple):
    """The `words` of one line, its `length` in pixels, and the `legible_length` that those words account for."""

    words: list[Word]
    length: float
    legible_length: float


def page_words(page: Page, ocr: bool) -> tuple[Word, ...]:
    """
    Return the words of a page: the caller's, or else those of its text layer, or else those that are recognised.

    Args:
        page: The upright page.
        ocr: Whether the recogniser may run. A text layer that is too short to stand for its page keeps its words, and
            the recogniser adds the rest.
    """
    if page.has_all_words or not ocr:
        return page.words
    across, down = page.size[0] / page.image.width, page.size[1] / page.image.height
    recognized = (word.scaled(across, down) for word in recognize_words(page.image) or ())
    return (*page.words, *(word for word in recognized if not any(map(word.overlaps, page.words))))


def recognized_text(number: int, document: Document) -> str | None:
    """Recognise the text of the page of `document` with this `number`. Return `None` if it is illegible."""
    words = recognize_words(document.page(number).image)
    return None if words is None else text_of(words)


def read_box(page: Page, words: Sequence[Word]) -> str:
    """Return what the recogniser reads in the pixels of `page` under `words`, which are in one line."""
    box = [round(edge * page.image.width / page.size[0]) for edge in box_around(words)]
    if box[3] <= box[1] or not 0 < box[2] - box[0] <= LONGEST_LINE * (box[3] - box[1]):
        return ""
    pixels = cv2.cvtColor(np.asarray(page.image.crop((box[0], box[1], box[2], box[3]))), cv2.COLOR_RGB2BGR)
    # The margin is plain paper, since a footnote's mark may stand right beside the words.
    margin, paper = pixels.shape[0] // 8, np.median(pixels, axis=(0, 1)).tolist()
    padded = cv2.copyMakeBorder(pixels, 0, 0, margin, margin, cv2.BORDER_CONSTANT, value=paper)
    return str(_engine().recognize_txt([padded]).txts[0])


def shows_figures(page: Page, words: Iterable[Word]) -> bool:
    """Return whether the pixels of `page` show the figures of `words`, whose letters the recogniser may not know."""
    numbers = (word for word in words if re.search(r"\d", word.text))
    return all(_digits(read_box(page, [word])) & _digits(word.text) for word in numbers)


def _digits(text: str) -> set[str]:
    """Return the digits of `text`, with and without the letters that the recogniser cannot tell from them."""
    plain = normalized(text)
    return {re.sub(r"\D", "", each) for each in (plain, plain.translate(str.maketrans("OoIl", "0011")))}


def recognize_words(page: Image.Image) -> tuple[Word, ...] | None:
    """
    Read the words of an upright RGB `page`, with their boxes in its pixels.

    The recogniser knows the Latin, Greek, Chinese and Japanese scripts. Return `None` if most of the page's text is
    illegible to it, as that in another script is.
    """
    pixels = cv2.cvtColor(np.asarray(page), cv2.COLOR_RGB2BGR)
    outlines = _find_lines(pixels)
    # OpenCV's count of threads is 1 in a worker, and otherwise that of the cores.
    lines = list(in_order(functools.partial(_read_line, pixels), outlines, cv2.getNumThreads(), len(outlines)))
    if sum(line.legible_length for line in lines) < sum(line.length for line in lines) / 2:
        return None
    return tuple(word for line in lines for word in line.words)


@functools.cache
def _engine() -> Any:
    # Unless this is set before it is imported, ONNX Runtime reports its use to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from rapidocr import RapidOCR

    # With their paths given, rapidocr never tries to download the weights.
    folder = importlib.resources.files("rapidocr") / "models"
    paths = {f"{part}.model_path": str(folder / f"PP-OCRv6_{part.lower()}_small.onnx") for part in ("Det", "Rec")}
    return RapidOCR(params=_SETTINGS | paths)


def _find_lines(pixels: np.ndarray) -> np.ndarray:
    """Return the corners of each line in `pixels`, (height, width, 3), clockwise from the top left: (lines, 4, 2)."""
    engine = _engine()
    from rapidocr.main import RapidOCRError

    size = np.array(pixels.shape[1::-1])
    scale = min(math.sqrt(DETECTION_PIXELS / size.prod()), 1)
    reduced = (size * scale / _DETECTION_STEP).round().astype(int) * _DETECTION_STEP
    try:
        if reduced.all():
            _, found = engine.detect_and_crop(cv2.resize(pixels, reduced, interpolation=cv2.INTER_AREA), {})
            return (found.boxes * size / reduced).astype(np.float32)
    except RapidOCRError:
        pass  # This is how rapidocr says that there is no text.
    return np.empty((0, 4, 2), np.float32)


def _read_line(pixels: np.ndarray, outline: np.ndarray) -> _ReadLine:
    """Read the line of `pixels`, (height, width, 3), whose corners are `outline`, (4, 2)."""
    width, height = np.linalg.norm(outline[[1, 3]] - outline[0], axis=1)
    if max(width, height) > LONGEST_LINE * min(width, height):
        return _ReadLine([], max(width, height), 0)
    (crop,) = _engine().crop_text_regions(pixels, [outline])
    result = _engine().recognize_txt([crop])
    (text,), (layout,) = result.txts, result.word_results
    if (crop.shape[1] > crop.shape[0]) != (int(width) > int(height)):
        # rapidocr has turned a tall crop, which it reads from the top down.
        outline = np.roll(outline, -1, axis=0)
    places = [(column + 0.5) / layout.line_txt_len for columns in layout.word_cols for column in columns]
    words = list(_placed_words(text, places, outline))
    # Letters of an unknown script are either guessed, or left out while the digits between them are read well.
    covered = sum(word.height if height > width else word.box[2] - word.box[0] for word in words)
    return _ReadLine(words, max(width, height), covered if result.scores[0] >= LEGIBLE_FROM else 0)


def _placed_words(text: str, places: list[float], outline: np.ndarray) -> Iterator[Word]:
    """Split a line's `text` at its spaces. `places` has the other characters' centres, as shares of its length."""
    along, down = outline[1] - outline[0], outline[3] - outline[0]
    margin = _HALF_CHARACTER * np.linalg.norm(down) / np.linalg.norm(along)
    first = 0
    for spelt in text.split():
        last = first + len(spelt) - 1
        start = max(places[first] - margin, 0)
        end = min(places[last] + margin, 1)
        corners = outline[0] + np.array([start * along, end * along, start * along + down, end * along + down])
        x0, y0, x1, y1 = np.concatenate([corners.min(0), corners.max(0)]).round().astype(int).tolist()
        yield Word(spelt, (x0, y0, x1, y1), is_drawn=False)
        first = last + 1
