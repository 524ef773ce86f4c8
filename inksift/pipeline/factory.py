"""`inksift.pipeline()`."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, Idefics3Config, PreTrainedConfig
from transformers.utils import CONFIG_NAME, PROCESSOR_NAME, cached_file, find_adapter_config_file

from ..configuration.compression import CompressionConfig, CompressionLike
from ..configuration.defaults import DEFAULT_MODEL
from ..configuration.idefics3 import TokenCorrIdefics3Config
from .document_qa import TASK, InksiftPipeline
from .hardware import choose_device, choose_dtype
from .registration import MODELS

# SmolVLM names its crops up to the sixth row and column.
MAX_LONGEST_EDGE = 3072
_CONVERTERS = {"mplug_docowl": "docowl", "vision-encoder-decoder": "donut"}


def pipeline(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    compression: CompressionLike | None = None,
    device: str | int | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    **kwargs: Any,
) -> InksiftPipeline:
    """
    Builds a `document-question-answering` pipeline.

    Args:
        model: The folder or Hub id of an inksift checkpoint, a stock Idefics3 one such as SmolVLM, or an adapter.
        compression: A name or a [`CompressionConfig`], in place of the checkpoint's setting.
        device: By default the accelerator if there is one.
        dtype: By default the fastest on that device.
        kwargs: `cached_pages`, and defaults for every call, such as `max_new_tokens`.
    """
    model = os.fspath(model)
    device = choose_device(device)
    dtype = choose_dtype(device, dtype)
    compression = None if compression is None else CompressionConfig.parse(compression)
    config = load_config(model)
    config.resolve_compression(compression)
    processor, loaded = load_processor(model, config), load_model(model, config, compression, dtype)
    return MODELS[type(config)][2](model=loaded, processor=processor, task=TASK, device=device, **kwargs)


def check_downscale(model: str, config: PreTrainedConfig, longest_edge: int) -> None:
    if longest_edge > MAX_LONGEST_EDGE:
        raise ValueError(f"cannot scale pages to {longest_edge} pixels; the limit is {MAX_LONGEST_EDGE}")
    if not isinstance(config, Idefics3Config):
        raise ValueError(f"{model}: only Idefics3 models can be downscaled, since the others choose their own size")


def load_model(model: str, config: Any, compression: CompressionConfig | None, dtype: str | torch.dtype) -> Any:
    """The checkpoint `model`, in the class for `config`."""
    return read_weights(MODELS[type(config)][0], model, config=config, compression=compression, dtype=dtype)


def read_weights(model_class: Any, model: str, **kwargs: Any) -> Any:
    """`from_pretrained`, refusing a checkpoint that lacks any weight."""
    try:
        loaded, report = model_class.from_pretrained(model, output_loading_info=True, **kwargs)
    except SafetensorError as error:
        raise OSError(f"{model}: the weights are damaged: {error}") from error
    if report["missing_keys"]:
        raise ValueError(f"{model}: the checkpoint is incomplete; it lacks {min(report['missing_keys'])}")
    return loaded


def load_processor(model: str, config: PreTrainedConfig) -> Any:
    return MODELS[type(config)][1].from_pretrained(_holder_of(PROCESSOR_NAME, model))


def adapter_base(model: str) -> str | None:
    """The checkpoint that `model` adapts, or `None` if it is no adapter."""
    if (path := find_adapter_config_file(model)) is None:
        return None
    try:
        base = json.loads(Path(path).read_bytes())["base_model_name_or_path"]
    except (ValueError, KeyError) as error:
        raise ValueError(f"{path}: is damaged") from error
    if not base or (Path(base).is_absolute() and not Path(base).exists()):
        raise FileNotFoundError(f"{path}: its base_model_name_or_path, {base}, does not exist")
    return base


def _holder_of(filename: str, model: str) -> str:
    """An adapter that was saved without its config or processor uses those of its base."""
    base = adapter_base(model)
    return base if base and not cached_file(model, filename, _raise_exceptions_for_missing_entries=False) else model


def load_config(model: str) -> PreTrainedConfig:
    """The config of one of our models for the checkpoint `model`, which may be a stock one or an adapter."""
    model = _holder_of(CONFIG_NAME, model)
    if kind := _CONVERTERS.get(PreTrainedConfig.get_config_dict(model)[0].get("model_type")):
        raise ValueError(f"{model}: not an inksift checkpoint; run `inksift convert {kind}` on it first")
    config = AutoConfig.from_pretrained(model, trust_remote_code=False)
    if type(config) is Idefics3Config:
        return TokenCorrIdefics3Config.from_pretrained(model)
    if type(config) not in MODELS:
        raise ValueError(f"{model}: a {config.model_type} model, where an inksift or Idefics3 one is needed")
    return config
