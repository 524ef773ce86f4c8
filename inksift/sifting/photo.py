"""Removing what a camera or a scanner adds to a page: the desk around it, and skew."""

import math

import cv2
import numpy as np

from .ink import FAINTEST, GRAIN_PEAK, STEP, WINDOW, Ink, grain_of, texture
from .lines import find_words, grown

# Paper is at least this many levels brighter than the desk, and fills these fractions of the image and of its own
# convex hull.
DESK_CONTRAST, SMALLEST_PAPER, SOLIDITY = 30, 0.03, 0.9
# A bright shape with fewer words on it is part of a picture or a chart.
FEWEST_WORDS = 8
# Wood grain can pass for a short word, but seldom for one with this many strokes.
DESK_WORD_STROKES = 7
# The range of skew that is corrected, in degrees. A smaller one is not worth the blur of rotating.
LEAST_SKEW, MOST_SKEW = 0.6, 10.0
# A rotation has to make the row profile of the ink at least this many times as sharp.
SKEW_GAIN = 1.1
SKEW_SAMPLES = 8000


def without_desk(ink: Ink) -> Ink:
    """Return `ink` with the area around the paper cleared, except for words there. With no desk it is unchanged."""
    paper = _find_paper(ink.background)
    if paper is None:
        return ink
    size = ink.contrast.shape[::-1]
    textures = texture(ink.contrast)
    outline = np.ones((7, 7), np.uint8)
    keep = cv2.erode(paper, outline)
    desk = 1 - cv2.dilate(paper, outline)
    if not (desk & (textures > 0)).any():
        # A perfectly flat surround is part of the design and no desk, so its marks are kept.
        keep |= desk
    keep = cv2.resize(keep, size, interpolation=cv2.INTER_NEAREST)

    standing_out = ink.contrast > cv2.resize(cv2.convertScaleAbs(textures, alpha=GRAIN_PEAK), size)
    words = find_words(ink.strokes() & (standing_out | keep), ink.side)
    xs, ys = (words.boxes[:, :2] + words.boxes[:, 2:] // 2).T
    if paper[ys // STEP, xs // STEP].sum() < FEWEST_WORDS:
        return ink
    for left, top, width, height in words.boxes[(words.strokes >= DESK_WORD_STROKES) & (keep[ys, xs] == 0)].tolist():
        # The rest of its line may be too short to pass for a word.
        keep[max(top - height, 0) : top + 2 * height, max(left - 8 * height, 0) : left + width + 8 * height] = 1
    color = np.median(ink.background[paper > 0], axis=0).astype(np.uint8)
    near_edge = grown(1 - paper, WINDOW, WINDOW) > 0
    grain = min(ink.grain, max(FAINTEST, grain_of(textures[paper > 0])))
    return Ink(ink.contrast * keep, np.where(near_edge[..., None], color, ink.background), grain)


def _find_paper(background: np.ndarray) -> np.ndarray | None:
    """Return the mask, uint8 (rows, columns), of a bright, convex shape with darker areas on opposite sides."""
    # Paper is bright in every channel, and wood is not.
    brightness = np.minimum.reduce(cv2.split(background))
    levels = brightness[::2, ::2].ravel()
    # The first threshold may only separate a light desk from its shadows, so a second is tried.
    for _ in range(2):
        split = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[0]
        darker, levels = levels[levels <= split], levels[levels > split]
        if not len(darker) or not len(levels) or levels.mean() - darker.mean() < DESK_CONTRAST:
            return None
        bright = cv2.morphologyEx((brightness > split).view(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))
        shapes = cv2.findContours(bright, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        if not shapes:
            return None
        shape = max(shapes, key=cv2.contourArea)
        paper = cv2.fillConvexPoly(np.zeros_like(bright), cv2.convexHull(shape), (1,))
        on_edge = [edge.mean() > 0.5 for edge in (paper[0], paper[-1], paper[:, 0], paper[:, -1])]
        is_framed = not any(on_edge[:2]) or not any(on_edge[2:])
        if is_framed and cv2.contourArea(shape) > max(SOLIDITY * paper.sum(), SMALLEST_PAPER * paper.size):
            return paper
    return None


def find_skew(strokes: np.ndarray) -> float:
    """
    Return the degrees of anticlockwise rotation that level the text lines in the mask `strokes`, (height, width).

    The result is 0 if there is too little ink to tell, or if rotating would gain too little.
    """
    places = np.flatnonzero(strokes.view(bool))
    if len(places) < SKEW_SAMPLES / 8:
        return 0.0
    y, x = np.divmod(places[:: math.ceil(len(places) / SKEW_SAMPLES)], strokes.shape[1])

    def sharpness(degrees: float) -> float:
        rows = y - x * math.tan(math.radians(degrees))
        profile = np.bincount(((rows - rows.min()) / 3).astype(int)).astype(float)
        return float(profile @ profile)

    coarse = max(np.arange(-MOST_SKEW, MOST_SKEW + 0.1, 0.5), key=sharpness)
    best = float(max(coarse + np.linspace(-0.4, 0.4, 9), key=sharpness))
    return best if abs(best) >= LEAST_SKEW and sharpness(best) > SKEW_GAIN * sharpness(0) else 0.0


def turning(size: tuple[int, int], degrees: float) -> tuple[np.ndarray, tuple[int, int]]:
    """
    Return the affine matrix, (2, 3), that rotates an image of `size` anticlockwise by `degrees`.

    The second result is the (width, height) that holds all of the rotated image.
    """
    matrix = cv2.getRotationMatrix2D((0, 0), degrees, 1)
    corners = np.array([(0, 0), (size[0], 0), (0, size[1]), size]) @ matrix[:, :2].T
    matrix[:, 2] = -corners.min(0)
    width, height = np.ceil(np.ptp(corners, axis=0)).astype(int).tolist()
    return matrix, (width, height)


def turned(pixels: np.ndarray, degrees: float, fill: tuple[int, ...] = (0,), smooth: bool = False) -> np.ndarray:
    """
    Rotate an image anticlockwise, and enlarge it so that nothing is cut off.

    Args:
        pixels: The image, (height, width) or (height, width, channels).
        degrees: The angle. At 0, `pixels` itself is returned.
        fill: The colour of the new corners.
        smooth: Whether to interpolate bicubically instead of bilinearly.
    """
    if not degrees:
        return pixels
    matrix, size = turning(pixels.shape[1::-1], degrees)
    interpolation = cv2.INTER_CUBIC if smooth else cv2.INTER_LINEAR
    return cv2.warpAffine(pixels, matrix, size, flags=interpolation, borderValue=fill)
