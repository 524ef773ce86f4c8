"""Telling a blank page. When in doubt it has print: a mistake may cost time, never an answer."""

import numpy as np
from PIL import Image, ImageFilter

_WORKING_EDGE = 1000
# In levels of 255, from the page's local mean.
_FAINTEST_PRINT, _STRONGEST_NOISE = 2, 16
# The largest of a million normal deviations is about six times their mean.
_NOISE_PEAK = 10


def is_blank(page: Image.Image) -> bool:
    """Whether an RGB page has nothing but paper, shading and a scanner's grain. A speck counts as print."""
    page = page.reduce(max(max(page.size) // _WORKING_EDGE, 1))
    marks = np.abs(np.asarray(page, np.int16) - np.asarray(page.filter(ImageFilter.BoxBlur(8)), np.int16))
    return bool(marks.max() <= np.clip(_NOISE_PEAK * marks.mean(), _FAINTEST_PRINT, _STRONGEST_NOISE))
