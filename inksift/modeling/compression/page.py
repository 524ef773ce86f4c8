"""Encoding whole pages: blank skipping, the vision encoder and token selection, up to the host's connector."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig
from .compressor import compress_crops, gather_evidence
from .crop_cache import CropStore
from .encoder import LayerStatistics, VisionEncoder, encode_crops
from .grid import PageLayout
from .selection import Evidence
from .skipping import BlankCropCache, plan_skipping


class EncodedPages(NamedTuple):
    """
    The encoded crops of one or more pages, and which of their cells to keep.

    Args:
        features: The input of the host's connector, (crops, patches, width).
        computed_patches: The patches that the vision encoder computed, bool (crops, patches).
        kept_cells: The cells that go on to the decoder, bool (crops, cells).
        origins: The original index of the patch at each position, (crops, patches). Only selecting single patches
            moves them.
        evidence: What the selection method chose by, for each page that has tiles. It is empty without such a method.
    """

    features: Tensor
    computed_patches: Tensor
    kept_cells: Tensor
    origins: Tensor
    evidence: list[Evidence]


def encode_pages(
    encoder: VisionEncoder,
    pixels: Tensor,
    layouts: list[PageLayout],
    config: CompressionConfig,
    blank_crops: BlankCropCache,
    training: bool = False,
    store: CropStore | None = None,
) -> EncodedPages:
    """
    Encode the crops of several pages together, and choose the cells to keep.

    Args:
        encoder: The host's vision encoder.
        pixels: The crops of all pages, one page after another, (crops, channels, height, width).
        layouts: The layout of each page.
        config: The resolved compression.
        blank_crops: The cache of encoded blank paper.
        training: Whether sampling draws fresh noise instead of using `config.seed`.
        store: A cache of the encoder's output, if one is in use.

    Returns:
        One `EncodedPages` that covers all the crops.
    """
    assert config.low_layer is not None
    sizes = [layout.crops for layout in layouts]
    pages = zip(pixels.split(sizes), layouts, strict=True)
    plans = [plan_skipping(encoder, crops, layout, config, blank_crops) for crops, layout in pages]
    stand_ins = torch.cat([plan.stand_ins for plan in plans])

    observed = (config.low_layer, config.deep_layer) if config.selects_tokens else ()
    # A crop without ink takes the blank crop's features, unless a method needs its keys and attention.
    needed = torch.cat([plan.ink for plan in plans]).any(-1) | bool(observed)
    is_shown = [
        config.global_view or at != each.global_index or not each.tiles for each in layouts for at in range(each.crops)
    ]
    shown = needed.new_tensor(is_shown)
    # A selection method looks up a crop's keys by index, so it needs even a hidden global view to be encoded.
    needed &= shown | bool(observed)
    computed = torch.zeros_like(stand_ins, dtype=torch.bool).scatter(1, stand_ins, True) & needed[:, None]
    # Crops for the disk cache are encoded one at a time, so that its entries do not depend on the batch.
    # Otherwise training takes them in one pass, since every process must run a sharded layer equally often.
    step = len(pixels) if (training or packs_crops(pixels.device)) and store is None else 1
    groups = needed.nonzero()[:, 0].split(step) if needed.any() else ()
    encode = encode_crops if store is None else store.encode_crops
    encoder = encoder.in_int8() if config.int8 else encoder
    chunks = [encode(encoder, pixels[group], stand_ins[group], observed) for group in groups]

    encoded = (crop for chunk_features, _ in chunks for crop in chunk_features)
    blanks = [plan.blank.features if plan.blank else None for plan in plans for _ in plan.ink]
    found = [next(encoded) if run else blank for blank, run in zip(blanks, needed.tolist(), strict=True)]
    # No token of a hidden crop is kept, so any features will do for it.
    filler = next(each for each in found if each is not None)
    features = torch.stack([filler if each is None else each for each in found])
    layers = [
        LayerStatistics(*map(torch.cat, zip(*(statistics[number] for _, statistics in chunks), strict=True)))
        for number in observed
    ]
    has_ink = encoder.grid.by_cell(torch.cat([plan.near_ink for plan in plans])).any(-1)
    keep = torch.ones_like(has_ink)
    origins = torch.arange(computed.shape[1], device=pixels.device).repeat(len(pixels), 1)
    evidence, start = [], 0
    for layout in layouts:
        # The global view is kept whole.
        tiles = [start + tile for tile in layout.tiles]
        start += layout.crops
        if layers and tiles:
            low, deep = (layer.of_crops(tiles) for layer in layers)
            evidence.append(gather_evidence(low, deep, encoder.grid, config, layout.tiles, training))
            compressed = compress_crops(features[tiles], deep, evidence[-1], encoder.grid, config)
            features[tiles], keep[tiles], origins[tiles] = compressed
    # A cell of repacked patches does not correspond to a region of the page, so it cannot be dropped as blank.
    if config.drop_blank_cells and not (layers and config.unit == "patch"):
        keep = _without_blank_cells(keep, has_ink)
    return EncodedPages(features, computed, keep & shown[:, None], origins, evidence)


def packs_crops(device: torch.device) -> bool:
    """
    Return whether to encode all crops in one pass on `device`.

    That is fastest on an accelerator. A CPU is faster on one crop at a time, whose activations fit in its caches.
    """
    return device.type != "cpu"


def _without_blank_cells(keep: Tensor, has_ink: Tensor) -> Tensor:
    """
    Remove the cells without ink from `keep`. A crop that would be left empty keeps its first kept cell.

    Both masks and the result are bool (crops, cells).
    """
    inked = keep & has_ink
    return inked.where(inked.any(-1, keepdim=True), keep & (keep.cumsum(-1) == 1))
