"""From pages' crops to the features and cells that go on to the host's connector."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig
from .blank_cache import BlankCrop, BlankCropCache
from .compressor import LayerStatistics, compress_crops
from .crop_memory import CropMemory
from .crop_store import CropStore
from .grid import PageLayout, PatchGrid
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


def encode_pages(
    tower: VisionTower,
    pixels: Tensor,
    layouts: list[PageLayout],
    config: CompressionConfig,
    blank_crops: BlankCropCache,
    training: bool = False,
    store: CropStore | CropMemory | None = None,
) -> EncodedPage:
    """Encodes the crops of all pages, (crops, channels, height, width), as one, under a resolved config."""
    assert config.low_layer is not None
    sizes = [layout.crops for layout in layouts]
    pages = zip(pixels.split(sizes), layouts, strict=True)
    plans = [plan_skipping(tower, crops, layout, config, blank_crops) for crops, layout in pages]
    stand_ins = torch.cat([plan.stand_ins for plan in plans])

    observed = (config.low_layer, config.deep_layer) if config.selects_tokens else ()
    # A crop without ink takes the blank crop's features, unless a method needs its keys and attention.
    needed = torch.cat([plan.ink for plan in plans]).any(-1) | bool(observed)
    computed = torch.zeros_like(stand_ins, dtype=torch.bool).scatter(1, stand_ins, True) & needed[:, None]
    # What is kept for later must not depend on the batch.
    step = len(pixels) if packs_crops(pixels.device) and not isinstance(store, CropStore) else 1
    groups = needed.nonzero()[:, 0].split(step) if needed.any() else ()
    encode = encode_crops if store is None else store.encode_crops
    tower = tower.in_int8() if config.int8 and not training else tower
    chunks = [encode(tower, pixels[group], stand_ins[group], observed) for group in groups]

    encoded = (crop for chunk_features, _ in chunks for crop in chunk_features)
    blanks = [plan.blank for plan in plans for _ in plan.ink]
    features = torch.stack(
        [
            each.features if each and not run else next(encoded)
            for each, run in zip(blanks, needed.tolist(), strict=True)
        ]
    )
    layers = [join_statistics([statistics[number] for _, statistics in chunks]) for number in observed]
    kept, start = [], 0
    for layout, plan in zip(layouts, plans, strict=True):
        crops = slice(start, start := start + layout.crops)
        on_page = [layer.of_crops(crops) for layer in layers]
        kept.append(_choose_cells(features[crops], on_page, plan.near_ink, layout, tower.grid, config, training))
    keep, origins = (torch.cat(parts) for parts in zip(*kept, strict=True))
    return EncodedPage(features, computed, keep, origins)


def packs_crops(device: torch.device) -> bool:
    """A CPU is fastest on one crop, whose activations stay in its caches; an accelerator on all at once."""
    return device.type != "cpu"


def _choose_cells(
    features: Tensor,
    layers: list[LayerStatistics],
    near_ink: Tensor,
    layout: PageLayout,
    grid: PatchGrid,
    config: CompressionConfig,
    training: bool,
) -> tuple[Tensor, Tensor]:
    """One page's `kept_cells` and `origins`. Its `features` are merged in place. The global view is kept whole."""
    tiles, selects = layout.tiles, bool(layers and layout.tiles)
    has_ink = grid.by_cell(near_ink).any(-1)
    keep, origins = torch.ones_like(has_ink), _in_place(near_ink).clone()
    if selects:
        low, deep = (layer.of_crops(tiles) for layer in layers)
        features[tiles], keep[tiles], origins[tiles] = compress_crops(
            features[tiles], low, deep, grid, config, tiles, training
        )
    # Once patches are repacked, a cell no longer stands for a place on the page.
    if config.drop_blank_cells and not (selects and config.unit == "patch"):
        keep = _without_blank_cells(keep, has_ink)
    return keep, origins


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


def join_statistics(chunks: list[LayerStatistics]) -> LayerStatistics:
    return LayerStatistics(*(torch.cat(parts) for parts in zip(*chunks, strict=True)))


def _without_blank_cells(keep: Tensor, has_ink: Tensor) -> Tensor:
    """All bool (crops, cells). A crop that would be left empty keeps its first kept cell."""
    inked = keep & has_ink
    return inked.where(inked.any(-1, keepdim=True), keep & (keep.cumsum(-1) == 1))
