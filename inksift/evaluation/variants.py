"""The models and settings that `eval` and `bench` compare."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transformers import AutoModelForImageTextToText, AutoProcessor, PreTrainedConfig

from ..configuration.compression import CompressionConfig, resolve_compression, sift_or_none
from ..modeling.hardware import choose_device, choose_dtype
from ..modeling.loading import check_downscale, load_config, read_weights
from ..modeling.pretrained import adapter_base
from ..pipeline import pipeline
from ..pipeline.document_qa import InksiftPipeline


@dataclass(frozen=True)
class Variant:
    """
    One configuration to evaluate or time.

    Args:
        name: The name to show in tables and plots.
        compression: The compression to answer with.
        longest_edge: The size in pixels to scale each page's longest edge to, if any.
        ocr: Whether the text recogniser may run, or `None` for the pipeline's default.
    """

    name: str
    compression: CompressionConfig
    longest_edge: int | None = None
    ocr: bool | None = None

    @property
    def call_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that make the pipeline use this variant."""
        return {"compression": self.compression, "downscale": self.longest_edge, "ocr": self.ocr}


def list_variants(
    model: str,
    compressions: list[str],
    longest_edges: list[int],
    sweeps: Sequence[tuple[str, str]] = (),
    is_served: bool = False,
    int8_edges: Sequence[int] = (),
) -> list[Variant]:
    """
    Build the variants that the flags of `eval` and `bench` ask for.

    Args:
        model: A folder or Hub id, or the name of a model on a server.
        compressions: The compressions to compare. If there are none, the model's own is used.
        longest_edges: Sizes in pixels. Each adds a variant that downscales the page and compresses nothing.
        sweeps: Pairs of a setting and its comma-separated values. Every compression but `none` is tried with every
            combination of the values.
        is_served: Whether the model is behind a server, and so has no config to load.
        int8_edges: Like `longest_edges`, but with the 8-bit products that `sift` uses.

    Returns:
        The compressions and then the downscaled variants, without duplicates.
    """
    if sweeps and set(compressions) <= {"none"}:
        raise ValueError("a sweep needs --compression to name a method")
    if not is_served and _is_donut_or_pix2struct(model):
        if longest_edges or int8_edges or set(compressions) - {"none"}:
            raise ValueError(f"{model}: a stock Donut or Pix2Struct has no compression, and chooses its own size")
        return [Variant("none", CompressionConfig("none"))]
    config = None if is_served else load_config(model)

    def resolve(name: str | None) -> CompressionConfig:
        return sift_or_none(name, "a server") if config is None else resolve_compression(config, name)

    for edge in (*longest_edges, *int8_edges):
        check_downscale(model, config, edge)
    assignments = [[f"{setting}={value}" for value in values.split(",")] for setting, values in sweeps]
    names = [
        name if name == "none" else ",".join([name, *combination])
        for name in compressions
        for combination in itertools.product(*assignments)
    ]
    variants = [Variant(name, resolve(name)) for name in names]
    variants = variants or [Variant(resolve(None).method, resolve(None))]
    variants += [Variant(f"downscale to {edge}", resolve("none"), edge) for edge in longest_edges]
    variants += [Variant(f"downscale to {edge}, int8", resolve("none,int8=true"), edge) for edge in int8_edges]
    return list(dict.fromkeys(variants))


def load_pipeline(
    model: str, device_name: str | None, dtype_name: str | None, base_url: str | None = None, **kwargs: Any
) -> InksiftPipeline:
    """
    Load a pipeline for evaluation. Its page cache is off by default, since a page is rarely read twice.

    Args:
        model: Any model that `inksift.pipeline` takes, or a stock Donut or Pix2Struct as a baseline.
        device_name: The device, or `None` to choose one.
        dtype_name: The dtype, or `None` to choose one.
        base_url: The address of an OpenAI-compatible server that has the model.
        **kwargs: Further arguments for the pipeline. Those that are `None` are dropped.
    """
    kwargs = {"cached_pages": 0} | {name: value for name, value in kwargs.items() if value is not None}
    if base_url or not _is_donut_or_pix2struct(model):
        return pipeline(model, device=device_name, dtype=dtype_name, base_url=base_url, **kwargs)
    device, processor = choose_device(device_name), AutoProcessor.from_pretrained(model)
    if not getattr(processor.image_processor, "is_vqa", True):
        raise ValueError(f"{model}: this Pix2Struct does not read questions; use one that was tuned to")
    loaded = read_weights(AutoModelForImageTextToText, model, dtype=choose_dtype(device, dtype_name))
    return InksiftPipeline(loaded, processor=processor, device=device, **kwargs)


def _is_donut_or_pix2struct(model: str) -> bool:
    """Return whether `model` is a stock Donut or Pix2Struct."""
    config = {} if adapter_base(model) else PreTrainedConfig.get_config_dict(model)[0]
    return config.get("encoder", {}).get("model_type") == "donut-swin" or config.get("model_type") == "pix2struct"
