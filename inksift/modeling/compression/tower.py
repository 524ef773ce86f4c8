"""A vision transformer run on some of its patches, with a blank crop standing in for the rest."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .attention import attend, received_attention
from .compressor import LayerStatistics
from .grid import PatchGrid

# Without a CLS token, every 7th query stands in for it. A stride that divided the grid's width would see few columns.
QUERY_STRIDE = 7


class VisionTower(ABC):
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
        """The tower's output, from that of its last layer."""

    @property
    def probes(self) -> slice:
        """The tokens whose attention measures how much a patch matters."""
        return slice(0, 1) if self.prefix_tokens else slice(None, None, QUERY_STRIDE)


@dataclass(frozen=True)
class BlankCrop:
    """A crop of bare paper: its `features`, and each layer's probes, keys and values, all (1, tokens, width)."""

    features: Tensor
    layers: list[tuple[Tensor, Tensor, Tensor]]


def encode_blank(tower: VisionTower, hidden: Tensor) -> BlankCrop:
    """Runs one embedded crop, (tokens, width), and records what other crops will borrow from it."""
    layers = []
    for layer in tower.layers:
        queries, keys, values = (states[None] for states in tower.before_attention(layer, hidden))
        layers.append((queries[:, tower.probes].clone(), keys, values))
        hidden = tower.after_attention(layer, hidden, attend(queries, keys, values, tower.heads)[0])
    return BlankCrop(tower.final_norm(hidden)[None], layers)


def encode_crops(
    tower: VisionTower,
    pixels: Tensor,
    ink: Tensor,
    blank: BlankCrop | None,
    observed_layers: Collection[int] = (),
) -> tuple[Tensor, dict[int, LayerStatistics]]:
    """
    Computes the patches marked in `ink`, bool (crops, patches), of `pixels`, (crops, channels, height, width).

    They attend to one another and to `blank` at the other positions, which also get its features. It may be `None`
    if every patch is ink. Returns (crops, patches, width), and the statistics of `observed_layers`, counted from 1.
    """
    patches = slice(tower.prefix_tokens, None)
    active = torch.cat([ink.any(-1, keepdim=True).expand(-1, tower.prefix_tokens), ink], dim=1)
    longest = int(active.sum(-1).max())
    if blank is not None and longest == 0 and not observed_layers:
        return blank.features[:, patches].expand(len(pixels), -1, -1), {}

    # Tokens of all crops are packed end to end; only attention sees them crop by crop.
    crop, position = active.nonzero(as_tuple=True)
    slot = active.cumsum(-1)[crop, position] - 1

    def on_grid(packed: Tensor, background: Tensor | None) -> Tensor:
        if background is None:
            return packed.unflatten(0, active.shape)
        return background.expand(*active.shape, -1).index_put((crop, position), packed)

    hidden = tower.embed(pixels)[crop, position]
    statistics = {}
    for number, layer in enumerate(tower.layers, start=1):
        blank_probes, blank_keys, blank_values = blank.layers[number - 1] if blank else (None, None, None)
        queries, keys, values = tower.before_attention(layer, hidden)
        keys, values = on_grid(keys, blank_keys), on_grid(values, blank_values)
        if number in observed_layers:
            probes = on_grid(queries, queries.new_zeros(()).expand(keys.shape))[:, tower.probes]
            if blank_probes is not None:
                probes = probes.where(active[:, tower.probes, None], blank_probes)
            attention = received_attention(probes, keys, tower.heads)
            statistics[number] = LayerStatistics(keys[:, patches], attention[:, patches])
        padded = queries.new_zeros(len(pixels), longest, queries.shape[-1]).index_put_((crop, slot), queries)
        hidden = tower.after_attention(layer, hidden, attend(padded, keys, values, tower.heads)[crop, slot])
    return on_grid(tower.final_norm(hidden), blank.features if blank else None)[:, patches], statistics
