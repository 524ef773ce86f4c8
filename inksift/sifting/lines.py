"""Finding the frame, the ruled lines and the words on a page, and measuring the size of the text."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

# As fractions of the page's side: a ruled line's least length and greatest thickness, and the widest gap in a word.
SHORTEST_RULE, THICKEST_RULE, LETTER_GAP = 1 / 16, 1 / 200, 1 / 170
# This near the edge, a line of any thickness counts as ruled, since it is the shadow of the scanner's lid.
BORDER = 1 / 60
# A scanner's frame starts within this fraction of the page's side from its edge, ends within the second, and is longer
# than the third.
FRAME_START, FRAME_END, SHORTEST_FRAME = 1 / 25, 1 / 10, 1 / 4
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

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return a mask of this `shape`, (height, width), that is 1 in the words' boxes."""
        mask = np.zeros(shape, np.uint8)
        for left, top, width, height in self.boxes.tolist():
            mask[top : top + height, left : left + width] = 1
        return mask


@dataclass(frozen=True)
class Marks:
    """
    A page's ink, sorted by its kind. Each mask is (height, width).

    Args:
        strokes: The mask of all that is neither a ruled line nor the frame.
        rules: The masks of the horizontal and of the vertical ruled lines.
        frame: The mask of the dark border that a scanner or a copier leaves around a page.
        words: The words in `strokes`.
    """

    strokes: np.ndarray
    rules: tuple[np.ndarray, np.ndarray]
    frame: np.ndarray
    words: Words


def find_marks(strokes: np.ndarray, side: float, frame: np.ndarray | None = None) -> Marks:
    """
    Sort the ink of a page.

    Args:
        strokes: The mask of the ink, (height, width).
        side: The page's `Ink.side`.
        frame: The mask of its frame, if that was found before the page was rotated.
    """
    frame = _find_frame(strokes, side) if frame is None else frame
    across, down = find_rules(strokes, side)
    strokes = strokes & ~grown(across | down, 3, 3)
    words = find_words(strokes, side)
    # Print may touch the frame.
    frame = frame & ~words.mask(frame.shape)
    return Marks(strokes & ~frame, (across, down), frame, words)


def _find_frame(strokes: np.ndarray, side: float) -> np.ndarray:
    """Return the mask of the long marks in `strokes`, (height, width), that run along the page's edges."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(grown(strokes, 3, 3))
    corners, sizes = stats[:, :2], stats[:, 2:4]
    to_edge = np.minimum(corners, strokes.shape[::-1] - corners - sizes).min(1)
    is_frame = (to_edge < FRAME_START * side) & (sizes.max(1) > SHORTEST_FRAME * side)
    end = math.ceil(FRAME_END * side)
    is_frame[0] = False  # The background.
    is_frame &= np.bincount(labels[end:-end:2, end:-end:2].ravel(), minlength=len(stats)) == 0
    if not is_frame.any():
        return np.zeros_like(strokes)
    # The specks beside a frame belong to it.
    reach = 2 * math.ceil(LETTER_GAP * side) + 1
    return grown(is_frame.view(np.uint8)[labels], reach, reach)


def find_rules(strokes: np.ndarray, side: float) -> tuple[np.ndarray, np.ndarray]:
    """
    Find the long, thin lines in the mask `strokes`, (height, width), on a page whose `Ink.side` is `side`.

    Return two masks of the same shape: the horizontal lines, and the vertical ones.
    """
    length, thickness = (int(share * side) // 2 * 2 + 3 for share in (SHORTEST_RULE, THICKEST_RULE))
    thick = np.zeros_like(strokes)
    border = math.ceil(BORDER * side)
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
