"""The box around the place where an answer was read."""

import cv2
import numpy as np

BOX_THRESHOLD = 0.15
# A box reaches over a gap in its line of up to this share of the page's width.
BOX_GAP = 1 / 24
# A token also carries a line that only grazes it, so a box gets this share of the page's length around it.
BOX_MARGIN = 1 / 64


def strongest_box(attention: np.ndarray, size: tuple[int, int], is_cut: bool = False) -> tuple[int, ...]:
    """The x0, y0, x1 and y1 of the region around the peak of `attention`, (rows, columns), on a page of `size`."""
    rows, columns = attention.shape
    peak = attention == attention.max()
    if is_cut:
        # A token lies in pieces on the page where blank was cut from under it. The largest piece counts.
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
