"""What compression makes of a page, as maps to draw."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig
from .blank_cache import BlankCropCache
from .compressor import choose_units
from .density import redundant_patches
from .grid import PageLayout
from .page import join_statistics, plan_skipping
from .selection import upper_outliers
from .tower import VisionTower, encode_crops


class Selection(NamedTuple):
    """Bool maps of the page's patches, (rows, columns), and each tile's `density`, (tile rows, tile columns)."""

    redundant: Tensor
    kept_global: Tensor
    kept_local: Tensor
    density: Tensor


def inspect_skipping(
    tower: VisionTower, pixels: Tensor, layout: PageLayout, config: CompressionConfig, blank_crops: BlankCropCache
) -> Tensor:
    """The patches that the tower skips: (crops, channels, height, width) to bool (rows, columns)."""
    ink, _, stand_ins, _ = plan_skipping(tower, pixels, layout, config, blank_crops)
    computed = torch.zeros_like(ink).scatter(1, stand_ins, True) & ink.any(-1, keepdim=True)
    return layout.join(~computed, tower.grid)


def inspect_selection(
    tower: VisionTower, pixels: Tensor, layout: PageLayout, config: CompressionConfig, blank_crops: BlankCropCache
) -> Selection:
    """The choices of a method that selects tokens, on `pixels`, (crops, channels, height, width), which has tiles."""
    assert config.low_layer and config.similarity_threshold is not None and config.similarity_limit is not None
    stand_ins = plan_skipping(tower, pixels, layout, config, blank_crops).stand_ins
    observed, crops, grid = (config.low_layer, config.deep_layer), list(range(layout.crops)), tower.grid
    chunks = [encode_crops(tower, pixels[[crop]], stand_ins[[crop]], observed)[1] for crop in crops]
    low, deep = (join_statistics([chunk[number] for chunk in chunks]) for number in observed)
    evidence, keep = choose_units(low, deep, grid, config, crops)
    is_global = upper_outliers(evidence.deep_attention) & config.global_branch
    kept = [grid.by_patch(each) if config.unit == "cell" else each for each in (keep & is_global, keep & ~is_global)]
    redundant = redundant_patches(low.keys, config.similarity_threshold, config.similarity_limit)
    redundant, kept_global, kept_local = (layout.join(each, grid) for each in (redundant, *kept))
    return Selection(redundant, kept_global, kept_local, evidence.density[layout.tiles].view(layout.rows, -1))
