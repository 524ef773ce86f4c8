"""Telling ink from paper. When in doubt a pixel is ink: a mistake may cost time, never print."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

# A page is reduced by a whole factor, to no fewer pixels than this. That is 140 dpi on A4.
SURVEY_PIXELS = 1_900_000
# The background is the median of a window of this many samples a side, which lie `STEP` pixels apart.
WINDOW, STEP = 11, 4
# In levels of 255. A page that has nothing stronger than the second may have print as faint as the first.
FAINTEST_ALONE, FAINTEST = 2, 10
# Grain stays under this many times its median, but for about one pixel in ten thousand.
GRAIN_PEAK = 5.5
# Marks of fewer pixels are grain, unless they have twice the contrast that is needed.
SMALLEST_MARK = 14


@dataclass(frozen=True)
class Ink:
    """
    `contrast`, uint8 (height, width), is each pixel's distance from the `background`, in the channel where that is
    largest. `background` is RGB at one pixel in `STEP`. `grain` is the contrast that bare paper may reach.
    """

    contrast: np.ndarray
    background: np.ndarray
    grain: float

    @property
    def side(self) -> float:
        """That of a square of the page's area, by which lengths on a page of any shape are measured."""
        return math.sqrt(self.contrast.size)

    @property
    def paper(self) -> tuple[int, ...]:
        """The colour of most of the background."""
        return tuple(int(level) for level in np.median(self.background[::STEP, ::STEP], axis=(0, 1)))

    def strokes(self) -> np.ndarray:
        """The marks without their blur: uint8 (height, width), 0 or 1. Faint print counts as much as a dark stamp."""
        half_peak = cv2.dilate(self.contrast, np.ones((7, 7), np.uint8)) >> 1
        return (self.contrast > cv2.max(half_peak, int(self.grain))).view(np.uint8)


def reduction_factor(page: Image.Image) -> int:
    return max(math.isqrt(page.width * page.height // SURVEY_PIXELS), 1)


def find_ink(pixels: np.ndarray) -> Ink:
    """Of an RGB picture, (height, width, 3). A median knows no dark or light, so white print on black is ink too."""
    background = cv2.medianBlur(np.ascontiguousarray(pixels[::STEP, ::STEP]), WINDOW)
    behind = cv2.resize(background, pixels.shape[1::-1])
    contrast = distance(pixels, behind)
    if (np.median(contrast[::STEP, ::STEP]) + 1) * GRAIN_PEAK > FAINTEST:
        # Grain cancels out in a blur, and strokes do not.
        contrast = distance(cv2.GaussianBlur(pixels, (3, 3), 0), behind)
    floor = np.clip(contrast.max() / 2, FAINTEST_ALONE, FAINTEST)
    return Ink(contrast, background, max(floor, grain_of(texture(contrast))))


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two of RGB (height, width, 3) to (height, width)."""
    red, green, blue = cv2.split(cv2.absdiff(first, second))
    return cv2.max(cv2.max(red, green), blue)


def texture(contrast: np.ndarray) -> np.ndarray:
    """The median of `contrast`, (height, width), around one pixel in `STEP`."""
    return cv2.medianBlur(np.ascontiguousarray(contrast[::STEP, ::STEP]), WINDOW)


def grain_of(textures: np.ndarray) -> float:
    """It is taken from the quietest parts, which neither dense print nor a picture raises."""
    return GRAIN_PEAK * (float(np.quantile(textures.ravel()[::7], 0.1)) + 0.3)


def page_ink(page: Image.Image) -> Ink:
    """That of an RGB page, reduced by its `reduction_factor`."""
    return find_ink(np.asarray(page.reduce(factor) if (factor := reduction_factor(page)) > 1 else page))


def is_blank(page: Image.Image | Ink) -> bool:
    """Whether an RGB page has nothing but paper, shading and a scanner's grain. A speck counts as print."""
    ink = page if isinstance(page, Ink) else page_ink(page)
    if ink.contrast.max() > 2 * ink.grain:
        return False
    areas = cv2.connectedComponentsWithStats(ink.strokes())[2][1:, cv2.CC_STAT_AREA]
    return bool((areas < SMALLEST_MARK).all())
