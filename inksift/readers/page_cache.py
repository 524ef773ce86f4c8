"""What is kept of a page from one question to the next, and from call to call."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from PIL import Image
from torch import Tensor
from transformers import Cache

from ..modeling.question_probe import QuestionProbe
from ..sifting.sheet import Sheet
from .reader import Cost

MAX_BYTES_PER_PAGE = 200_000_000
_BLANK_FITS = 64

Kept = TypeVar("Kept")


@dataclass(frozen=True)
class PrefilledPage:
    """
    The kept `ids` up to the end of the page, (1, length), their `cache`, and the `token_map`, (rows, columns), which
    has the place among the ids of each patch's token, or -1.
    """

    ids: Tensor
    cache: Cache
    cost: Cost
    token_map: Tensor

    @property
    def size(self) -> int:
        return cache_bytes(self.cache)


@dataclass(frozen=True)
class ProbedPage:
    """A page under the `question` method, before any question has chosen its cells. `probe` has read all `ids`."""

    ids: Tensor
    probe: QuestionProbe
    cost: Cost
    token_map: Tensor

    @property
    def size(self) -> int:
        return self.probe.prompt.embeds.nbytes + cache_bytes(self.probe.cache)

    def prefill(self, ending: Tensor) -> PrefilledPage:
        """The cells that the question in `ending`, (1, length), keeps."""
        keep, prompt = self.probe.choose(ending), self.probe.prompt
        places = (keep.cumsum(-1) - 1).where(keep, -1)[prompt.keep]
        cost = replace(self.cost, tokens_kept=int(keep[prompt.is_image].sum()))
        token_map = places[self.token_map].where(self.token_map >= 0, -1)
        return PrefilledPage(self.ids[keep][None], self.probe.prefill(keep), cost, token_map)


class Recent(Generic[Kept]):
    """What was made of the last `capacity` pictures or documents. Of large things it keeps fewer, but at least one."""

    def __init__(self, capacity: int, size: Callable[[Kept], int]) -> None:
        self.capacity, self._size, self._lock = capacity, size, threading.Lock()
        self._kept: dict[str, Kept] = {}

    def get(self, picture: Image.Image | None, settings: object, make: Callable[[], Kept]) -> Kept:
        """What `make` gave for the same pixels and the same `repr` of `settings`, or else what it gives now."""
        if not self.capacity:
            return make()
        pixels = b"" if picture is None else repr(picture.size).encode() + picture.tobytes()
        key = hashlib.sha256(repr(settings).encode() + pixels).hexdigest()
        with self._lock:
            if key in self._kept:
                return self._kept.setdefault(key, self._kept.pop(key))
            # Room is made first, so that the new page does not come on top of a full cache.
            self._make_room()
        made = make()
        with self._lock:
            self._make_room()
            return self._kept.setdefault(key, made)

    def _make_room(self) -> None:
        largest = max(map(self._size, self._kept.values()), default=1) or 1
        room = min(self.capacity, self.capacity * MAX_BYTES_PER_PAGE // largest) - 1
        self._kept = dict(list(self._kept.items())[-room:]) if room > 0 else {}


class PageCache:
    def __init__(self, capacity: int) -> None:
        if not isinstance(capacity, int) or capacity < 0:
            raise ValueError(f"cached_pages must be a whole number, 0 or more, got {capacity!r}")
        self.sheets: Recent[Sheet] = Recent(capacity, lambda sheet: 3 * sheet.image.width * sheet.image.height)
        self.pages: Recent[PrefilledPage | ProbedPage] = Recent(capacity, lambda page: page.size)
        # A blank page serves every document, so it is kept even when no page is, with questions' fit to it.
        self.blanks: Recent[PrefilledPage] = Recent(1, lambda page: page.size)
        self.blank_fits: Recent[list[list[float]]] = Recent(_BLANK_FITS, len)
        self.indexes: Recent[Any] = Recent(capacity, lambda index: index.size)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self.pages.capacity,)


def model_state(model: Any) -> object:
    """Changes when `model` is trained, moved or adapted."""
    weights = [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in model.parameters()]
    adapters = [
        (layer.active_adapters, layer.disable_adapters, layer.merged_adapters, getattr(layer, "scaling", None))
        for layer in model.modules()
        if hasattr(layer, "merged_adapters")
    ]
    autocast = torch.is_autocast_enabled(model.device.type) and torch.get_autocast_dtype(model.device.type)
    return weights, adapters, autocast, model.training


def cache_bytes(cache: Cache) -> int:
    return sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers if layer.keys is not None)
