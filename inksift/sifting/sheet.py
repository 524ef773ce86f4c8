"""The `Sheet`, and the mapping of its coordinates back to its page."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image


@dataclass(frozen=True, eq=False)
class Strip:
    """
    The source of the pixels in one vertical strip of a sheet. Only a folded page has several strips.

    Args:
        left: The sheet's column at which the strip starts.
        xs: For each of its columns, the x of that column's centre on the deskewed page, (width,).
        ys: For each of its rows, the y of that row's centre on the deskewed page, (height,).
    """

    left: int
    xs: np.ndarray
    ys: np.ndarray


@dataclass(frozen=True, eq=False)
class Sheet:
    """
    The image that a model sees in place of a page, with the mapping back to that page.

    Get one from `inksift.sift`, or from `Sheet.of_page` to leave a page as it is.

    Args:
        image: The image for the model.
        page_size: The original page's (width, height).
        is_fitted: Whether the image has exactly a size that its model takes, so that a processor must not scale it.
        global_view: The image scaled to one crop, for a model that is shown that too.
        text: The lines that an excerpt shows. It is empty for a whole page.

    Example:

    ```python
    >>> sheet = inksift.sift("invoice.png")
    >>> sheet.image.save("sheet.png")
    >>> x0, y0, x1, y1 = sheet.to_page([0, 0, 200, 40])  # the same box on the page
    ```
    """

    image: Image.Image
    page_size: tuple[int, int]
    _strips: tuple[Strip, ...] = field(repr=False)
    # The affine map from the page to the deskewed page, (2, 3).
    _levelling: np.ndarray = field(repr=False, default_factory=lambda: np.eye(2, 3))
    # Whether the image has the very size that its model takes, so that a processor must not scale it again.
    is_fitted: bool = field(repr=False, default=True)
    # The image scaled to one crop, for a model that is shown that too.
    global_view: Image.Image | None = field(repr=False, default=None)
    text: str = ""

    def prompt(self, question: str) -> str:
        """Return what a language model is asked about the image: `question`, after the `text` if there is any."""
        return f"{self.text}\n{question}" if self.text else question

    @functools.cached_property
    def digest(self) -> str:
        """A hash that is equal for sheets that give a model the same pixels."""
        return hashlib.sha256(repr((self.image.size, self.is_fitted)).encode() + self.image.tobytes()).hexdigest()

    @classmethod
    def of_page(cls, page: Image.Image) -> "Sheet":
        """Return a sheet that shows `page` unchanged."""
        xs, ys = (np.arange(side) + 0.5 for side in page.size)
        return cls(page, page.size, (Strip(0, xs, ys),), is_fitted=False)

    def for_page_size(self, size: tuple[int, int]) -> "Sheet":
        """Return this sheet with its mapping scaled to a page of `size`, of which a smaller copy was sifted."""
        across, down = size[0] / self.page_size[0], size[1] / self.page_size[1]
        strips = tuple(Strip(each.left, across * each.xs, down * each.ys) for each in self._strips)
        levelling = np.column_stack([self._levelling[:, :2], self._levelling[:, 2] * (across, down)])
        return replace(self, page_size=size, _strips=strips, _levelling=levelling)

    def to_page(self, box: Sequence[float]) -> list[int]:
        """
        Map a `box` on the sheet to the page. Both are `[x0, y0, x1, y1]` in pixels.

        If a long page was folded into strips, a box that spans two is cut to the one that has most of it.
        """
        x0, y0, x1, y1 = box
        strip = max(self._strips, key=lambda each: min(x1, each.left + len(each.xs)) - max(x0, each.left))
        xs = _edges(strip.xs, x0 - strip.left, x1 - strip.left)
        ys = _edges(strip.ys, y0, y1)
        corners = (np.array([(x, y) for x in xs for y in ys]) - self._levelling[:, 2]) @ self._levelling[:, :2]
        return np.array([corners.min(0), corners.max(0)]).round().clip(0, self.page_size).astype(int).ravel().tolist()


def _pitch(middles: np.ndarray) -> float:
    """Return how many of the page's pixels one of the sheet's covers."""
    return float(np.median(np.diff(middles))) if len(middles) > 1 else 1.0


def _edges(middles: np.ndarray, start: float, end: float) -> tuple[float, float]:
    first, last = np.clip([np.floor(start), max(np.ceil(end) - 1, np.floor(start))], 0, len(middles) - 1).astype(int)
    return middles[first] - _pitch(middles) / 2, middles[last] + _pitch(middles) / 2
