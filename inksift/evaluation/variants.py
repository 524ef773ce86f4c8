"""The settings that `eval` and `bench` compare."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..configuration.compression import CompressionConfig
from ..pipeline.factory import check_downscale, load_config
from .peers import peer_class


@dataclass(frozen=True)
class Variant:
    name: str
    compression: CompressionConfig
    longest_edge: int | None = None

    @property
    def call_arguments(self) -> dict[str, Any]:
        size = {"size": {"longest_edge": self.longest_edge}} if self.longest_edge else {}
        return {"compression": self.compression, "processor_kwargs": size}


def list_variants(
    model: str, compressions: list[str], longest_edges: list[int], sweeps: Sequence[tuple[str, str]] = ()
) -> list[Variant]:
    """
    The `compressions`, or else the model's own, then plain downscaling to each of `longest_edges`.

    Each of `sweeps` is a setting and its values, parted by commas. All but `none` are tried with every combination.
    """
    if sweeps and set(compressions) <= {"none"}:
        raise ValueError("a sweep needs --compression to name a method")
    if peer_class(model) is not None:
        if longest_edges or set(compressions) - {"none"}:
            raise ValueError(f"{model}: a stock Donut or Pix2Struct has no compression, and chooses its own size")
        return [Variant("none", CompressionConfig("none"))]
    config = load_config(model)
    for edge in longest_edges:
        check_downscale(model, config, edge)
    assignments = [[f"{setting}={value}" for value in values.split(",")] for setting, values in sweeps]
    names = [
        name if name == "none" else ",".join([name, *combination])
        for name in compressions
        for combination in itertools.product(*assignments)
    ]
    variants = [Variant(name, config.resolve_compression(name)) for name in names]
    variants = variants or [Variant(config.resolve_compression().method, config.resolve_compression())]
    variants += [Variant(f"downscale to {edge}", config.resolve_compression("none"), edge) for edge in longest_edges]
    return list(dict.fromkeys(variants))
