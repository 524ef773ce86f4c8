"""The tower's output for one page, kept in memory while several settings are tried on it."""

import time
from collections.abc import Collection

from torch import Tensor

from .compressor import LayerStatistics
from .crop_store import digest_tensors
from .tower import VisionTower, encode_crops


class CropMemory:
    """
    `encode_crops`, remembered, for a tower that does not change. Layers are observed together, so that one pass serves
    every setting: `layers` has all that may be asked for. `seconds_saved` adds up what the reused passes took.
    """

    def __init__(self, layers: Collection[int]) -> None:
        self.layers, self.seconds_saved = layers, 0.0
        self._entries: dict[str, tuple[Tensor, dict[int, LayerStatistics], float]] = {}

    def encode_crops(
        self, tower: VisionTower, pixels: Tensor, stand_ins: Tensor, observed_layers: Collection[int] = ()
    ) -> tuple[Tensor, dict[int, LayerStatistics]]:
        key = digest_tensors([pixels, stand_ins], type(tower).__name__)
        if key in self._entries and self._entries[key][1].keys() >= set(observed_layers):
            self.seconds_saved += self._entries[key][2]
        else:
            start = time.perf_counter()
            features, statistics = encode_crops(tower, pixels, stand_ins, self.layers if observed_layers else ())
            # Reading a value waits for an accelerator to finish.
            features[0, 0, 0].item()
            self._entries[key] = features, statistics, time.perf_counter() - start
        return self._entries[key][:2]
