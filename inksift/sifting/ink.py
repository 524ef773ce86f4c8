"""Separating ink from paper. A doubtful pixel counts as ink, so that a mistake costs time and loses no text."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

# For analysis, a page is downscaled by a whole factor to no fewer pixels than this, which is 140 dpi on A4.
ANALYSIS_PIXELS = 1_900_000
# The background is the median of `WINDOW` by `WINDOW` samples, which lie `STEP` pixels apart.
WINDOW, STEP = 11, 4
# The least contrast that counts as ink, in levels of 255. It is `FAINTEST`, but falls as far as `FAINTEST_ALONE` on a
# page whose strongest marks are faint too.
FAINTEST_ALONE, FAINTEST = 2, 10
# Noise stays under this many times its median, except in about one pixel in ten thousand.
GRAIN_PEAK = 5.5
# Marks of fewer pixels are noise, unless they have twice the contrast that is needed.
SMALLEST_MARK = 14


@dataclass(frozen=True)
class Ink:
    """
    How far each pixel of a page stands out from its local background.

    Args:
        contrast: Each pixel's difference from the background, in the channel where that is largest: uint8
            (height, width).
        background: The RGB background, sampled every `STEP` pixels in both directions.
        grain: The noise level, which is the contrast that blank paper may reach.
    """

    contrast: np.ndarray
    background: np.ndarray
    grain: float

    @property
    def side(self) -> float:
        """The side of a square with the page's area, which is the unit of length for pages of any shape."""
        return math.sqrt(self.contrast.size)

    @property
    def paper(self) -> tuple[int, ...]:
        """The paper's RGB colour, which is the median of the background."""
        return tuple(int(level) for level in np.median(self.background[::STEP, ::STEP], axis=(0, 1)))

    def strokes(self) -> np.ndarray:
        """
        Return the mask of the marks without their blurred edges: uint8 (height, width), 0 or 1.

        The threshold is half the local peak, so faint text counts as much as a dark stamp.
        """
        half_peak = cv2.dilate(self.contrast, np.ones((7, 7), np.uint8)) >> 1
        return (self.contrast > cv2.max(half_peak, int(self.grain))).view(np.uint8)


def reduction_factor(page: Image.Image) -> int:
    """Return the whole factor by which `page` is downscaled for analysis, which is 1 for a small page."""
    return max(math.isqrt(page.width * page.height // ANALYSIS_PIXELS), 1)


def find_ink(pixels: np.ndarray) -> Ink:
    """
    Measure the ink in RGB `pixels`, (height, width, 3).

    The background is a local median, so white text on black is ink too.
    """
    background = cv2.medianBlur(np.ascontiguousarray(pixels[::STEP, ::STEP]), WINDOW)
    behind = cv2.resize(background, pixels.shape[1::-1])
    contrast = distance(pixels, behind)
    if (np.median(contrast[::STEP, ::STEP]) + 1) * GRAIN_PEAK > FAINTEST:
        # On a noisy page, blur first: noise averages out, and strokes do not.
        contrast = distance(cv2.GaussianBlur(pixels, (3, 3), 0), behind)
    floor = np.clip(contrast.max() / 2, FAINTEST_ALONE, FAINTEST)
    return Ink(contrast, background, max(floor, grain_of(texture(contrast))))


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the largest channel difference, (height, width), between two RGB images, (height, width, 3)."""
    red, green, blue = cv2.split(cv2.absdiff(first, second))
    return cv2.max(cv2.max(red, green), blue)


def texture(contrast: np.ndarray) -> np.ndarray:
    """Return the local median of `contrast`, (height, width), sampled every `STEP` pixels in both directions."""
    return cv2.medianBlur(np.ascontiguousarray(contrast[::STEP, ::STEP]), WINDOW)


def grain_of(textures: np.ndarray) -> float:
    """
    Estimate the noise level from `textures`, the result of `texture`.

    Only the quietest parts count, so that neither dense text nor a picture raises it.
    """
    return GRAIN_PEAK * (float(np.quantile(textures.ravel()[::7], 0.1)) + 0.3)


def page_ink(page: Image.Image) -> Ink:
    """Measure the ink of an RGB `page`, after downscaling it by its `reduction_factor`."""
    return find_ink(np.asarray(page.reduce(factor) if (factor := reduction_factor(page)) > 1 else page))


def is_blank(page: Image.Image | Ink) -> bool:
    """Return whether an RGB `page`, or its `Ink`, has only paper, shading and noise. A speck counts as content."""
    ink = page if isinstance(page, Ink) else page_ink(page)
    if ink.contrast.max() > 2 * ink.grain:
        return False
    areas = cv2.connectedComponentsWithStats(ink.strokes())[2][1:, cv2.CC_STAT_AREA]
    return bool((areas < SMALLEST_MARK).all())
