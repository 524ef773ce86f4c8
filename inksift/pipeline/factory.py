"""`inksift.pipeline()`."""

import os
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, Idefics3Config, PreTrainedConfig

from ..configuration.compression import CompressionConfig, CompressionLike
from ..configuration.defaults import DEFAULT_MODEL
from ..configuration.idefics3 import TokenCorrIdefics3Config
from .document_qa import TASK, InksiftPipeline
from .hardware import choose_device, choose_dtype
from .registration import MODELS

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
        model: The folder or Hub id of an inksift checkpoint, or of a stock Idefics3 one such as SmolVLM.
        compression: A name or a [`CompressionConfig`], in place of the checkpoint's setting.
        device: By default the accelerator if there is one.
        dtype: By default the fastest on that device.
        kwargs: Defaults for every call, such as `max_new_tokens`.
    """
    model = os.fspath(model)
    device = choose_device(device)
    dtype = choose_dtype(device, dtype)
    compression = None if compression is None else CompressionConfig.parse(compression)
    config = load_config(model)
    config.resolve_compression(compression)
    model_class, processor_class, pipeline_class = MODELS[type(config)]
    processor = processor_class.from_pretrained(model)
    try:
        loaded, report = model_class.from_pretrained(
            model, config=config, compression=compression, dtype=dtype, output_loading_info=True
        )
    except SafetensorError as error:
        raise OSError(f"{model}: the weights are damaged: {error}") from error
    if report["missing_keys"]:
        raise ValueError(f"{model}: the checkpoint is incomplete; it lacks {min(report['missing_keys'])}")
    return pipeline_class(model=loaded, processor=processor, task=TASK, device=device, **kwargs)


def load_config(model: str) -> PreTrainedConfig:
    """The config of one of our models for the checkpoint `model`, which may be a stock one."""
    if kind := _CONVERTERS.get(PreTrainedConfig.get_config_dict(model)[0].get("model_type")):
        raise ValueError(f"{model}: not an inksift checkpoint; run `inksift convert {kind}` on it first")
    config = AutoConfig.from_pretrained(model, trust_remote_code=False)
    if type(config) is Idefics3Config:
        return TokenCorrIdefics3Config.from_pretrained(model)
    if type(config) not in MODELS:
        raise ValueError(f"{model}: a {config.model_type} model, where an inksift or Idefics3 one is needed")
    return config
