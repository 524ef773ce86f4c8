"""A disk cache of the vision encoder's output, which spares later epochs a frozen encoder's work."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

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
