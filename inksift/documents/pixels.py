"""Converting a decoded image of any mode and size to an RGB page that is small enough to work on."""

import math

import cv2
import numpy as np
from PIL import Image

# A4 at 500 dpi. No model reads finer print, and each later copy of a larger page would take hundreds of megabytes.
WORKING_PIXELS = 25_000_000
_STRIP_PIXELS = 2_000_000
# The grey levels to try as a background. White is preferred, and mid-grey shows both white and black print.
_PAPERS = (255, 0, 128)
_LEAST_CONTRAST = 32
# This many marks may be invisible on white and still be dismissed as specks.
_SPECKS = 2


def reduction(size: tuple[int, int]) -> int:
    """Return the smallest whole divisor of both sides that brings an image of `size` down to `WORKING_PIXELS`."""
    return math.ceil(math.sqrt(math.prod(size) / WORKING_PIXELS))


def in_8_bits(image: Image.Image, is_negative: bool = False) -> Image.Image:
    """
    Return an 8-bit copy of an image, downscaled by its `reduction`.

    The image is converted strip by strip, so that no second image of the full size is allocated.

    Args:
        image: An image in any of Pillow's modes.
        is_negative: Whether zero is white. This applies only to greyscale of more than 8 bits.

    Returns:
        The copy in RGB, or in RGBA if the image has transparency.
    """
    factor = reduction(image.size)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    rows = factor * max(_STRIP_PIXELS // (factor * image.width), 1)
    boxes = [(0, top, image.width, min(top + rows, image.height)) for top in range(0, image.height, rows)]
    # Pillow would clip greys of over 8 bits to white. Scanners store 10 or 12 bits in 16, so the scale is taken from
    # the largest value.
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
    """Flatten an RGBA `image` onto a background on which its print is visible. An RGB one is returned as it is."""
    if image.mode == "RGB":
        return image
    page = Image.new("RGB", image.size, (_paper_for(image),) * 3)
    page.paste(image, mask=image)
    return page


def _paper_for(image: Image.Image) -> int:
    """
    Choose the background's grey level by how many marks, or connected opaque regions, stay visible on it.

    A white letter vanishes on white, but a white card with print on it does not.
    """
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
