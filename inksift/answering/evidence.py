"""Turning an attention map into a box around the place where an answer was read."""

import cv2
import numpy as np

BOX_THRESHOLD = 0.15
# A box bridges horizontal gaps of up to this fraction of the page's width.
BOX_GAP = 1 / 24
# A token also encodes a line that it barely overlaps, so a box is padded by this fraction of the page's longer side.
BOX_MARGIN = 1 / 64


def strongest_box(attention: np.ndarray, size: tuple[int, int], is_cut: bool = False) -> tuple[int, ...]:
    """
    Return a box around the peak of an attention map, grown over the strongly attended places next to it.

    Args:
        attention: A map that covers the page, (rows, columns).
        size: The page's (width, height).
        is_cut: Whether the map comes from a sheet that had blank space removed.

    Returns:
        The box as (x0, y0, x1, y1), in pixels of the page.
    """
    rows, columns = attention.shape
    peak = attention == attention.max()
    if is_cut:
        # Where sifting removed a band, one token maps to several separate regions of the page. Use the largest.
        _, pieces = cv2.connectedComponents(peak.astype(np.uint8))
        peak = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    top, left = divmod(int(peak.argmax()), columns)
    box, hot = None, attention >= BOX_THRESHOLD * attention.max()
    grown, reach = (left, top, left + 1, top + 1), 1 + int(BOX_GAP * columns)
    while grown != box:
        box = grown
        left, top = max(box[0] - reach, 0), max(box[1] - 1, 0)
        y, x = hot[top : box[3] + 1, left : box[2] + reach].nonzero()
        grown = (left + min(x), top + min(y), left + max(x) + 1, top + max(y) + 1)
    corners = np.reshape(grown, (2, 2)) * np.divide(size, (columns, rows)) + BOX_MARGIN * max(size) * np.array(
        [[-1], [1]]
    )
    return tuple(corners.round().clip(0, size).astype(int).ravel().tolist())
