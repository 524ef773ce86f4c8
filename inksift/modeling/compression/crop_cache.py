"""Caches of the vision encoder's output: on disk between epochs, or in memory while settings are compared."""

import hashlib
import os
import shutil
import time
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import ClassVar

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from .encoder import LayerStatistics, VisionEncoder, encode_crops


class CropStore:
    """
    A disk cache of `encode_crops`, for training with a frozen vision encoder.

    It holds results from before any random sampling, so training is the same with and without it. It stops growing
    once half of the disk space that was free at its creation is gone.

    Args:
        folder: Where the files are kept. Several processes may share it.
        weights: The vision encoder's weights. Their hash is part of each key, so other weights get other entries.
    """

    def __init__(self, folder: Path, weights: Iterable[Tensor]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._weights_digest = folder, _digest_tensors(weights)
        self._reserve = shutil.disk_usage(folder).free // 2

    def encode_crops(
        self, encoder: VisionEncoder, pixels: Tensor, stand_ins: Tensor, observed_layers: Collection[int] = ()
    ) -> tuple[Tensor, dict[int, LayerStatistics]]:
        """Return what the function `encode_crops` does, from disk if these inputs were encoded before."""
        device = pixels.device.type
        autocast = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        settings = self._weights_digest, type(encoder).__name__, sorted(observed_layers), autocast
        name = _digest_tensors([pixels, stand_ins], repr(settings))
        path = self.folder / f"{name}.safetensors"
        if path.exists():
            saved = load_file(path, device=str(pixels.device))
            layers = {n: LayerStatistics(saved[f"keys.{n}"], saved[f"attention.{n}"]) for n in observed_layers}
            return saved["features"], layers

        features, layers = encode_crops(encoder, pixels, stand_ins, observed_layers)
        if shutil.disk_usage(self.folder).free > self._reserve:
            tensors = {f"{part}.{n}": value for n, layer in layers.items() for part, value in layer._asdict().items()}
            # Other processes share the folder, and must never see half a file.
            partial = path.with_suffix(f".{os.urandom(8).hex()}")
            save_file({key: value.contiguous() for key, value in (tensors | {"features": features}).items()}, partial)
            partial.replace(path)
        return features, layers


def _digest_tensors(tensors: Iterable[Tensor], context: str = "") -> str:
    digest = hashlib.sha256(context.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class CropMemory:
    """
    An in-memory cache of `encode_crops`, for comparing settings on a vision encoder that does not change.

    The attribute `seconds_saved` adds up the time that the reused passes originally took.

    Args:
        layers: Every layer whose statistics may be asked for. They are recorded together, so that one pass serves
            every setting.
    """

    # The cache that models use in the current thread outside training, if any.
    in_use: ClassVar[ContextVar["CropMemory | None"]] = ContextVar("crop_memory", default=None)

    def __init__(self, layers: Collection[int]) -> None:
        self.layers, self.seconds_saved = layers, 0.0
        self._entries: dict[str, tuple[Tensor, dict[int, LayerStatistics], float]] = {}

    def encode_crops(
        self, encoder: VisionEncoder, pixels: Tensor, stand_ins: Tensor, observed_layers: Collection[int] = ()
    ) -> tuple[Tensor, dict[int, LayerStatistics]]:
        """Return what the function `encode_crops` does, from memory if possible. It may hold extra layers."""
        key = _digest_tensors([pixels, stand_ins], type(encoder).__name__)
        if key in self._entries and self._entries[key][1].keys() >= set(observed_layers):
            self.seconds_saved += self._entries[key][2]
        else:
            start = time.perf_counter()
            features, statistics = encode_crops(encoder, pixels, stand_ins, self.layers if observed_layers else ())
            # Reading a value waits for an accelerator to finish, so that the timing is right.
            features[0, 0, 0].item()
            self._entries[key] = features, statistics, time.perf_counter() - start
        return self._entries[key][:2]
