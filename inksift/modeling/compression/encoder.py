"""Running a vision transformer on a subset of its patches, each of which may stand in for skipped ones."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..attention import attend, received_attention
from .grid import PatchGrid

# An encoder without a CLS token averages the attention of every 7th query instead. A stride that divided the grid's
# width would sample only a few columns.
QUERY_STRIDE = 7

# Turns queries, keys and values into attended values. All are (tokens, width), with the heads concatenated.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


class LayerStatistics(NamedTuple):
    """
    What compression records of one layer of the vision encoder.

    Args:
        keys: The attention keys, (crops, patches, width).
        attention: The attention that each patch receives, (crops, patches).
    """

    keys: Tensor
    attention: Tensor

    def of_crops(self, crops: slice | list[int]) -> "LayerStatistics":
        """Return the statistics of the given `crops` only."""
        return LayerStatistics(self.keys[crops], self.attention[crops])


class VisionEncoder(ABC):
    """
    An interface to a host's vision transformer, split into the steps that compression runs separately.

    It owns no weights. A crop's tokens are `prefix_tokens` special tokens, CLS first, and then its patches in raster
    order. Except for `embed`, the steps treat each token independently, and take and return (tokens, width).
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
        """Turn pixels, (crops, channels, height, width), into the first layer's input, (crops, tokens, width)."""

    @abstractmethod
    def run_layer(self, layer: Any, hidden: Tensor, attend: Attend) -> Tensor:
        """Return the output of `layer` for its input `hidden`, with `attend` in place of its own attention."""

    @abstractmethod
    def final_norm(self, hidden: Tensor) -> Tensor:
        """Turn the last layer's output into the encoder's output."""

    def in_int8(self) -> "VisionEncoder":
        """Return a variant of this encoder with 8-bit products if it has one that is faster here, or else `self`."""
        return self

    @property
    def probes(self) -> slice:
        """The tokens whose attention measures a patch's importance: CLS, or without it a strided sample of patches."""
        return slice(0, 1) if self.prefix_tokens else slice(None, None, QUERY_STRIDE)


def encode_crops(
    encoder: VisionEncoder, pixels: Tensor, stand_ins: Tensor, observed_layers: Collection[int] = ()
) -> tuple[Tensor, dict[int, LayerStatistics]]:
    """
    Run the vision encoder on some of each crop's patches, treating every other patch as a copy of its stand-in.

    Args:
        encoder: The vision encoder.
        pixels: The crops, (crops, channels, height, width).
        stand_ins: For each patch, the index of the patch that is computed in its place, (crops, patches). A computed
            patch must have its own index.
        observed_layers: The layers to record statistics of, counted from 1.

    Returns:
        The features of all patches, (crops, patches, width), and the statistics of each observed layer by its number.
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
    # Adding log(n) to a key's score equals attending to n copies of it. Padding has n = 0, which masks it.
    key_bias = None if computed.all() else by_crop(copies[crop, position]).float().log()[:, None, None]
    patches = slice(encoder.prefix_tokens, None)
    statistics: dict[int, LayerStatistics] = {}

    def attend_by_crop(number: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if number in observed_layers:
            all_keys = keys[packed_index]
            attention = received_attention(queries[packed_index[:, encoder.probes]], all_keys, encoder.heads)
            # Activation checkpointing runs the layer again in the backward pass.
            statistics.setdefault(number, LayerStatistics(all_keys[:, patches], attention[:, patches]))
        attended = attend(by_crop(queries), by_crop(keys), by_crop(values), encoder.heads, key_bias)
        return attended.flatten(0, 1) if is_even else attended[crop, slot]

    for number, layer in enumerate(encoder.layers, start=1):
        hidden = encoder.run_layer(layer, hidden, functools.partial(attend_by_crop, number))
    return encoder.final_norm(hidden)[packed_index[:, patches]], statistics
