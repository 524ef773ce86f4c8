"""The model families, and loading any of them from a checkpoint or an adapter."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig, Idefics3Config, PreTrainedConfig
from transformers.utils import CONFIG_NAME, PROCESSOR_NAME, cached_file

from ..configuration.compression import CompressionConfig
from ..configuration.docowl import TokenCorrDocOwlConfig
from ..configuration.idefics3 import STOCK_TYPES, TokenCorrIdefics3Config
from ..configuration.visfocus import VisFocusConfig
from ..processing.docowl import TokenCorrDocOwlProcessor
from ..processing.idefics3 import TokenCorrIdefics3Processor
from ..processing.stock import load_stock_processor
from ..processing.visfocus import VisFocusProcessor
from ..transformers_internals import has_file
from .docowl.model import TokenCorrDocOwlForConditionalGeneration
from .idefics3 import TokenCorrIdefics3ForConditionalGeneration
from .pretrained import USUAL_HUB, Checkpoint, HubOptions, adapter_base, tagged_compression, with_adapter
from .visfocus.model import VisFocusForConditionalGeneration

# SmolVLM names its crops up to the sixth row and column.
MAX_LONGEST_EDGE = 3072
# Beside an adapter of a stock model. A `config.json` there would make Transformers look for a whole model.
SETTINGS_NAME = "inksift_settings.json"
SETTINGS_VERSION = 1
_SETTINGS = ("compression", "answer_instruction")
_CONVERTERS = {"mplug_docowl": "docowl", "vision-encoder-decoder": "donut"}


class ModelClasses(NamedTuple):
    model: Any
    processor: Any


# By config class. Each is registered with the Auto classes.
MODEL_CLASSES: dict[Any, ModelClasses] = {
    TokenCorrDocOwlConfig: ModelClasses(TokenCorrDocOwlForConditionalGeneration, TokenCorrDocOwlProcessor),
    TokenCorrIdefics3Config: ModelClasses(TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Processor),
    VisFocusConfig: ModelClasses(VisFocusForConditionalGeneration, VisFocusProcessor),
}


def is_stock_family(config: PreTrainedConfig) -> bool:
    """Whether Transformers has it as an image-text-to-text model that takes a prompt. Donut takes tags."""
    is_known = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and type(config) not in MODEL_CLASSES
    return is_known and config.model_type != "vision-encoder-decoder"


def check_downscale(model: str, config: PreTrainedConfig | None, longest_edge: int) -> None:
    """A served model has no `config`."""
    if not isinstance(longest_edge, int) or not 0 < longest_edge <= MAX_LONGEST_EDGE:
        raise ValueError(f"cannot scale pages to {longest_edge} pixels; the limit is {MAX_LONGEST_EDGE}")
    if type(config) in MODEL_CLASSES and not isinstance(config, Idefics3Config):
        raise ValueError(f"{model}: only Idefics3 models and stock ones can be downscaled; this one has its own size")


def load_model(
    model: str,
    config: Any,
    compression: CompressionConfig | None,
    dtype: str | torch.dtype,
    hub: HubOptions = USUAL_HUB,
    **kwargs: Any,
) -> Any:
    """The checkpoint `model`, in the class for `config`."""
    kwargs |= {"config": config, "dtype": dtype} | hub._asdict()
    if type(config) in MODEL_CLASSES:
        return read_weights(MODEL_CLASSES[type(config)].model, model, compression=compression, **kwargs)
    if compression is not None:
        config.compression = compression.to_dict()
    name, kwargs = with_adapter(model, kwargs)
    return read_weights(MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)], name, **kwargs)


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
    if type(config) not in MODEL_CLASSES:
        return load_stock_processor(model, config, **hub._asdict())
    return MODEL_CLASSES[type(config)].processor.from_pretrained(model, **hub._asdict())


def _holder_of(filename: str, model: str, hub: HubOptions) -> Checkpoint:
    """An adapter that was saved without its config or processor uses those of its base."""
    base = adapter_base(model, hub)
    return base if base and not has_file(model, filename, **hub._asdict()) else Checkpoint(model, hub)


def load_config(model: str, hub: HubOptions = USUAL_HUB) -> PreTrainedConfig:
    """The config for the checkpoint or adapter `model`. It is one of ours wherever ours can load those weights."""
    adapter = Checkpoint(model, hub) if adapter_base(model, hub) else None
    model, hub = _holder_of(CONFIG_NAME, model, hub)
    if kind := _CONVERTERS.get(PreTrainedConfig.get_config_dict(model, **hub._asdict())[0].get("model_type")):
        raise ValueError(f"{model}: not an inksift checkpoint; run `inksift convert {kind}` on it first")
    config = AutoConfig.from_pretrained(model, trust_remote_code=False, **hub._asdict())
    if config.model_type in STOCK_TYPES:
        config = TokenCorrIdefics3Config.from_pretrained(model, **hub._asdict())
    if adapter and (tagged := tagged_compression(adapter)):
        config.compression = tagged
    if type(config) not in MODEL_CLASSES and not is_stock_family(config):
        raise ValueError(f"{model}: a {config.model_type} model, where one from images and text to text is needed")
    if adapter and has_file(adapter.name, SETTINGS_NAME, **adapter.hub._asdict()):
        saved = json.loads(Path(cached_file(adapter.name, SETTINGS_NAME, **adapter.hub._asdict())).read_bytes())
        if (version := saved.pop("inksift_settings", None)) != SETTINGS_VERSION:
            raise ValueError(f"{adapter.name}: {SETTINGS_NAME} has format {version}, which needs a newer inksift")
        config.update(saved)
    return config


def save_adapter_config(config: PreTrainedConfig, folder: str | Path) -> None:
    """Saves the compression and the instruction that an adapter was trained for."""
    if type(config) in MODEL_CLASSES:
        config.save_pretrained(folder)
        return
    settings = {name: getattr(config, name) for name in _SETTINGS if hasattr(config, name)}
    Path(folder, SETTINGS_NAME).write_text(json.dumps({"inksift_settings": SETTINGS_VERSION} | settings, indent=2))
