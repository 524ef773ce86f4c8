"""Parts of a page that blank paper divides from edge to edge, as it does two receipts on one scan."""

import itertools

import numpy as np
from PIL import Image

from ..documents.text_layer import Box
from .ink import Ink

# As shares of the page's side, the narrowest gutter between panels that lie side by side, and one above the other.
# The blocks of one document lie above each other too, so that gutter has to be wider.
_GUTTERS = (0.02, 0.08)
# Each panel has at least this share of the ink, and its ink spans this share of the page.
_LEAST_SHARE = 0.15
# A paper's edge may cross a gutter, in this many sampled pixels.
_STRAY_PIXELS, _STEP = 2, 2


def find_panels(ink: Ink, size: tuple[int, int]) -> tuple[Box, ...]:
    """The panels from the left or the top, in pixels of a page of `size`, or none if it is all of a piece."""
    is_ink = ink.contrast[::_STEP, ::_STEP] > 3 * ink.grain
    for axis, gutter in enumerate(_GUTTERS):
        profile = is_ink.sum(axis=axis)
        inked, cuts = np.flatnonzero(profile > _STRAY_PIXELS), [0, len(profile)]
        gaps = np.diff(inked)
        for at in sorted(np.flatnonzero(gaps > gutter * ink.side / _STEP), key=lambda at: -gaps[at]):
            trial = sorted([*cuts, int(inked[at] + inked[at + 1] + 1) // 2])
            cuts = trial if all(_is_a_panel(profile, *each) for each in itertools.pairwise(trial)) else cuts
        if len(cuts) > 2:
            edges = itertools.pairwise(cut * size[axis] // len(profile) for cut in cuts)
            return tuple((0, start, size[0], end) if axis else (start, 0, end, size[1]) for start, end in edges)
    return ()


def _is_a_panel(profile: np.ndarray, start: int, end: int) -> bool:
    """`profile` is the ink in each column or row of the page: (length,)."""
    span = np.ptp(np.flatnonzero(profile[start:end] > _STRAY_PIXELS))
    return bool(min(profile[start:end].sum() / profile.sum(), span / len(profile)) >= _LEAST_SHARE)


def only_panel(page: Image.Image, panel: Box, size: tuple[int, int]) -> Image.Image:
    """`page` with bare paper outside the `panel`, which is in pixels of its full `size`."""
    x0, y0, x1, y1 = (edge * page.width // size[0] for edge in panel)
    kept = page.crop((x0, y0, min(x1, page.width), min(y1, page.height)))
    paper = np.median(np.asarray(kept)[::8, ::8], axis=(0, 1))
    blank = Image.new("RGB", page.size, tuple(int(level) for level in paper))
    blank.paste(kept, (x0, y0))
    return blank
