"""Blank crops, kept from page to page."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .tower import VisionTower, encode_crops

COLOR_STEPS = 16
CAPACITY = 8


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

    def get(self, tower: VisionTower, paper: Tensor, like: Tensor) -> BlankCrop:
        """The blank crop for `paper`, (channels,) from 0 to 1, with the shape and dtype of the crop `like`."""
        paper = (paper * COLOR_STEPS).round() / COLOR_STEPS
        pixel = (paper - paper.new_tensor(tower.image_mean)) / paper.new_tensor(tower.image_std)
        pixels = pixel.to(like)[None, :, None, None].expand(1, *like.shape)
        patches = torch.arange(tower.grid.shape[0] * tower.grid.shape[1], device=like.device)[None]

        # Training, adapters and autocast all change the tower, and no flag records that. Two patches show it.
        fingerprint = encode_crops(tower, pixels, patches.clamp(max=1))[0][0, :2].clone()
        if fingerprint.requires_grad:
            return _encode(tower, pixels, patches)

        key = (*paper.tolist(), like.shape, fingerprint.device, fingerprint.dtype)
        entry = self._entries.pop(key, None)
        if entry is None or not torch.equal(entry[0], fingerprint):
            self._entries = dict(list(self._entries.items())[1 - CAPACITY :])
            entry = fingerprint, _encode(tower, pixels, patches)
        self._entries[key] = entry
        return entry[1]


def _encode(tower: VisionTower, pixels: Tensor, patches: Tensor) -> BlankCrop:
    features, layers = encode_crops(tower, pixels, patches, range(1, len(tower.layers) + 1))
    return BlankCrop(features[0], torch.cat([layer.attention.detach() for layer in layers.values()]).amax(0))
