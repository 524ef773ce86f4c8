"""A decoded picture of any mode and size, as an RGB page that is small enough to work on."""

import math

import cv2
import numpy as np
from PIL import Image

# A4 at 500 dpi. No model reads finer print, and each later copy of a larger page would take hundreds of megabytes.
WORKING_PIXELS = 25_000_000
_STRIP_PIXELS = 2_000_000
# White paper is preferred. Grey shows both white print and black.
_PAPERS = (255, 0, 128)
_LEAST_CONTRAST = 32
# So many marks may vanish into the paper as specks.
_SPECKS = 2


def reduction(size: tuple[int, int]) -> int:
    """The whole number by which each side of a picture is divided."""
    return math.ceil(math.sqrt(math.prod(size) / WORKING_PIXELS))


def in_8_bits(image: Image.Image, is_negative: bool = False) -> Image.Image:
    """
    A reduced copy in RGB, or in RGBA if it has transparency. It goes strip by strip, so that no second picture of
    the full size is made. In a deep grey picture that `is_negative`, zero is white.
    """
    factor, mode = reduction(image.size), "RGBA" if image.has_transparency_data else "RGB"
    rows = factor * max(_STRIP_PIXELS // (factor * image.width), 1)
    boxes = [(0, top, image.width, min(top + rows, image.height)) for top in range(0, image.height, rows)]
    # Pillow would clip deep greys to white. Scanners store 10 or 12 bits in 16, so the values give the scale.
    is_deep = image.mode.startswith(("I", "F"))
    most = max(np.asarray(image.crop(box)).max() for box in boxes) if is_deep else 0
    full_scale = 2 ** max(int(most).bit_length(), 1) - 1

    result = Image.new(mode, (-(-image.width // factor), -(-image.height // factor)))
    for box in boxes:
        strip = image.crop(box)
        if is_deep:
            levels = (np.asarray(strip, np.float32) * (255 / full_scale)).round().clip(0, 255).astype(np.uint8)
            strip = Image.fromarray(255 - levels if is_negative else levels)
        result.paste(strip.convert(mode).reduce(factor), (0, box[1] // factor))
    return result


def on_paper(image: Image.Image) -> Image.Image:
    """An RGB `image` as it is, or an RGBA one on the paper that shows its print."""
    if image.mode == "RGB":
        return image
    page = Image.new("RGB", image.size, (_paper_for(image),) * 3)
    page.paste(image, mask=image)
    return page


def _paper_for(image: Image.Image) -> int:
    """Each opaque island is a mark. A white letter vanishes on white, but a white card with print on it does not."""
    step = math.ceil(math.sqrt(math.prod(image.size) / _STRIP_PIXELS))
    sample = image.resize((-(-image.width // step), -(-image.height // step)), Image.Resampling.NEAREST)
    grey, alpha = (np.asarray(band) for band in sample.convert("LA").split())
    is_opaque = alpha > alpha.max() // 2
    count, marks = cv2.connectedComponents(is_opaque.astype(np.uint8))
    shown = [
        len(np.unique(marks[is_opaque & (abs(grey.astype(np.int16) - paper) >= _LEAST_CONTRAST)])) for paper in _PAPERS
    ]
    is_white_enough = count == 1 or shown[0] >= max(max(shown) - _SPECKS, 1)
    return _PAPERS[0 if is_white_enough else shown.index(max(shown))]
