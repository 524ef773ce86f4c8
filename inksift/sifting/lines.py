"""Finding the ruled lines and the words on a page, and measuring the size of the text."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

# As fractions of the page's side: a ruled line's least length and greatest thickness, and the widest gap in a word.
SHORTEST_RULE, THICKEST_RULE, LETTER_GAP = 1 / 16, 1 / 200, 1 / 170
# This near the edge, a line of any thickness counts as ruled, since it is the shadow of the scanner's lid.
BORDER = 1 / 60
# A word has at least this ratio of width to height, and this many vertical strokes.
WORD_ASPECT, WORD_STROKES = 1.8, 4
# A word's least height in pixels. Anything lower is a dash or a row of dots.
LOWEST_WORD = 4
# The distance between strokes over the text's height: in type of ordinary width, and the most that is still text.
USUAL_PITCH, WIDEST_PITCH = 0.5, 1.4


@dataclass(frozen=True)
class Words:
    """
    The runs of letters on a page, found by their shape alone.

    Args:
        boxes: The left, top, width and height of each, (words, 4).
        heights: About the height of a capital letter, (words,).
        widths: The height of ordinary type whose strokes are as close together, (words,). It is less than `heights`
            for condensed type.
        strokes: The number of vertical strokes, about two for each letter, (words,).
    """

    boxes: np.ndarray
    heights: np.ndarray
    widths: np.ndarray
    strokes: np.ndarray

    def __len__(self) -> int:
        return len(self.boxes)


def find_rules(strokes: np.ndarray, side: float) -> tuple[np.ndarray, np.ndarray]:
    """
    Find the long, thin lines in the mask `strokes`, (height, width), on a page whose `Ink.side` is `side`.

    Return two masks of the same shape: the horizontal lines, and the vertical ones.
    """
    length, thickness = (int(share * side) // 2 * 2 + 3 for share in (SHORTEST_RULE, THICKEST_RULE))
    thick, border = np.zeros_like(strokes), math.ceil(BORDER * side)
    thick[border:-border, border:-border] = _opened(strokes, thickness, thickness)[border:-border, border:-border]
    thin = strokes & ~thick
    # A scanned rule wavers by a pixel.
    across = _opened(grown(thin, 1, 3), length, 1)
    down = _opened(grown(thin, 3, 1), 1, length)
    return across, down


def find_words(strokes: np.ndarray, side: float) -> Words:
    """Find the words in the mask `strokes`, (height, width), which has no ruled lines. `side` is the `Ink.side`."""
    gap = np.ones((1, int(LETTER_GAP * side) // 2 * 2 + 3), np.uint8)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(strokes, cv2.MORPH_CLOSE, gap))
    places = np.flatnonzero(strokes.view(bool))
    word, (y, x) = labels.ravel()[places], np.divmod(places, strokes.shape[1])
    area = np.bincount(word, minlength=count).clip(min=1)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(word, values, count) / area

    x, y = x - mean(x)[word], y - mean(y)[word]
    # Height is taken from the variance about a word's own fitted line. That needs no whole letters, ignores skew, and
    # is finer than a pixel.
    spread = mean(y * y) - mean(x * y) ** 2 / mean(x * x).clip(min=1)
    heights = np.sqrt(12 * spread.clip(min=0) + 1)
    crossed = np.bincount(word[np.diff(places, prepend=-2) > 1], minlength=count) / heights
    lengths = stats[:, cv2.CC_STAT_WIDTH]
    pitches = lengths / crossed.clip(min=1e-6)
    is_word = (lengths >= WORD_ASPECT * heights) & (crossed >= WORD_STROKES) & (heights >= LOWEST_WORD)
    is_word &= pitches <= WIDEST_PITCH * heights
    return Words(stats[is_word, :4], heights[is_word], pitches[is_word] / USUAL_PITCH, crossed[is_word])


def grown(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return `mask` dilated by a rectangle of `width` by `height` pixels."""
    return cv2.dilate(mask, np.ones((height, width), np.uint8))


def _opened(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return the morphological opening of `mask`: the parts in which a rectangle of this size fits."""
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((height, width), np.uint8), borderValue=0)
