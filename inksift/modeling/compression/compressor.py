"""The Token-level Correlation-guided Compressor: Algorithm 2 of TokenCorr."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig
from .density import information_density
from .grid import PatchGrid
from .merging import merge_nearest
from .selection import Evidence, gumbel_noise, select


class LayerStatistics(NamedTuple):
    """A tower layer's `keys`, (crops, patches, width), and the `attention` each patch receives, (crops, patches)."""

    keys: Tensor
    attention: Tensor

    def of_crops(self, crops: slice | list[int]) -> "LayerStatistics":
        return LayerStatistics(self.keys[crops], self.attention[crops])


def compress_crops(
    features: Tensor,
    low: LayerStatistics,
    deep: LayerStatistics,
    grid: PatchGrid,
    config: CompressionConfig,
    crop_numbers: list[int],
    training: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """
    Selects and merges the patches in `features`, (crops, patches, width), under a config resolved by the host.

    Returns features of the same shape, so that the host's connector runs unchanged, the cells to keep,
    bool (crops, cells), and the patch that stands at each place, (crops, patches). When single patches are selected,
    they fill the leading cells in raster order.
    """
    _, keep = choose_units(low, deep, grid, config, crop_numbers, training)
    features = merge_nearest(features, deep.keys, deep.attention, config.merge_neighbors, config.normalize_merge)
    if config.unit == "cell":
        return features, keep, torch.arange(features.shape[1], device=keep.device).expand(len(keep), -1)
    cells = grid.cell_index(features.device)
    origins = keep.argsort(dim=-1, descending=True, stable=True)[:, cells.flatten().argsort()]
    filled = torch.arange(len(cells), device=keep.device) < keep.sum(-1, keepdim=True) // grid.cell_size
    return features.take_along_dim(origins[..., None], dim=1), filled, origins


def choose_units(
    low: LayerStatistics,
    deep: LayerStatistics,
    grid: PatchGrid,
    config: CompressionConfig,
    crop_numbers: list[int],
    training: bool = False,
) -> tuple[Evidence, Tensor]:
    """What the method chose by, and the patches or cells that it keeps, bool (crops, units)."""
    assert config.similarity_threshold is not None and config.similarity_limit is not None
    by_cell = config.unit == "cell"
    low_attention, deep_attention = (
        grid.by_cell(layer.attention).sum(-1) if by_cell else layer.attention for layer in (low, deep)
    )
    noise = gumbel_noise(crop_numbers, low_attention.shape[-1], None if training else config.seed)
    evidence = Evidence(
        shape=grid.cell_grid if by_cell else grid.shape,
        low_attention=low_attention,
        deep_attention=deep_attention,
        density=information_density(low.keys, config.similarity_threshold, config.similarity_limit),
        gumbel_noise=noise.to(low_attention.device),
    )
    return evidence, select(evidence, config, multiple=1 if by_cell else grid.cell_size)
