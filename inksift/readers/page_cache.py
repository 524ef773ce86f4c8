"""What is kept of a page from one question to the next, and from call to call."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from transformers import Cache

from ..modeling.question_probe import QuestionProbe
from ..modeling.shared_rows import FixedSizes, PreallocatedCache, Prefix
from ..modeling.weight_copies import version_of
from .lru_cache import LruCache
from .reader import Cost

_SHEET_SIZES = 64


@dataclass(frozen=True)
class PrefilledPage:
    """
    The kept `ids` up to the end of the page, (1, length), their `cache`, and the `token_map`, (rows, columns), which
    has the place among the ids of each patch's token, or -1.
    """

    ids: Tensor
    cache: PreallocatedCache
    cost: Cost
    token_map: Tensor
    # The rotary position of the next token, where that is not the count of the ids.
    position: int | None = None

    @property
    def prefix(self) -> Prefix:
        return Prefix(self.cache, self.ids.shape[1] if self.position is None else self.position, self.ids[0].tolist())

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


class PageCache:
    def __init__(self, capacity: int) -> None:
        if not isinstance(capacity, int) or capacity < 0:
            raise ValueError(f"cached_pages must be a whole number, 0 or more, got {capacity!r}")
        # `answering` keeps its prepared pages and its documents' indexes here too.
        self.prepared: LruCache[Any] = LruCache(capacity, lambda page: page.nbytes)
        self.indexes: LruCache[Any] = LruCache(capacity, lambda index: index.size)
        self.pages: LruCache[PrefilledPage | ProbedPage] = LruCache(capacity, lambda page: page.size)
        # What the processor gives for any sheet of a size serves every document, so it is kept even when no page is.
        self.by_processor: LruCache[Tensor] = LruCache(_SHEET_SIZES)
        self.fixed_sizes = FixedSizes()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self.pages.capacity,)


def model_state(model: Any) -> object:
    """Changes when `model` is trained, moved or adapted."""
    weights, adapters, waiting = list[object](), list[object](), [model]
    while waiting:
        waiting += (layer := waiting.pop()).children()
        weights += map(version_of, layer.parameters(recurse=False))
        if "merged_adapters" in vars(layer):
            scaling = getattr(layer, "scaling", None)
            adapters.append((layer.active_adapters, layer.disable_adapters, layer.merged_adapters, scaling))
    return weights, adapters, model.training


def cache_bytes(cache: Cache) -> int:
    return sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers if layer.keys is not None)
