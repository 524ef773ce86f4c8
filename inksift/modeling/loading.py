"""The model families, and loading any of them from a checkpoint or an adapter."""

from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, Idefics3Config, PreTrainedConfig
from transformers.utils import CONFIG_NAME, PROCESSOR_NAME

from ..configuration.compression import CompressionConfig
from ..configuration.docowl import TokenCorrDocOwlConfig
from ..configuration.idefics3 import TokenCorrIdefics3Config
from ..configuration.visfocus import VisFocusConfig
from ..processing.docowl import TokenCorrDocOwlProcessor
from ..processing.idefics3 import TokenCorrIdefics3Processor
from ..processing.visfocus import VisFocusProcessor
from ..transformers_internals import has_file
from .docowl.model import TokenCorrDocOwlForConditionalGeneration
from .idefics3 import TokenCorrIdefics3ForConditionalGeneration
from .pretrained import USUAL_HUB, Checkpoint, HubOptions, adapter_base
from .visfocus.model import VisFocusForConditionalGeneration

# SmolVLM names its crops up to the sixth row and column.
MAX_LONGEST_EDGE = 3072
_CONVERTERS = {"mplug_docowl": "docowl", "vision-encoder-decoder": "donut"}


class Family(NamedTuple):
    model: Any
    processor: Any


# By config class. Each is registered with the Auto classes.
FAMILIES: dict[Any, Family] = {
    TokenCorrDocOwlConfig: Family(TokenCorrDocOwlForConditionalGeneration, TokenCorrDocOwlProcessor),
    TokenCorrIdefics3Config: Family(TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Processor),
    VisFocusConfig: Family(VisFocusForConditionalGeneration, VisFocusProcessor),
}


def check_downscale(model: str, config: PreTrainedConfig, longest_edge: int) -> None:
    if longest_edge > MAX_LONGEST_EDGE:
        raise ValueError(f"cannot scale pages to {longest_edge} pixels; the limit is {MAX_LONGEST_EDGE}")
    if not isinstance(config, Idefics3Config):
        raise ValueError(f"{model}: only Idefics3 models can be downscaled, since the others choose their own size")


def load_model(
    model: str,
    config: Any,
    compression: CompressionConfig | None,
    dtype: str | torch.dtype,
    hub: HubOptions = USUAL_HUB,
    **kwargs: Any,
) -> Any:
    """The checkpoint `model`, in the class for `config`."""
    kwargs |= {"config": config, "compression": compression, "dtype": dtype}
    return read_weights(FAMILIES[type(config)].model, model, **hub._asdict(), **kwargs)


def read_weights(model_class: Any, model: str, **kwargs: Any) -> Any:
    """`from_pretrained`, refusing a checkpoint that lacks any weight."""
    try:
        loaded, report = model_class.from_pretrained(model, output_loading_info=True, **kwargs)
    except SafetensorError as error:
        raise OSError(f"{model}: the weights are damaged: {error}") from error
    if report["missing_keys"]:
        raise ValueError(f"{model}: the checkpoint is incomplete; it lacks {min(report['missing_keys'])}")
    return loaded


def load_processor(model: str, config: PreTrainedConfig, hub: HubOptions = USUAL_HUB) -> Any:
    model, hub = _holder_of(PROCESSOR_NAME, model, hub)
    return FAMILIES[type(config)].processor.from_pretrained(model, **hub._asdict())


def _holder_of(filename: str, model: str, hub: HubOptions) -> Checkpoint:
    """An adapter that was saved without its config or processor uses those of its base."""
    base = adapter_base(model, hub)
    return base if base and not has_file(model, filename, **hub._asdict()) else Checkpoint(model, hub)


def load_config(model: str, hub: HubOptions = USUAL_HUB) -> PreTrainedConfig:
    """The config of one of our models for the checkpoint `model`, which may be a stock one or an adapter."""
    model, hub = _holder_of(CONFIG_NAME, model, hub)
    if kind := _CONVERTERS.get(PreTrainedConfig.get_config_dict(model, **hub._asdict())[0].get("model_type")):
        raise ValueError(f"{model}: not an inksift checkpoint; run `inksift convert {kind}` on it first")
    config = AutoConfig.from_pretrained(model, trust_remote_code=False, **hub._asdict())
    if type(config) is Idefics3Config:
        return TokenCorrIdefics3Config.from_pretrained(model, **hub._asdict())
    if type(config) not in FAMILIES:
        raise ValueError(f"{model}: a {config.model_type} model, where an inksift or Idefics3 one is needed")
    return config
