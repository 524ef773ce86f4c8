"""Blank skipping: which patches the vision encoder computes, and which others they stand in for."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig
from .encoder import VisionEncoder, encode_crops
from .grid import PageLayout
from .ink import add_margin, find_ink, paper_color

COLOR_STEPS = 16
CAPACITY = 8
BLOCK_SIDE = 4
SINK_SHARE = 1 / 16
# A CPU compiles and keeps 16-bit kernels for each number of tokens, 5 MB at a time, and runs round numbers faster.
DISTINCT_COUNTS = 32
_BLANK_CROPS_LOCK = threading.Lock()


@dataclass(frozen=True)
class BlankCrop:
    """Bare paper: its `features`, (patches, width), and each patch's highest `attention` in any layer, (patches,)."""

    features: Tensor
    attention: Tensor


class BlankCropCache:
    """The blank crops of the last few paper colours. Colours are rounded, so that similar scans share one."""

    def __init__(self) -> None:
        self._entries: dict[tuple[object, ...], tuple[Tensor, BlankCrop]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def get(self, encoder: VisionEncoder, paper: Tensor, like: Tensor) -> BlankCrop:
        """The blank crop for `paper`, (channels,) from 0 to 1, with the shape and dtype of the crop `like`."""
        paper = (paper * COLOR_STEPS).round() / COLOR_STEPS
        pixel = (paper - paper.new_tensor(encoder.image_mean)) / paper.new_tensor(encoder.image_std)
        pixels = pixel.to(like)[None, :, None, None].expand(1, *like.shape)
        patches = torch.arange(encoder.grid.shape[0] * encoder.grid.shape[1], device=like.device)[None]

        # Training, adapters and autocast all change the encoder, and no flag records that. Two patches show it.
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
    For each patch, the index of the one that is computed in its place: bool (crops, patches) to (crops, patches).

    Ink stands for itself. So do the attention sinks, in which a ViT gathers what it knows of the whole crop: they are
    the patches with the most `blank_attention`, (patches,), the attention received in a crop of bare paper. In each
    block of the grid, the least attended of the remaining patches stands for all of them. Further sinks round up
    the number of computed patches to one of `DISTINCT_COUNTS`.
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
    """Bool `ink` and `near_ink` and the `stand_ins`, all (crops, patches), and a `blank` crop if there is paper."""

    ink: Tensor
    near_ink: Tensor
    stand_ins: Tensor
    blank: BlankCrop | None


def plan_skipping(
    encoder: VisionEncoder, pixels: Tensor, layout: PageLayout, config: CompressionConfig, blank_crops: BlankCropCache
) -> Skipping:
    """Finds what the vision encoder has to compute of `pixels`, (crops, channels, height, width)."""
    tiles, grid = layout.tiles, encoder.grid
    ink = pixels.new_ones(len(pixels), grid.shape[0] * grid.shape[1], dtype=torch.bool)
    near_ink = ink.clone()
    if config.skip_blank and tiles:
        marks, paper = _ink_and_paper(encoder, pixels[tiles], config)
        # The gaps between words are computed. Those between lines are many more, and stand-ins serve them.
        ink[tiles], near_ink[tiles] = (
            add_margin(marks, layout.rows, layout.columns, (above, config.ink_margin)).flatten(1)
            for above in (0, config.ink_margin)
        )
        if not ink.all():
            blank = blank_crops.get(encoder, paper, like=pixels[0])
            return Skipping(ink, near_ink, choose_stand_ins(ink, blank.attention, grid.shape), blank)
    return Skipping(ink, near_ink, torch.arange(ink.shape[1], device=ink.device).expand_as(ink), None)


def _ink_and_paper(encoder: VisionEncoder, tiles: Tensor, config: CompressionConfig) -> tuple[Tensor, Tensor]:
    """Normalised (tiles, channels, height, width) to bool (tiles, rows, columns) and a colour, (channels,)."""
    mean, std = (
        torch.tensor(values, device=tiles.device)[:, None, None] for values in (encoder.image_mean, encoder.image_std)
    )
    tiles = torch.addcmul(mean, tiles.detach(), std)
    paper = paper_color(tiles)
    return find_ink(tiles, paper, encoder.patch_size, config.ink_threshold), paper
