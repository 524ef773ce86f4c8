"""Prefilled pages, kept from call to call."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from transformers import Cache

DEFAULT_CAPACITY = 5
MAX_BYTES_PER_PAGE = 200_000_000


class PrefilledPage(NamedTuple):
    """
    The kept `ids` up to the end of the page, (1, length), their `cache`, the `counts` of what was kept, and the
    `token_map`, (rows, columns), with the place among the ids of each patch's token, or -1.
    """

    ids: Tensor
    cache: Cache
    counts: dict[str, int]
    token_map: Tensor

    @property
    def size(self) -> int:
        return sum(layer.keys.nbytes + layer.values.nbytes for layer in self.cache.layers)


class PageCache:
    """The last `capacity` pages. Of a large model's it keeps fewer, but at least one."""

    def __init__(self, capacity: int) -> None:
        if not isinstance(capacity, int) or capacity < 0:
            raise ValueError(f"cached_pages must be a whole number, 0 or more, got {capacity!r}")
        self.capacity = capacity
        self._pages: dict[str, PrefilledPage] = {}

    def get(self, key: str, prefill: Callable[[], PrefilledPage]) -> PrefilledPage:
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
