"""A frozen tower's output, kept on disk between epochs."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from .compressor import LayerStatistics
from .tower import VisionTower, encode_crops


class CropStore:
    """
    `encode_crops`, remembered in `folder` for the tower that has `weights`.

    It keeps what comes before any draw, so that training is the same with and without it. It stops growing once half
    of the disk's free space is gone.
    """

    def __init__(self, folder: Path, weights: Iterable[Tensor]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._tower_digest = folder, digest_tensors(weights)
        self._reserve = shutil.disk_usage(folder).free // 2

    def encode_crops(
        self, tower: VisionTower, pixels: Tensor, stand_ins: Tensor, observed_layers: Collection[int] = ()
    ) -> tuple[Tensor, dict[int, LayerStatistics]]:
        device = pixels.device.type
        autocast = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        name = digest_tensors([pixels, stand_ins], repr((self._tower_digest, sorted(observed_layers), autocast)))
        path = self.folder / f"{name}.safetensors"
        if path.exists():
            saved = load_file(path, device=str(pixels.device))
            layers = {n: LayerStatistics(saved[f"keys.{n}"], saved[f"attention.{n}"]) for n in observed_layers}
            return saved["features"], layers

        features, layers = encode_crops(tower, pixels, stand_ins, observed_layers)
        if shutil.disk_usage(self.folder).free > self._reserve:
            tensors = {f"{part}.{n}": value for n, layer in layers.items() for part, value in layer._asdict().items()}
            # Other processes share the folder, and must never see half a file.
            partial = path.with_suffix(f".{os.urandom(8).hex()}")
            save_file({key: value.contiguous() for key, value in (tensors | {"features": features}).items()}, partial)
            partial.replace(path)
        return features, layers


def digest_tensors(tensors: Iterable[Tensor], context: str = "") -> str:
    digest = hashlib.sha256(context.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
