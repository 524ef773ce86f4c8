"""Pages that have been read, kept from call to call."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image

from .ready_page import ReadyPage

DEFAULT_CAPACITY = 5
MAX_BYTES_PER_PAGE = 200_000_000


class PageCache:
    """The last `capacity` pages. Of a large model's it keeps fewer, but at least one."""

    def __init__(self, capacity: int) -> None:
        if not isinstance(capacity, int) or capacity < 0:
            raise ValueError(f"cached_pages must be a whole number, 0 or more, got {capacity!r}")
        self.capacity = capacity
        self._pages: dict[str, ReadyPage] = {}

    def get(self, key: str, prefill: Callable[[], ReadyPage]) -> ReadyPage:
        if (page := self._pages.pop(key, None)) is None:
            # Room is made first, so that the new page does not come on top of a full cache.
            largest = max((each.size for each in self._pages.values()), default=1)
            room = min(self.capacity, self.capacity * MAX_BYTES_PER_PAGE // largest) - 1
            self._pages = dict(list(self._pages.items())[-room:]) if room > 0 else {}
            page = prefill()
        if self.capacity:
            self._pages[key] = page
        return page


def page_key(page: Image.Image, model: Any, *settings: object) -> str:
    """Changes with the page's pixels, the `settings`, and the training, moving or adapting of `model`."""
    weights = [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in model.parameters()]
    adapters = [
        (layer.active_adapters, layer.disable_adapters, layer.merged_adapters, getattr(layer, "scaling", None))
        for layer in model.modules()
        if hasattr(layer, "merged_adapters")
    ]
    autocast = torch.is_autocast_enabled(model.device.type) and torch.get_autocast_dtype(model.device.type)
    digest = hashlib.sha256(repr((page.size, settings, weights, adapters, autocast, model.training)).encode())
    digest.update(page.tobytes())
    return digest.hexdigest()
