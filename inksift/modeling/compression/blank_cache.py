"""Blank crops, kept from page to page."""

import torch
from torch import Tensor

from .tower import BlankCrop, VisionTower, encode_blank

COLOR_STEPS = 16
CAPACITY = 3
_FINGERPRINT_TOKENS = 2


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
        hidden = tower.embed(pixel.to(like)[None, :, None, None].expand(1, *like.shape))[0]

        # Training, adapters and autocast all change the tower, and no flag records that. A run on two tokens shows it.
        fingerprint = encode_blank(tower, hidden[:_FINGERPRINT_TOKENS]).features
        if fingerprint.requires_grad:
            return encode_blank(tower, hidden)

        key = (*paper.tolist(), like.shape, fingerprint.device, fingerprint.dtype)
        entry = self._entries.pop(key, None)
        if entry is None or not torch.equal(entry[0], fingerprint):
            self._entries = dict(list(self._entries.items())[1 - CAPACITY :])
            entry = fingerprint, encode_blank(tower, hidden)
        self._entries[key] = entry
        return entry[1]
