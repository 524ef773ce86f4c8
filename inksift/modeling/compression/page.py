"""From a page's crops to the features and cells that go on to the host's connector."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig
from .blank_cache import BlankCrop, BlankCropCache
from .compressor import LayerStatistics, compress_crops
from .crop_store import CropStore
from .grid import PageLayout
from .ink import add_margin, find_ink, paper_color
from .stand_ins import choose_stand_ins
from .tower import VisionTower, encode_crops


class EncodedPage(NamedTuple):
    """
    `features` is (crops, patches, width), `computed_patches` bool (crops, patches) and `kept_cells` (crops, cells).
    `origins`, (crops, patches), is the patch that stands at each place.
    """

    features: Tensor
    computed_patches: Tensor
    kept_cells: Tensor
    origins: Tensor


class Skipping(NamedTuple):
    """Bool `ink` and `near_ink` and the `stand_ins`, all (crops, patches), and a `blank` crop if there is paper."""

    ink: Tensor
    near_ink: Tensor
    stand_ins: Tensor
    blank: BlankCrop | None


def plan_skipping(
    tower: VisionTower, pixels: Tensor, layout: PageLayout, config: CompressionConfig, blank_crops: BlankCropCache
) -> Skipping:
    """Finds what the tower has to compute of `pixels`, (crops, channels, height, width)."""
    tiles, grid = layout.tiles, tower.grid
    ink = pixels.new_ones(len(pixels), grid.shape[0] * grid.shape[1], dtype=torch.bool)
    near_ink = ink.clone()
    if config.skip_blank and tiles:
        marks, paper = _ink_and_paper(tower, pixels[tiles], config)
        # The gaps between words are computed. Those between lines are many more, and stand-ins serve them.
        ink[tiles], near_ink[tiles] = (
            add_margin(marks, layout.rows, layout.columns, (above, config.ink_margin)).flatten(1)
            for above in (0, config.ink_margin)
        )
        if not ink.all():
            blank = blank_crops.get(tower, paper, like=pixels[0])
            return Skipping(ink, near_ink, choose_stand_ins(ink, blank.attention, grid.shape), blank)
    return Skipping(ink, near_ink, _in_place(ink), None)


def encode_page(
    tower: VisionTower,
    pixels: Tensor,
    layout: PageLayout,
    config: CompressionConfig,
    blank_crops: BlankCropCache,
    training: bool = False,
    store: CropStore | None = None,
) -> EncodedPage:
    """Encodes `pixels`, (crops, channels, height, width), under a resolved config. The global view is kept whole."""
    tiles, grid = layout.tiles, tower.grid
    ink, near_ink, stand_ins, blank = plan_skipping(tower, pixels, layout, config, blank_crops)

    assert config.low_layer is not None
    observed = (config.low_layer, config.deep_layer) if config.selects_tokens and tiles else ()
    # A crop without ink takes the blank crop's features, unless a method needs its keys and attention.
    needed = ink.any(-1) | bool(observed)
    # A CPU is fastest on one crop, whose activations stay in its caches; an accelerator on all at once.
    step = 1 if pixels.device.type == "cpu" else len(pixels)
    groups = needed.nonzero()[:, 0].split(step) if needed.any() else ()
    encode = encode_crops if store is None else store.encode_crops
    chunks = [encode(tower, pixels[group], stand_ins[group], observed) for group in groups]
    encoded = (crop for chunk_features, _ in chunks for crop in chunk_features)
    features = torch.stack([blank.features if blank and not run else next(encoded) for run in needed.tolist()])
    computed = torch.zeros_like(ink).scatter(1, stand_ins, True) & needed[:, None]

    has_ink = grid.by_cell(near_ink).any(-1)
    keep, origins = torch.ones_like(has_ink), _in_place(ink).clone()
    if observed:
        low, deep = (join_statistics([statistics[number] for _, statistics in chunks], tiles) for number in observed)
        features[tiles], keep[tiles], origins[tiles] = compress_crops(
            features[tiles], low, deep, grid, config, tiles, training
        )
    # Once patches are repacked, a cell no longer stands for a place on the page.
    if config.drop_blank_cells and not (observed and config.unit == "patch"):
        keep = _without_blank_cells(keep, has_ink)
    return EncodedPage(features, computed, keep, origins)


def _in_place(like: Tensor) -> Tensor:
    """Each patch's own index, in the shape of `like`, (crops, patches)."""
    return torch.arange(like.shape[1], device=like.device).expand_as(like)


def _ink_and_paper(tower: VisionTower, tiles: Tensor, config: CompressionConfig) -> tuple[Tensor, Tensor]:
    """Normalised (tiles, channels, height, width) to bool (tiles, rows, columns) and a colour, (channels,)."""
    mean, std = (
        torch.tensor(values, device=tiles.device)[:, None, None] for values in (tower.image_mean, tower.image_std)
    )
    tiles = torch.addcmul(mean, tiles.detach(), std)
    paper = paper_color(tiles)
    return find_ink(tiles, paper, tower.patch_size, config.ink_threshold), paper


def join_statistics(chunks: list[LayerStatistics], crops: list[int]) -> LayerStatistics:
    return LayerStatistics(*(torch.cat(parts)[crops] for parts in zip(*chunks, strict=True)))


def _without_blank_cells(keep: Tensor, has_ink: Tensor) -> Tensor:
    """All bool (crops, cells). A crop that would be left empty keeps its first kept cell."""
    inked = keep & has_ink
    return inked.where(inked.any(-1, keepdim=True), keep & (keep.cumsum(-1) == 1))
