"""Detecting which way up a page is, without OCR. A tiny network classifies a few hundred letters, which then vote."""

import functools
import importlib.resources
import math

import cv2
import numpy as np
from PIL import Image
from safetensors.numpy import load

ANALYSIS_PIXELS = 1_500_000
# A patch's side is `PATCH` pixels after resizing, and covers `REACH` times the size of its letter.
PATCH, REACH = 16, 1.7
MOST_PATCHES, FEWEST_PATCHES = 400, 20
# A page is turned only if the mean log-probability of its letters gains this many nats, and this many standard errors.
LEAST_MARGIN, LEAST_CERTAINTY = 0.5, 4.0
# A chart's labels may mostly run upwards. So a page gets no quarter turn if over `MOST_UPRIGHT` of its letters are
# already upright with a probability above `SURELY`.
MOST_UPRIGHT, SURELY = 0.06, 0.9
WEIGHTS = importlib.resources.files(__package__) / "orientation.safetensors"


def upright_turn(page: Image.Image) -> int:
    """Return the clockwise turn that brings `page` upright: 0, 90, 180 or 270 degrees. In doubt it is 0."""
    patches = letter_patches(page)
    if len(patches) < FEWEST_PATCHES:
        return 0
    votes = _votes(patches)
    best = int(votes.mean(0).argmax())
    gain = votes[:, best] - votes[:, 0]
    is_clear = gain.mean() > max(LEAST_MARGIN, LEAST_CERTAINTY * gain.std() / math.sqrt(len(gain)))
    is_chart = best % 2 == 1 and (votes[:, 0] > math.log(SURELY)).mean() > MOST_UPRIGHT
    return 90 * best if is_clear and not is_chart else 0


def letter_patches(page: Image.Image) -> np.ndarray:
    """
    Cut a small square patch around each of up to `MOST_PATCHES` letter-sized marks on `page`.

    Returns:
        An array of shape (marks, PATCH, PATCH), with each patch standardised. It holds the contrast with the paper, so
        light print on dark gives the same as dark on light.
    """
    grey = np.asarray(page.convert("L"))
    scale = math.sqrt(ANALYSIS_PIXELS / grey.size)
    if scale < 1 and min(grey.shape) * scale >= 1:
        grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    paper = cv2.resize(cv2.medianBlur(np.ascontiguousarray(grey[::4, ::4]), 11), grey.shape[::-1])
    contrast = cv2.absdiff(grey, paper)
    is_ink = contrast > cv2.max(cv2.dilate(contrast, np.ones((7, 7), np.uint8)) >> 1, 24)
    boxes = cv2.connectedComponentsWithStats(is_ink.view(np.uint8))[2][1:, :4]
    short, long = np.sort(boxes[:, 2:], axis=1).T
    # Letters that have run together are measured across their line.
    sizes = np.minimum(long, 1.6 * short)
    chosen = np.flatnonzero((short >= 4) & (sizes >= 6) & (sizes <= 80) & (long <= 8 * short))
    patches = np.zeros((min(len(chosen), MOST_PATCHES), PATCH, PATCH), np.float32)
    for patch, at in zip(patches, chosen[np.linspace(0, len(chosen) - 1, len(patches)).astype(int)], strict=True):
        side, middle = round(REACH * sizes[at]), boxes[at, :2] + (boxes[at, 2:] - 1) / 2
        around = cv2.getRectSubPix(contrast, (side, side), middle.tolist())
        patch[:] = cv2.resize(around, patch.shape, interpolation=cv2.INTER_AREA)
    patches -= patches.mean((1, 2), keepdims=True)
    return patches / (patches.std((1, 2), keepdims=True) + 1e-3)


def _votes(patches: np.ndarray) -> np.ndarray:
    """Return the log-probability that each patch is upright after 0 to 3 clockwise quarter turns, as (marks, 4)."""
    hidden = np.stack([np.rot90(patches, -turns, (1, 2)) for turns in range(4)], axis=1).reshape(-1, PATCH**2)
    *inner, last = _layers()
    for weight, bias in inner:
        hidden = np.maximum(hidden @ weight.T + bias, 0)
    scores = (hidden @ last[0].T).reshape(-1, 4)
    # The floor keeps a single mark, such as part of a logo, from outvoting many others.
    return np.maximum(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True), -4)


@functools.cache
def _layers() -> list[tuple[np.ndarray, np.ndarray]]:
    """Load each layer's weight and bias. `benchmarks/train_orientation.py` trains them from fonts alone."""
    weights = {name: values.astype(np.float32) for name, values in load(WEIGHTS.read_bytes()).items()}
    return [(weights[f"{layer}.weight"], weights[f"{layer}.bias"]) for layer in (0, 2, 4)]
