"""
Decoding several texts after one shared prefix, such as the questions about a page, in a single row of a batch.

Each text is masked from the others and positioned as if it alone followed the prefix, so all of them read the same
cache. A batch has one row for each prefix.
"""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, DynamicLayer

from ..transformers_internals import attention_implementation

# How many spare tokens a cache allocates: enough for a question and its answer.
ROOM = 96
# The owners of prefix and padding tokens. The owner of any other token is the number of its text.
_PREFIX, _PADDING = -1, -2


class PreallocatedLayer(DynamicLayer):
    """A cache layer that allocates spare room, so that a step copies only its new tokens and not the whole cache."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._states: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """
        Append `keys` and `values`, (batch, heads, new tokens, width), growing the storage if it is full.

        Returns:
            Views of all the keys and all the values, (batch, heads, all tokens, width).
        """
        start = self.get_seq_length()
        end = start + keys.shape[2]
        if not self._states or end > self._states[0].shape[2]:
            # A cache that has filled up once is serving many questions and would soon do so again, so grow by half.
            size = end + ROOM + start // 2
            larger = [each.new_empty(*each.shape[:2], size, each.shape[3]) for each in (keys, values)]
            for new, old in zip(larger, self._states, strict=False):
                new[:, :, :start] = old[:, :, :start]
            self._states, self.device, self.is_initialized = larger, keys.device, True
        self._states[0][:, :, start:end], self._states[1][:, :, start:end] = keys, values
        self.keys, self.values = (each[:, :, :end] for each in self._states)
        return self.keys, self.values


class PreallocatedCache(DynamicCache):
    """A cache of `PreallocatedLayer`s. Even sliding-window layers keep all their keys, and rely on the mask."""

    def __init__(self) -> None:
        super().__init__()
        self.layer_class_to_replicate = PreallocatedLayer

    @contextlib.contextmanager
    def borrowed(self) -> Iterator["PreallocatedCache"]:
        """Yield this cache, and afterwards remove what was added, even if a call failed halfway through the layers."""
        length = self.get_seq_length()
        try:
            yield self
        finally:
            for layer in self.layers:
                layer.crop(length - layer.get_seq_length())

    def part(self, row: int, tokens: Tensor) -> "PreallocatedCache":
        """Return a new cache with a copy of one `row` at the indices `tokens`, (tokens,)."""
        part = PreallocatedCache()
        for index, layer in enumerate(self.layers):
            part.update(layer.keys[row][None, :, tokens], layer.values[row][None, :, tokens], index)
        return part


class Prefix(NamedTuple):
    """
    A prefilled start of a prompt, which several texts can continue.

    Args:
        cache: The prefix's cache, of one row. `SharedRows` needs a `PreallocatedCache`.
        position: The rotary position of the next token.
        ids: The prefix's token ids, if it has any.
    """

    cache: Any
    position: int
    ids: Sequence[int] = ()

    def cache_copy(self, rows: int = 1) -> Cache:
        """Return a stock cache that repeats the prefix in `rows` rows, which `generate` may extend and reorder."""
        if isinstance(self.cache, PreallocatedCache):
            cache = DynamicCache((layer.keys, layer.values) for layer in self.cache.layers)
        else:
            cache = copy.deepcopy(self.cache)
        cache.reorder_cache(torch.zeros(rows, dtype=torch.long))
        return cache


class Text(NamedTuple):
    """
    The next tokens of one of the texts that follow a prefix.

    Args:
        row: The index of the prefix.
        number: The number of the text within its row, 0 or more.
        ids: The token ids to append to that text.
    """

    row: int
    number: int
    ids: Sequence[int]


class SharedRows:
    """
    Feeds several texts to a decoder after their shared prefixes.

    Use it in a `with` block, which restores the prefixes' caches at its end. A single prefix is extended in place.
    Several are copied once, into the rows of one cache.

    Args:
        decoder: The language model without its head.
        prefixes: The prefix of each row.
    """

    def __init__(self, decoder: Any, prefixes: Sequence[Prefix]) -> None:
        self._decoder, self._prefixes = decoder, prefixes
        self._lengths = [prefix.cache.get_seq_length() for prefix in prefixes]
        self._borrowing = contextlib.ExitStack()
        self._cache: Cache = self._borrowing.enter_context(_side_by_side([each.cache for each in prefixes]).borrowed())
        self._device = self._cache.layers[0].keys.device
        # For each key, (rows, keys): its index within its own prompt (`_places`), and the text that it belongs to
        # (`_owners`).
        self._places = torch.arange(max(self._lengths), device=self._device).expand(len(prefixes), -1)
        is_real = self._places < torch.tensor(self._lengths, device=self._device)[:, None]
        self._owners = torch.where(is_real, _PREFIX, _PADDING)
        self._written: dict[tuple[int, int], int] = {}

    def __enter__(self) -> "SharedRows":
        return self

    def __exit__(self, *_: object) -> None:
        self._borrowing.close()

    def feed(self, texts: Sequence[Text]) -> Tensor:
        """Append the tokens of `texts`, and return the decoder's hidden states for them in order, (tokens, width)."""
        rows: list[list[tuple[int, int, int, int]]] = [[] for _ in self._owners]
        spots = []
        for row, number, ids in texts:
            length, written = self._lengths[row], self._written.get((row, number), 0)
            self._written[row, number] = written + len(ids)
            for at, token in enumerate(ids, start=written):
                spots.append((row, len(rows[row])))
                rows[row].append((token, number, length + at, self._prefixes[row].position + at))
        width = max(map(len, rows))
        table = torch.tensor([row + [(0, _PADDING, 0, 0)] * (width - len(row)) for row in rows], device=self._device)
        tokens, owners, places, positions = (each.contiguous() for each in table.unbind(-1))
        self._owners, self._places = torch.cat([self._owners, owners], 1), torch.cat([self._places, places], 1)
        hidden = self._decoder(
            input_ids=tokens,
            attention_mask=self._mask(owners, places),
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
        ).last_hidden_state
        return hidden[torch.tensor(spots, device=hidden.device).unbind(-1)]

    def retract(self, row: int, number: int, count: int) -> None:
        """Take back the last `count` tokens of a text. They stay in the cache, as padding."""
        self._written[row, number] -= count
        is_later = self._places[row] >= self._lengths[row] + self._written[row, number]
        self._owners[row].masked_fill_(is_later & (self._owners[row] == number), _PADDING)

    def _mask(self, owners: Tensor, places: Tensor) -> Tensor | dict[str, Tensor]:
        """
        Build the mask, (rows, 1, queries, keys), for new tokens with these `owners` and `places`, (rows, queries).

        A decoder that mixes full and sliding-window layers gets a dict with a mask for each type.
        """
        keys, config = self._owners[:, None], self._decoder.config
        distances = places[..., None] - self._places[:, None]
        # Padding sees at least itself, so that no softmax is over nothing.
        seen = ((keys == _PREFIX) | (keys == owners[..., None])) & (distances >= 0)
        window = getattr(config, "sliding_window", None)
        if not window:
            return self._as_mask(seen)
        near = self._as_mask(seen & (distances < window))
        if getattr(config, "layer_types", None):
            return {"full_attention": self._as_mask(seen), "sliding_attention": near}
        return near

    def _as_mask(self, seen: Tensor) -> Tensor:
        """Turn `seen`, bool (rows, queries, keys), into an additive mask, (rows, 1, queries, keys)."""
        dtype = self._cache.layers[0].keys.dtype
        return torch.where(seen, 0, torch.finfo(dtype).min).to(dtype)[:, None]


def shares_rows(decoder: Any) -> bool:
    """
    Return whether several texts can share a row of `decoder`, which needs a mask to keep them apart.

    Flash and flex attention take no such mask, and linear attention mixes all of a row into one state.
    """
    layer_types = set(getattr(decoder.config, "layer_types", None) or ())
    is_maskable = attention_implementation(decoder).endswith(("sdpa", "eager"))
    return is_maskable and layer_types <= {"full_attention", "sliding_attention"}


def _side_by_side(caches: Sequence[PreallocatedCache]) -> PreallocatedCache:
    """Stack `caches` as the rows of one cache, padded on the right. A single cache is returned itself."""
    if len(caches) == 1:
        return caches[0]
    batch = PreallocatedCache()
    longest = max(cache.get_seq_length() for cache in caches)
    for index, layers in enumerate(zip(*(cache.layers for cache in caches), strict=True)):
        sides = layers[0].keys, layers[0].values
        zeros = (each.new_zeros(()).expand(len(caches), each.shape[1], longest, each.shape[3]) for each in sides)
        keys, values = batch.update(*zeros, index)
        for row, layer in enumerate(layers):
            length = layer.get_seq_length()
            keys[row, :, :length], values[row, :, :length] = layer.keys[0], layer.values[0]
    return batch
