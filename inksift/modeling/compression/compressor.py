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


def compress_crops(
    features: Tensor,
    low: LayerStatistics,
    deep: LayerStatistics,
    grid: PatchGrid,
    config: CompressionConfig,
    crop_numbers: list[int],
    training: bool = False,
) -> tuple[Tensor, Tensor]:
    """
    Selects and merges the patches in `features`, (crops, patches, width), under a config resolved by the host.

    Returns features of the same shape, so that the host's connector runs unchanged, and the cells to keep,
    bool (crops, cells). When single patches are selected, they fill the leading cells in raster order.
    """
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
        gumbel_noise=noise.to(features.device),
    )
    keep = select(evidence, config, multiple=1 if by_cell else grid.cell_size)
    features = merge_nearest(features, deep.keys, deep.attention, config.merge_neighbors, config.normalize_merge)
    return (features, keep) if by_cell else _pack_into_cells(features, keep, grid)


def _pack_into_cells(features: Tensor, keep: Tensor, grid: PatchGrid) -> tuple[Tensor, Tensor]:
    """(crops, patches, width) and bool (crops, patches) to (crops, patches, width) and bool (crops, cells)."""
    cells = grid.cell_index(features.device)
    kept_first = keep.argsort(dim=-1, descending=True, stable=True)
    source = kept_first[:, cells.flatten().argsort()]
    filled = torch.arange(len(cells), device=keep.device) < keep.sum(-1, keepdim=True) // grid.cell_size
    return features.take_along_dim(source[..., None], dim=1), filled
