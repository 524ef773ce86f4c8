"""
Blank skipping: which patches the vision encoder computes, and which others they stand in for.

The encoder computes the ink, a margin beside it, and two kinds of blank patch. Attention sinks are the positions that
draw most attention in a blank crop, where the encoder gathers what it knows of the whole. A stand-in is one patch of
each block, which counts in attention once for every blank patch there. Both are computed afresh, because a blank
patch's keys depend on the ink around it. A crop that is all ink gives the stock result.
"""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig
from .encoder import VisionEncoder, encode_crops
from .grid import PageLayout
from .ink import add_margin, find_ink, paper_color

# Each channel of the paper's colour is rounded to this many steps, so that similar scans share a blank crop.
COLOR_STEPS = 16
# The most blank crops that are cached.
CAPACITY = 8
# The side, in patches, of a block whose blank patches share one stand-in.
BLOCK_SIDE = 4
# The share of a crop's patches that are always computed as attention sinks.
SINK_SHARE = 1 / 16
# How many different numbers of computed patches a crop can have. A CPU compiles and keeps 16-bit kernels for each
# number of tokens, 5 MB at a time, and is faster on round numbers.
DISTINCT_COUNTS = 32
_BLANK_CROPS_LOCK = threading.Lock()


@dataclass(frozen=True)
class BlankCrop:
    """
    The vision encoder's output for a crop of blank paper.

    Args:
        features: The features of its patches, (patches, width).
        attention: The most attention that each patch receives in any layer, (patches,).
    """

    features: Tensor
    attention: Tensor


class BlankCropCache:
    """
    A cache of the encoded blank crops of the last few paper colours.

    Colours are rounded, so that similar scans share an entry. A copied or pickled cache starts empty.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[object, ...], tuple[Tensor, BlankCrop]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def get(self, encoder: VisionEncoder, paper: Tensor, like: Tensor) -> BlankCrop:
        """
        Return the encoded crop of blank paper, computing it if it is not cached or the encoder has changed.

        Args:
            encoder: The vision encoder. If its output needs gradients, the cache is bypassed.
            paper: The paper's colour, (channels,), from 0 to 1.
            like: A crop, (channels, height, width), whose shape, dtype and device the blank crop takes.
        """
        paper = (paper * COLOR_STEPS).round() / COLOR_STEPS
        pixel = (paper - paper.new_tensor(encoder.image_mean)) / paper.new_tensor(encoder.image_std)
        pixels = pixel.to(like)[None, :, None, None].expand(1, *like.shape)
        patches = torch.arange(encoder.grid.shape[0] * encoder.grid.shape[1], device=like.device)[None]

        # Training, adapters and autocast all change the encoder's output, and no flag records that. Encoding just two
        # patches is a cheap way to detect it.
        fingerprint = encode_crops(encoder, pixels, patches.clamp(max=1))[0][0, :2].clone()
        if fingerprint.requires_grad:
            return _encode(encoder, pixels, patches)

        key = (*paper.tolist(), like.shape, fingerprint.device, fingerprint.dtype)
        with _BLANK_CROPS_LOCK:
            entry = self._entries.pop(key, None)
            if entry is None or not torch.equal(entry[0], fingerprint):
                self._entries = dict(list(self._entries.items())[1 - CAPACITY :])
                entry = fingerprint, _encode(encoder, pixels, patches)
            self._entries[key] = entry
        return entry[1]


def _encode(encoder: VisionEncoder, pixels: Tensor, patches: Tensor) -> BlankCrop:
    features, layers = encode_crops(encoder, pixels, patches, range(1, len(encoder.layers) + 1))
    return BlankCrop(features[0], torch.cat([layer.attention.detach() for layer in layers.values()]).amax(0))


def choose_stand_ins(ink: Tensor, blank_attention: Tensor, shape: tuple[int, int]) -> Tensor:
    """
    Choose, for each patch, the patch that the vision encoder computes in its place.

    Patches with ink are computed themselves. So are the attention sinks, in which a ViT gathers information about the
    whole crop: the patches that receive the most attention in a blank crop. In each block of the grid, the least
    attended of the remaining patches stands in for all of them. Finally, more sinks are added to round the number of
    computed patches up to one of `DISTINCT_COUNTS` values.

    Args:
        ink: The patches with ink, bool (crops, patches).
        blank_attention: The attention that each patch receives in a crop of blank paper, (patches,).
        shape: The (rows, columns) of patches in a crop.

    Returns:
        The index of each patch's stand-in, (crops, patches). A computed patch has its own index.
    """
    patches = ink.shape[1]
    index = torch.arange(patches, device=ink.device)
    by_attention = blank_attention.argsort(stable=True)
    rank = by_attention.argsort()
    itself = ink | (rank >= patches - int(patches * SINK_SHARE))

    rows, columns = index // shape[1], index % shape[1]
    block = (rows // BLOCK_SIDE * shape[1] + columns // BLOCK_SIDE).expand_as(ink)
    # In floats, since MPS cannot take the minimum of 64-bit integers before macOS 15.
    candidates = rank.where(~itself, patches - 1).float()
    lowest = torch.full_like(candidates, patches - 1).scatter_reduce(1, block, candidates, "amin").long()
    stand_ins = index.where(itself, by_attention[lowest.gather(1, block)])

    skipped = (stand_ins != index)[:, by_attention]
    spare = skipped.sum(-1, keepdim=True) % max(patches // DISTINCT_COUNTS, 1)
    from_the_top = skipped.flip(-1).cumsum(-1).flip(-1)
    return index.where((skipped & (from_the_top <= spare))[:, rank], stand_ins)


class Skipping(NamedTuple):
    """
    The plan for skipping the blank patches of one page.

    Args:
        ink: The patches with ink, and a margin to their left and right, bool (crops, patches).
        near_ink: The patches within the margin of ink in any direction, bool (crops, patches). Their cells do not
            count as blank.
        stand_ins: The index of the patch that is computed in each patch's place, (crops, patches).
        blank: The encoded crop of this page's paper, or `None` if nothing is skipped.
    """

    ink: Tensor
    near_ink: Tensor
    stand_ins: Tensor
    blank: BlankCrop | None


def plan_skipping(
    encoder: VisionEncoder, pixels: Tensor, layout: PageLayout, config: CompressionConfig, blank_crops: BlankCropCache
) -> Skipping:
    """
    Decide which patches of one page the vision encoder has to compute.

    Nothing is skipped in the global view, or at all without `config.skip_blank`. The exception is an excerpt, which is
    a single crop and mostly blank.

    Args:
        encoder: The vision encoder.
        pixels: The page's normalised crops, (crops, channels, height, width).
        layout: How the crops form the page.
        config: The resolved compression.
        blank_crops: The cache of encoded blank paper.
    """
    is_excerpt = config.reads_excerpts and layout.crops == 1
    if is_excerpt:
        layout = PageLayout(1, 1, global_index=None)
    tiles, grid = layout.tiles, encoder.grid
    ink = pixels.new_ones(len(pixels), grid.shape[0] * grid.shape[1], dtype=torch.bool)
    near_ink = ink.clone()
    if is_excerpt or (config.skip_blank and tiles):
        marks, paper = _ink_and_paper(encoder, pixels[tiles], config)
        # The margin of `ink` is horizontal only, so the gaps between words are computed. The gaps between lines have
        # many more patches, and are left to stand-ins.
        ink[tiles], near_ink[tiles] = (
            add_margin(marks, layout.rows, layout.columns, (above, config.ink_margin)).flatten(1)
            for above in (0, config.ink_margin)
        )
        if not ink.all():
            blank = blank_crops.get(encoder, paper, like=pixels[0])
            return Skipping(ink, near_ink, choose_stand_ins(ink, blank.attention, grid.shape), blank)
    return Skipping(ink, near_ink, torch.arange(ink.shape[1], device=ink.device).expand_as(ink), None)


def _ink_and_paper(encoder: VisionEncoder, tiles: Tensor, config: CompressionConfig) -> tuple[Tensor, Tensor]:
    """
    Return the ink mask, bool (tiles, rows, columns), and the paper's colour, (channels,).

    `tiles` is normalised, (tiles, channels, height, width).
    """
    mean, std = (
        torch.tensor(values, device=tiles.device)[:, None, None] for values in (encoder.image_mean, encoder.image_std)
    )
    tiles = torch.addcmul(mean, tiles.detach(), std)
    paper = paper_color(tiles)
    return find_ink(tiles, paper, encoder.patch_size, config.ink_threshold), paper
