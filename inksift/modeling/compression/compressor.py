"""
The Token-level Correlation-guided Compressor: Algorithms 1 and 2 of TokenCorr.

`docs/tokencorr.md` explains the method, and lists our choices where the paper is silent.
"""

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
    """
    Collect the statistics that a selection method chooses by, from two layers of the vision encoder.

    Args:
        low: The statistics of `config.low_layer` for the crops to compress.
        deep: The statistics of `config.deep_layer` for the same crops.
        grid: The patches and cells of a crop.
        config: The resolved compression.
        crop_numbers: Each crop's index within its page, which determines its seeded noise.
        training: Whether to draw fresh noise instead of using `config.seed`.
    """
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
    Select the patches or cells to keep in each crop, and merge similar patches into them.

    If single patches are selected, the kept ones are packed into the crop's first cells in raster order.

    Args:
        features: The vision encoder's output, (crops, patches, width).
        deep: The statistics of `config.deep_layer`, which decide what is merged and with what weight.
        evidence: What the selection method chooses by.
        grid: The patches and cells of a crop.
        config: The resolved compression.

    Returns:
        Three tensors. The features keep their shape, so that the host's connector runs unchanged. The cells to keep
        are bool (crops, cells). The origins, (crops, patches), give the original index of the patch at each position.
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
    Add to each patch its nearest other patches by key similarity, weighted by the attention that they receive.

    With `normalize`, the result is instead the attention-weighted mean of the patch and those neighbours. `features`
    and the result are (crops, patches, width), `keys` is (crops, patches, any width), and `attention` is
    (crops, patches).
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
    """Return the cosine similarity of every pair of patches: (crops, patches, width) to (crops, patches, patches)."""
    keys = nn.functional.normalize(keys.float(), dim=-1)
    return keys @ keys.mT


def redundant_patches(keys: Tensor, threshold: float, limit: int) -> Tensor:
    """
    Mark the patches that resemble many others in their crop.

    Args:
        keys: The patches' attention keys, (crops, patches, width).
        threshold: The cosine similarity above which two patches are similar.
        limit: A patch is redundant if more than this many patches, itself included, are similar to it.

    Returns:
        A bool mask, (crops, patches).
    """
    return (_key_similarity(keys) > threshold).sum(-1) > limit
