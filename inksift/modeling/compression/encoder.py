"""A vision transformer run on some of its patches, each of which may stand in for others."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..attention import attend, received_attention
from .grid import PatchGrid

# Without a CLS token, every 7th query stands in for it. A stride that divided the grid's width would see few columns.
QUERY_STRIDE = 7


class LayerStatistics(NamedTuple):
    """A layer's `keys`, (crops, patches, width), and the `attention` each patch receives, (crops, patches)."""

    keys: Tensor
    attention: Tensor

    def of_crops(self, crops: slice | list[int]) -> "LayerStatistics":
        return LayerStatistics(self.keys[crops], self.attention[crops])


class VisionEncoder(ABC):
    """
    A host's ViT, taken apart where compression needs to reach in. It owns no weights.

    A crop's tokens are `prefix_tokens` others, CLS first, and then its patches in raster order. Except for `embed`,
    the methods work token by token, on (tokens, width).
    """

    layers: Sequence[Any]
    heads: int
    patch_size: int
    grid: PatchGrid
    image_mean: Sequence[float]
    image_std: Sequence[float]
    prefix_tokens: int = 0

    @abstractmethod
    def embed(self, pixels: Tensor) -> Tensor:
        """(crops, channels, height, width) to the first layer's input, (crops, tokens, width)."""

    @abstractmethod
    def before_attention(self, layer: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The layer's queries, keys and values, with heads concatenated."""

    @abstractmethod
    def after_attention(self, layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
        """The layer's output, from its input and the attended values."""

    @abstractmethod
    def final_norm(self, hidden: Tensor) -> Tensor:
        """The encoder's output, from that of its last layer."""

    def in_int8(self) -> "VisionEncoder":
        """The same encoder with 8-bit products, if it has them and they are faster here."""
        return self

    @property
    def probes(self) -> slice:
        """The tokens whose attention measures how much a patch matters."""
        return slice(0, 1) if self.prefix_tokens else slice(None, None, QUERY_STRIDE)


def encode_crops(
    encoder: VisionEncoder, pixels: Tensor, stand_ins: Tensor, observed_layers: Collection[int] = ()
) -> tuple[Tensor, dict[int, LayerStatistics]]:
    """
    Runs the encoder on `pixels`, (crops, channels, height, width), as if each patch were a copy of its stand-in.

    `stand_ins`, (crops, patches), indexes the patches that are computed, which stand for themselves too. Returns
    (crops, patches, width), and the statistics of `observed_layers`, counted from 1.
    """
    prefix = torch.arange(encoder.prefix_tokens, device=pixels.device).expand(len(pixels), -1)
    stand_ins = torch.cat([prefix, stand_ins + encoder.prefix_tokens], dim=1)
    copies = torch.zeros_like(stand_ins).scatter_add(1, stand_ins, torch.ones_like(stand_ins))
    computed = copies > 0

    # The computed tokens of all crops are packed end to end; only attention sees them crop by crop.
    crop, position = computed.nonzero(as_tuple=True)
    slot = computed.cumsum(-1)[crop, position] - 1
    packed_index = (computed.flatten().cumsum(0) - 1).view_as(computed).gather(1, stand_ins)
    longest = int(slot.max()) + 1

    is_even = len(crop) == len(pixels) * longest

    def by_crop(packed: Tensor) -> Tensor:
        if is_even:
            return packed.unflatten(0, (len(pixels), longest))
        return packed.new_zeros(len(pixels), longest, *packed.shape[1:]).index_put_((crop, slot), packed)

    hidden = encoder.embed(pixels)[crop, position]
    # Adding log(n) to a key's score equals attending to n copies of it. Padding has none, and so is masked.
    key_bias = None if computed.all() else by_crop(copies[crop, position]).float().log()[:, None, None]
    patches = slice(encoder.prefix_tokens, None)
    statistics = {}
    for number, layer in enumerate(encoder.layers, start=1):
        queries, keys, values = encoder.before_attention(layer, hidden)
        if number in observed_layers:
            all_keys = keys[packed_index]
            attention = received_attention(queries[packed_index[:, encoder.probes]], all_keys, encoder.heads)
            statistics[number] = LayerStatistics(all_keys[:, patches], attention[:, patches])
        attended = attend(by_crop(queries), by_crop(keys), by_crop(values), encoder.heads, key_bias)
        hidden = encoder.after_attention(layer, hidden, attended.flatten(0, 1) if is_even else attended[crop, slot])
    return encoder.final_norm(hidden)[packed_index[:, patches]], statistics
