"""The three models at their released sizes, on random weights. Nothing is downloaded."""

import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

import inksift
from inksift.modeling.hardware import choose_dtype
from inksift.synthetic.samples import draw_invoice

from . import tiny_models

COMPRESSIONS = {
    "idefics3": ["none", "skip-blank", "tokencorr,keep_ratio=0.66"],
    "docowl": ["none", "skip-blank", "tokencorr,keep_ratio=0.66"],
    "visfocus": ["none"],
}


def _idefics3(processor):
    """SmolVLM-500M."""
    images, processor.image_seq_len = processor.image_processor, 64
    images.size, images.max_image_size = {"longest_edge": 2048}, {"longest_edge": 512}
    encoder = {"hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16}
    decoder = {"hidden_size": 960, "intermediate_size": 2560, "num_attention_heads": 15, "num_key_value_heads": 5}
    return inksift.TokenCorrIdefics3Config(
        vision_config=encoder | {"intermediate_size": 3072, "num_hidden_layers": 12},
        text_config=decoder | {"model_type": "llama", "num_hidden_layers": 32, "vocab_size": 49280},
        scale_factor=4,
        image_token_id=processor.image_token_id,
        pad_token_id=processor.tokenizer.pad_token_id,
    )


def _docowl(processor):
    config = inksift.TokenCorrDocOwlConfig(image_token_id=processor.image_token_id)
    processor.image_processor.size, processor.image_seq_length = {"height": 448, "width": 448}, config.image_seq_length
    return config


def _visfocus(processor):
    config = inksift.VisFocusConfig()
    processor.image_processor.size = dict(zip(("height", "width"), config.vision_config.image_size, strict=True))
    return config


def build(name, device, layers=None):
    """The model, with at most `layers` in a host's encoder and decoder, and a processor with a tiny vocabulary."""
    with tempfile.TemporaryDirectory() as folder:
        getattr(tiny_models, f"save_{name}")(Path(folder, "model"))
        processor = AutoProcessor.from_pretrained(Path(folder, "model"))
    processor.tokenizer.padding_side = "left"
    config = {"idefics3": _idefics3, "docowl": _docowl, "visfocus": _visfocus}[name](processor)
    for part in (config.vision_config, config.text_config) if layers and name in tiny_models.HOSTS else ():
        part.num_hidden_layers = min(part.num_hidden_layers, layers)
    torch.manual_seed(0)
    with device:
        return AutoModelForImageTextToText.from_config(config, dtype=choose_dtype(device)).eval(), processor


def invoices(model, processor, count):
    """The inputs for `count` drawn invoices, each a little lower on its page, so that no two have the same crops."""
    pages = [draw_invoice().rotate(0, translate=(0, 9 * index), fillcolor="white") for index in range(count)]
    return tiny_models.encode(processor, pages, ["What is the total due?"] * count).to(model.device, model.dtype)
