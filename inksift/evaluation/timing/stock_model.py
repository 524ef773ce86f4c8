"""The baseline of the benchmarks: a model that is run as its card shows, through its processor and `generate`."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers import BatchFeature, Idefics3Config, Idefics3ForConditionalGeneration, Idefics3Processor

from ...configuration.compression import CompressionConfig
from ...modeling.loading import load_config, load_model, load_processor
from ...modeling.pretrained import adapter_base
from ...processing.families import instruction_of
from ...processing.stock import chat_about, encode_chats


class StockModel:
    """
    A model with Transformers' stock classes where it has them, or else with inksift's and no compression.

    The attribute `encode(pages, question)` makes a batch for `answer`. It holds no reference to the model, so a data
    loader's worker can run it.

    Args:
        name: A folder or Hub id.
        device: The device to run on.
        dtype: The dtype of the weights.
    """

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        config = load_config(name)
        if isinstance(config, Idefics3Config) and adapter_base(name) is None:
            stock = Idefics3Config(**{key: value for key, value in config.to_dict().items() if key != "model_type"})
            model = Idefics3ForConditionalGeneration.from_pretrained(name, config=stock, dtype=dtype)
            self.processor = Idefics3Processor.from_pretrained(name)
        else:
            model = load_model(name, config, CompressionConfig("none"), dtype)
            self.processor = load_processor(name, config)
        self.model = model.to(device)
        instruction = "" if config.is_encoder_decoder else instruction_of(config)
        self.encode = functools.partial(_encode, self.processor, instruction)

    def answer(self, inputs: BatchFeature, max_new_tokens: int) -> list[str]:
        """Generate a greedy answer of at most `max_new_tokens` tokens for each row of `inputs`."""
        inputs = inputs.to(self.model.device, self.model.dtype)
        tokens = self.model.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False)
        start = 0 if self.model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        return self.processor.post_process_image_text_to_text(tokens[:, start:])


def _encode(processor: Any, instruction: str, pages: Sequence[Image.Image], question: str) -> BatchFeature:
    text = question + instruction
    if processor.chat_template is None:
        return processor(images=list(pages), text=[text] * len(pages), padding=True, return_tensors="pt")
    chats = [chat_about(processor, page, [text]) for page in pages]
    return encode_chats(processor, chats, padding=True, padding_side="left")
