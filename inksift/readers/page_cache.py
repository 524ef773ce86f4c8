"""The per-page state that is reused from one question to the next, and from call to call."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import Cache

from ..modeling.compression.outputs import EncodedImages
from ..modeling.question_probe import QuestionProbe
from ..modeling.shared_rows import Prefix
from ..modeling.weight_copies import version_of
from .lru_cache import LruCache
from .reader import Cost

_SHEET_SIZES = 64


@dataclass(frozen=True)
class PrefilledPage:
    """
    A page whose prompt the decoder has read up to the end of the image.

    Args:
        ids: The token ids that compression kept, (1, length).
        cache: The key-value cache of those ids.
        cost: The patches and image tokens that the page took.
        position: The rotary position of the next token.
    """

    ids: Tensor
    cache: Cache
    cost: Cost
    position: int

    @property
    def prefix(self) -> Prefix:
        """The page as a `Prefix`, from which questions continue."""
        return Prefix(self.cache, self.position, self.ids[0].tolist())

    @property
    def size(self) -> int:
        """The memory that the key-value cache holds, in bytes."""
        return cache_bytes(self.cache)


@dataclass(frozen=True)
class ProbedPage:
    """
    A page under the `question` compression method, before a question has chosen which image tokens to keep.

    Args:
        ids: The prompt's token ids up to the end of the page, (1, length).
        images: The encoded page.
        probe: The probe that has read all of `ids`, and chooses the tokens for each question.
        cost: The patches and image tokens before that choice.
    """

    ids: Tensor
    images: EncodedImages
    probe: QuestionProbe
    cost: Cost

    @property
    def size(self) -> int:
        """The memory that the page's features, its embeddings and the probe's cache hold, in bytes."""
        tensors = self.images.last_hidden_state, *self.images.pooler_output, self.probe.prompt.embeds
        return sum(each.nbytes for each in tensors) + cache_bytes(self.probe.cache)


class PageCache:
    """
    The caches that a pipeline keeps between calls. It is pickled without their contents.

    Args:
        capacity: The most prepared pages, prefilled pages and document indexes to keep, of each. 0 keeps none.
    """

    def __init__(self, capacity: int) -> None:
        if not isinstance(capacity, int) or capacity < 0:
            raise ValueError(f"cached_pages must be a whole number, 0 or more, got {capacity!r}")
        # `answering` keeps its prepared pages and its documents' indexes here too.
        self.prepared: LruCache[Any] = LruCache(capacity, lambda page: page.nbytes)
        self.indexes: LruCache[Any] = LruCache(capacity, lambda index: index.size)
        self.pages: LruCache[PrefilledPage | ProbedPage] = LruCache(capacity, lambda page: page.size)
        # These processor outputs depend at most on a sheet's size, so they serve every document and ignore `capacity`.
        self.by_processor: LruCache[Tensor] = LruCache(_SHEET_SIZES)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self.pages.capacity,)


def model_state(model: Any) -> object:
    """Return a value that changes when `model` is trained or moved, or when its adapters change."""
    weights = list[object]()
    adapters = list[object]()
    waiting = [model]
    while waiting:
        layer = waiting.pop()
        waiting += layer.children()
        weights += map(version_of, layer.parameters(recurse=False))
        if "merged_adapters" in vars(layer):
            scaling = getattr(layer, "scaling", None)
            adapters.append((layer.active_adapters, layer.disable_adapters, layer.merged_adapters, scaling))
    return weights, adapters, model.training


def cache_bytes(cache: Cache) -> int:
    """Return the size of the keys and values in `cache`, and of any states of linear attention, in bytes."""
    tensors: list[Tensor | None] = []
    for layer in cache.layers:
        tensors += (getattr(layer, name, None) for name in ("keys", "values"))
        for name in ("conv_states", "recurrent_states"):
            tensors += getattr(layer, name, {}).values()
    return sum(each.nbytes for each in tensors if each is not None)
