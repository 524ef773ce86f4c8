"""Finding the lines on a page, ruled and printed, and measuring the print."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

# Shares of a page's side.
SHORTEST_RULE, THICKEST_RULE, LETTER_GAP = 1 / 16, 1 / 200, 1 / 170
# This near the edge, a line of any thickness is a rule: the shadow of the scanner's lid.
BORDER = 1 / 60
# A word has at least this width for its height, and this many upright strokes.
WORD_ASPECT, WORD_STROKES = 1.8, 4
# In pixels. Anything lower is a dash or a row of dots.
LOWEST_WORD = 4
# The distance between strokes, for the height, in type of ordinary width and in what is too sparse to be type.
USUAL_PITCH, WIDEST_PITCH = 0.5, 1.4


@dataclass(frozen=True)
class Words:
    """
    Runs of letters. `boxes` is (words, 4): left, top, width and height. The others are (words,).

    `heights` is about that of a capital. `widths` is the height of ordinary type whose strokes are as close together,
    and so is less for narrow print. `strokes` counts the upright ones, about two for each letter.
    """

    boxes: np.ndarray
    heights: np.ndarray
    widths: np.ndarray
    strokes: np.ndarray

    def __len__(self) -> int:
        return len(self.boxes)


def find_rules(strokes: np.ndarray, side: float) -> tuple[np.ndarray, np.ndarray]:
    """The long, thin lines in `strokes`, (height, width): those that run across, and those that run down."""
    length, thickness = (int(share * side) // 2 * 2 + 3 for share in (SHORTEST_RULE, THICKEST_RULE))
    thick, border = np.zeros_like(strokes), math.ceil(BORDER * side)
    thick[border:-border, border:-border] = _opened(strokes, thickness, thickness)[border:-border, border:-border]
    thin = strokes & ~thick
    # A scanned rule wavers by a pixel.
    across = _opened(grown(thin, 1, 3), length, 1)
    down = _opened(grown(thin, 3, 1), 1, length)
    return across, down


def find_words(strokes: np.ndarray, side: float) -> Words:
    """Of `strokes`, (height, width), which have no rules."""
    gap = np.ones((1, int(LETTER_GAP * side) // 2 * 2 + 3), np.uint8)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(strokes, cv2.MORPH_CLOSE, gap))
    places = np.flatnonzero(strokes.view(bool))
    word, (y, x) = labels.ravel()[places], np.divmod(places, strokes.shape[1])
    area = np.bincount(word, minlength=count).clip(min=1)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(word, values, count) / area

    x, y = x - mean(x)[word], y - mean(y)[word]
    # The spread about a word's own baseline needs no whole letters, ignores skew, and is finer than a pixel.
    spread = mean(y * y) - mean(x * y) ** 2 / mean(x * x).clip(min=1)
    heights = np.sqrt(12 * spread.clip(min=0) + 1)
    crossed = np.bincount(word[np.diff(places, prepend=-2) > 1], minlength=count) / heights
    lengths = stats[:, cv2.CC_STAT_WIDTH]
    pitches = lengths / crossed.clip(min=1e-6)
    is_word = (lengths >= WORD_ASPECT * heights) & (crossed >= WORD_STROKES) & (heights >= LOWEST_WORD)
    is_word &= pitches <= WIDEST_PITCH * heights
    return Words(stats[is_word, :4], heights[is_word], pitches[is_word] / USUAL_PITCH, crossed[is_word])


def grown(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.dilate(mask, np.ones((height, width), np.uint8))


def _opened(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    """The parts of `mask` in which a rectangle fits."""
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((height, width), np.uint8), borderValue=0)
