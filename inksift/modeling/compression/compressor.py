"""The Token-level Correlation-guided Compressor: Algorithms 1 and 2 of TokenCorr."""

import torch
from torch import Tensor, nn

from ...configuration.compression import CompressionConfig
from .encoder import LayerStatistics
from .grid import PatchGrid
from .selection import Evidence, gumbel_noise, select


def gather_evidence(
    low: LayerStatistics,
    deep: LayerStatistics,
    grid: PatchGrid,
    config: CompressionConfig,
    crop_numbers: list[int],
    training: bool = False,
) -> Evidence:
    """What a method may choose by, from two layers of the vision encoder, under a config resolved by the host."""
    assert config.similarity_threshold is not None and config.similarity_limit is not None
    by_cell = config.unit == "cell"
    low_attention, deep_attention = (
        grid.by_cell(layer.attention).sum(-1) if by_cell else layer.attention for layer in (low, deep)
    )
    noise = gumbel_noise(crop_numbers, low_attention.shape[-1], None if training else config.seed)
    return Evidence(
        shape=grid.cell_grid if by_cell else grid.shape,
        low_attention=low_attention,
        deep_attention=deep_attention,
        redundant=redundant_patches(low.keys, config.similarity_threshold, config.similarity_limit),
        gumbel_noise=noise.to(low_attention.device),
    )


def compress_crops(
    features: Tensor, deep: LayerStatistics, evidence: Evidence, grid: PatchGrid, config: CompressionConfig
) -> tuple[Tensor, Tensor, Tensor]:
    """
    Selects and merges the patches in `features`, (crops, patches, width).

    Returns features of the same shape, so that the host's connector runs unchanged, the cells to keep,
    bool (crops, cells), and the patch that stands at each place, (crops, patches). When single patches are selected,
    they fill the leading cells in raster order.
    """
    keep = select(evidence, config, multiple=1 if config.unit == "cell" else grid.cell_size)
    features = _merge_nearest(features, deep.keys, deep.attention, config.merge_neighbors, config.normalize_merge)
    if config.unit == "cell":
        return features, keep, torch.arange(features.shape[1], device=keep.device).expand(len(keep), -1)
    cells = grid.cell_index(features.device)
    origins = keep.argsort(dim=-1, descending=True, stable=True)[:, cells.flatten().argsort()]
    filled = torch.arange(len(cells), device=keep.device) < keep.sum(-1, keepdim=True) // grid.cell_size
    return features.take_along_dim(origins[..., None], dim=1), filled, origins


def _merge_nearest(features: Tensor, keys: Tensor, attention: Tensor, neighbors: int, normalize: bool) -> Tensor:
    """
    Adds to each patch its nearest other patches by key similarity, weighted by the attention that they receive.

    With `normalize`, the result is instead the attention-weighted mean of the patch and those neighbours.
    `features` and the result are (crops, patches, width), `keys` (crops, patches, any), `attention` (crops, patches).
    """
    patches = features.shape[1]
    neighbors = min(neighbors, patches - 1)
    if neighbors == 0:
        return features
    itself = torch.eye(patches, dtype=torch.bool, device=features.device)
    similarity = _key_similarity(keys).masked_fill(itself, -torch.inf)
    nearest = similarity.topk(neighbors, dim=-1).indices
    is_neighbor = torch.zeros_like(similarity, dtype=torch.bool).scatter(-1, nearest, True)
    if normalize:
        weights = (is_neighbor | itself) * attention[:, None].clamp(min=torch.finfo(attention.dtype).tiny)
        weights = weights / weights.sum(-1, keepdim=True)
    else:
        weights = is_neighbor * attention[:, None] + itself
    return (weights @ features.float()).to(features.dtype)


def _key_similarity(keys: Tensor) -> Tensor:
    """Cosine similarity of every pair of patches: (crops, patches, width) to (crops, patches, patches)."""
    keys = nn.functional.normalize(keys.float(), dim=-1)
    return keys @ keys.mT


def redundant_patches(keys: Tensor, threshold: float, limit: int) -> Tensor:
    """Patches with over `limit` lookalikes, themselves included: (crops, patches, width) to bool (crops, patches)."""
    return (_key_similarity(keys) > threshold).sum(-1) > limit
