"""Splitting a page into panels that blank paper separates from edge to edge, such as two receipts on one scan."""

import itertools

import numpy as np
from PIL import Image

from ..documents.words import Box
from .ink import Ink

# The narrowest gutter between side-by-side panels and between stacked ones, as fractions of the page's side. The
# blocks of a single document are stacked too, so the second has to be wider.
_GUTTERS = (0.02, 0.08)
# Each panel has at least this share of the ink, and its ink spans this share of the page.
_LEAST_SHARE = 0.15
# A gutter may have this many inked samples, where a paper's edge crosses it. Samples are `_STEP` pixels apart.
_STRAY_PIXELS, _STEP = 2, 2


def find_panels(ink: Ink, size: tuple[int, int]) -> tuple[Box, ...]:
    """
    Split the page with this `ink` into panels, along one axis.

    Return their boxes from the left or the top, in pixels of a page of `size`, or none if the page does not split.
    """
    is_ink = ink.contrast[::_STEP, ::_STEP] > 3 * ink.grain
    for axis, gutter in enumerate(_GUTTERS):
        profile = is_ink.sum(axis=axis)
        inked = np.flatnonzero(profile > _STRAY_PIXELS)
        cuts = [0, len(profile)]
        gaps = np.diff(inked)
        for at in sorted(np.flatnonzero(gaps > gutter * ink.side / _STEP), key=lambda at: -gaps[at]):
            trial = sorted([*cuts, int(inked[at] + inked[at + 1] + 1) // 2])
            cuts = trial if all(_is_a_panel(profile, *each) for each in itertools.pairwise(trial)) else cuts
        if len(cuts) > 2:
            edges = itertools.pairwise(cut * size[axis] // len(profile) for cut in cuts)
            return tuple((0, start, size[0], end) if axis else (start, 0, end, size[1]) for start, end in edges)
    return ()


def _is_a_panel(profile: np.ndarray, start: int, end: int) -> bool:
    """Return whether a range has enough ink to be a panel. `profile` is the ink in each column or row, (length,)."""
    span = np.ptp(np.flatnonzero(profile[start:end] > _STRAY_PIXELS))
    return bool(min(profile[start:end].sum() / profile.sum(), span / len(profile)) >= _LEAST_SHARE)


def only_panel(page: Image.Image, panel: Box, size: tuple[int, int]) -> Image.Image:
    """
    Return a copy of `page` with everything outside the box `panel` painted in the paper's colour.

    The box is in pixels of the page's full `size`, which may be larger than the image.
    """
    x0, y0, x1, y1 = (edge * page.width // size[0] for edge in panel)
    kept = page.crop((x0, y0, min(x1, page.width), min(y1, page.height)))
    paper = np.median(np.asarray(kept)[::8, ::8], axis=(0, 1))
    blank = Image.new("RGB", page.size, tuple(int(level) for level in paper))
    blank.paste(kept, (x0, y0))
    return blank
