"""`inksift convert swin-t5`: builds an untrained VisFocus from a pretrained SwinV2 and T5."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers import Swinv2Model, T5ForConditionalGeneration, T5Tokenizer, ViTImageProcessorPil
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from ..configuration.visfocus import SWIN_DEFAULTS, VisFocusConfig
from ..modeling.visfocus.model import VisFocusForConditionalGeneration
from ..processing.visfocus import VisFocusProcessor
from .checkpoint import Converted
from .source import Source
from .weights import load_stock, rename

_SUMMARY = (
    "A [VisFocus](https://huggingface.co/papers/2407.12594) model. **It has not been trained**: its ViLMA layers and "
    "projector are random, so its answers mean nothing until you train it. Its T5 is `{t5}`, under that model's terms."
)


def convert(source: Source, t5_source: Source, image_size: Sequence[int] | None = None) -> Converted:
    """
    Build a VisFocus model from pretrained backbones. Its ViLMA layers and projector are random and need training.

    Args:
        source: A SwinV2 checkpoint without absolute position embeddings.
        t5_source: A T5 v1.0 checkpoint, for both the language model and the prompt encoder.
        image_size: The (height, width) of the model's pages in pixels, by default the paper's 1536 x 768.
    """
    source.read_config("swinv2")
    if t5_source.read_config("t5").get("tie_word_embeddings") is False:
        raise ValueError(f"{t5_source.location}: has its own output layer; use a T5 v1.0 such as google-t5/t5-small")
    swin = load_stock(Swinv2Model, source, unused=r"classifier\..*", add_pooling_layer=False)
    if swin.config.use_absolute_embeddings:
        raise ValueError(f"{source.location}: has absolute position embeddings, which fit only its own image size")
    t5 = load_stock(T5ForConditionalGeneration, t5_source)

    vision = copy.deepcopy(swin.config)
    vision.update({name: SWIN_DEFAULTS[name] for name in ("window_size", "drop_path_rate")})
    vision.update({"image_size": list(image_size or SWIN_DEFAULTS["image_size"]), "attention_probs_dropout_prob": 0.0})
    vision.update({"id2label": {}, "label2id": {}})
    # The task token takes the first row of T5's embeddings that the tokenizer does not use, if there is one.
    spare = len(load_t5_tokenizer(t5_source))
    task = [spare] * (spare < t5.config.vocab_size) + [t5.config.eos_token_id]
    config = VisFocusConfig(vision_config=vision, text_config=t5.config, task_token_ids=task)

    model = assemble(config, swin, t5, t5)
    model.generation_config.max_new_tokens = 256
    return Converted(model, build_processor(config, t5_source), _SUMMARY.format(t5=t5_source.name))


def assemble(config: VisFocusConfig, swin: Any, language_model: Any, t5: Any) -> VisFocusForConditionalGeneration:
    """
    Build a VisFocus model, and copy the weights of stock models into it. The rest is random, from a fixed seed.

    Args:
        config: The new model's config. Its sub-configs are updated in place with the dtype of `language_model`.
        swin: The `Swinv2Model` or `DonutSwinModel` that becomes the vision encoder.
        language_model: The T5, or Donut's mBART decoder.
        t5: The T5 whose encoder becomes the prompt encoder.
    """
    for name in config.sub_configs:
        getattr(config, name).update({"name_or_path": "", "dtype": language_model.dtype})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = VisFocusForConditionalGeneration(config).to(language_model.dtype)
    moved = [(r"encoder\.layers\.(\d+)\.downsample", r"merges.\1")]
    new = {key: tensor for key, tensor in model.vision_model.state_dict().items() if key.startswith("vilma.")}
    model.vision_model.load_state_dict(new | {rename(key, moved): value for key, value in swin.state_dict().items()})
    model.language_model.load_state_dict(language_model.state_dict())
    assert model.prompt_encoder is not None
    model.prompt_encoder.encoder.load_state_dict(t5.encoder.state_dict())
    return model


def load_t5_tokenizer(source: Source) -> T5Tokenizer:
    """Load the T5 tokenizer of `source`, which needs either `tokenizer.json` or `spiece.model`."""
    path = source.find_cached("tokenizer.json") or source.require("spiece.model")
    try:
        return T5Tokenizer.from_pretrained(source.location)
    except Exception as error:  # Transformers tries several readers, each with its own errors.
        raise ValueError(f"{path}: is damaged, or not a T5 tokenizer") from error


def build_processor(config: VisFocusConfig, tokenizer_source: Source) -> VisFocusProcessor:
    """Build the processor of a SwinV2 VisFocus, for the image size in `config` and with a source's T5 tokenizer."""
    size = dict(zip(("height", "width"), config.image_size, strict=True))
    images = ViTImageProcessorPil(
        size=size, image_mean=IMAGENET_DEFAULT_MEAN, image_std=IMAGENET_DEFAULT_STD, do_convert_rgb=True
    )
    return VisFocusProcessor(images, load_t5_tokenizer(tokenizer_source))
