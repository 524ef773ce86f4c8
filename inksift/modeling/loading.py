"""Loading the config, model and processor of any supported model, from a checkpoint or an adapter."""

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
from .docowl.backbone import DocOwlModel
from .docowl.model import TokenCorrDocOwlForConditionalGeneration
from .idefics3 import TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Model
from .pretrained import USUAL_HUB, Checkpoint, HubOptions, adapter_base, tagged_compression, with_adapter
from .visfocus.model import VisFocusForConditionalGeneration

# SmolVLM has tags for crops only up to the sixth row and column, and a crop is 512 pixels wide.
MAX_LONGEST_EDGE = 3072
# The file for inksift's settings beside an adapter of a stock model. A `config.json` there would make Transformers
# look for a whole model.
SETTINGS_NAME = "inksift_settings.json"
SETTINGS_VERSION = 1
_SETTINGS = ("compression", "answer_instruction")
# The model types that must be converted first, and the kind of `inksift convert` for each.
_CONVERTERS = {"mplug_docowl": "docowl", "vision-encoder-decoder": "donut"}


class ModelClasses(NamedTuple):
    """The model class, the processor class and the class for `AutoModel` that go with one of inksift's configs."""

    model: Any
    processor: Any
    base_model: Any


# inksift's own models, by config class. Each is registered with the Auto classes.
MODEL_CLASSES: dict[Any, ModelClasses] = {
    TokenCorrDocOwlConfig: ModelClasses(
        TokenCorrDocOwlForConditionalGeneration, TokenCorrDocOwlProcessor, DocOwlModel
    ),
    TokenCorrIdefics3Config: ModelClasses(
        TokenCorrIdefics3ForConditionalGeneration, TokenCorrIdefics3Processor, TokenCorrIdefics3Model
    ),
    # Its head is inside its language model, so it has no class without one.
    VisFocusConfig: ModelClasses(
        VisFocusForConditionalGeneration, VisFocusProcessor, VisFocusForConditionalGeneration
    ),
}


def is_stock_family(config: PreTrainedConfig) -> bool:
    """
    Return whether `config` is for one of Transformers' own image-text-to-text models, and not one of inksift's.

    Vision encoder-decoders such as Donut do not count, since they take task tags rather than a prompt.
    """
    is_known = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and type(config) not in MODEL_CLASSES
    return is_known and config.model_type != "vision-encoder-decoder"


def check_downscale(model: str, config: PreTrainedConfig | None, longest_edge: int) -> None:
    """
    Raise `ValueError` unless a model's pages can be scaled down to the given size.

    Args:
        model: How an error message refers to the model.
        config: The model's config, or `None` for a model behind a server. DocOwl and VisFocus are refused.
        longest_edge: The length in pixels of a page's longer side, at most `MAX_LONGEST_EDGE`.
    """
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
    """
    Load a checkpoint, or an adapter on its base, into the model class that goes with `config`.

    Args:
        model: A folder or a Hub id.
        config: The model's config, as `load_config` returns it.
        compression: The compression to set in `config`, or `None` to keep the saved one.
        dtype: The dtype to load the weights in, or `"auto"` for the saved one.
        hub: Where and how the files are fetched.
        **kwargs: Further arguments for `from_pretrained`.
    """
    kwargs |= {"config": config, "dtype": dtype} | hub._asdict()
    if type(config) in MODEL_CLASSES:
        return read_weights(MODEL_CLASSES[type(config)].model, model, compression=compression, **kwargs)
    if compression is not None:
        config.compression = compression.to_dict()
    name, kwargs = with_adapter(model, kwargs)
    return read_weights(MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)], name, **kwargs)


def read_weights(model_class: Any, model: str, **kwargs: Any) -> Any:
    """
    Load the checkpoint `model` with `model_class.from_pretrained`, and refuse it if any weight is missing.

    Raises:
        OSError: If the weights are damaged.
        ValueError: If the checkpoint lacks a weight, which Transformers would fill with random values.
    """
    try:
        loaded, report = model_class.from_pretrained(model, output_loading_info=True, **kwargs)
    except SafetensorError as error:
        raise OSError(f"{model}: the weights are damaged: {error}") from error
    if report["missing_keys"]:
        raise ValueError(f"{model}: the checkpoint is incomplete; it lacks {min(report['missing_keys'])}")
    return loaded


def load_processor(model: str, config: PreTrainedConfig, hub: HubOptions = USUAL_HUB) -> Any:
    """
    Load the processor that goes with `config` from the checkpoint `model`, fetching it as `hub` says.

    An adapter that was saved without a processor uses its base model's.
    """
    model, hub = _holder_of(PROCESSOR_NAME, model, hub)
    if type(config) not in MODEL_CLASSES:
        return load_stock_processor(model, config, **hub._asdict())
    return MODEL_CLASSES[type(config)].processor.from_pretrained(model, **hub._asdict())


def _holder_of(filename: str, model: str, hub: HubOptions) -> Checkpoint:
    """Return the checkpoint to read `filename` from: `model`, or its base if it is an adapter without that file."""
    base = adapter_base(model, hub)
    return base if base and not has_file(model, filename, **hub._asdict()) else Checkpoint(model, hub)


def load_config(model: str, hub: HubOptions = USUAL_HUB) -> PreTrainedConfig:
    """
    Load the config of the checkpoint or adapter `model`, with any settings that an adapter saved.

    The config is one of inksift's classes whenever inksift's own model can load the weights, as for a stock SmolVLM.

    Raises:
        ValueError: If the checkpoint must be converted first, is not an image-text-to-text model, or has settings in
            an unknown format.
    """
    adapter = Checkpoint(model, hub) if adapter_base(model, hub) else None
    model, hub = _holder_of(CONFIG_NAME, model, hub)
    kind = _CONVERTERS.get(PreTrainedConfig.get_config_dict(model, **hub._asdict())[0].get("model_type"))
    if kind:
        raise ValueError(f"{model}: not an inksift checkpoint; run `inksift convert {kind}` on it first")
    config = AutoConfig.from_pretrained(model, trust_remote_code=False, **hub._asdict())
    if config.model_type in STOCK_TYPES:
        config = TokenCorrIdefics3Config.from_pretrained(model, **hub._asdict())
    if adapter and (tagged := tagged_compression(adapter)):
        config.compression = tagged
    elif adapter and adapter.name != model and isinstance(config, TokenCorrIdefics3Config):
        # An adapter that records nothing was not trained on excerpts.
        config.compression = config.compression.on_sheets()
    if type(config) not in MODEL_CLASSES and not is_stock_family(config):
        raise ValueError(f"{model}: a {config.model_type} model, where one from images and text to text is needed")
    if adapter and has_file(adapter.name, SETTINGS_NAME, **adapter.hub._asdict()):
        saved = json.loads(Path(cached_file(adapter.name, SETTINGS_NAME, **adapter.hub._asdict())).read_bytes())
        version = saved.pop("inksift_settings", None)
        if version != SETTINGS_VERSION:
            raise ValueError(f"{adapter.name}: {SETTINGS_NAME} has format {version}, which needs a newer inksift")
        config.update(saved)
    return config


def save_adapter_config(config: PreTrainedConfig, folder: str | Path) -> None:
    """
    Save the compression and the answer instruction that an adapter was trained for into its `folder`.

    One of inksift's configs is saved whole. For a stock model, only those two settings go into `SETTINGS_NAME`.
    """
    if type(config) in MODEL_CLASSES:
        config.save_pretrained(folder)
        return
    settings = {name: getattr(config, name) for name in _SETTINGS if hasattr(config, name)}
    Path(folder, SETTINGS_NAME).write_text(json.dumps({"inksift_settings": SETTINGS_VERSION} | settings, indent=2))
