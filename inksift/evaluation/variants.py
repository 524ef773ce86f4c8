"""The settings that `eval` and `bench` compare."""

from dataclasses import dataclass
from typing import Any

from transformers import Idefics3Config

from ..configuration.compression import CompressionConfig
from ..pipeline.factory import load_config

# SmolVLM names its crops up to the sixth row and column.
MAX_LONGEST_EDGE = 3072


@dataclass(frozen=True)
class Variant:
    name: str
    compression: CompressionConfig
    longest_edge: int | None = None

    @property
    def call_arguments(self) -> dict[str, Any]:
        size = {"size": {"longest_edge": self.longest_edge}} if self.longest_edge else {}
        return {"compression": self.compression, "processor_kwargs": size}


def list_variants(model: str, compressions: list[str], longest_edges: list[int]) -> list[Variant]:
    """The `compressions`, or else the model's own, then plain downscaling to each of `longest_edges`."""
    if too_long := [edge for edge in longest_edges if edge > MAX_LONGEST_EDGE]:
        raise ValueError(f"cannot scale pages to {too_long[0]} pixels; the limit is {MAX_LONGEST_EDGE}")
    config = load_config(model)
    if longest_edges and not isinstance(config, Idefics3Config):
        raise ValueError(f"{model}: only Idefics3 models can be downscaled, since the others choose their own size")
    variants = [Variant(name, config.resolve_compression(name)) for name in compressions]
    variants = variants or [Variant(config.resolve_compression().method, config.resolve_compression())]
    variants += [Variant(f"downscale to {edge}", config.resolve_compression("none"), edge) for edge in longest_edges]
    return list(dict.fromkeys(variants))
