"""Readers for stock Donut and Pix2Struct, the VisFocus paper's baselines, which `inksift eval` can score."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..configuration.compression import CompressionConfig, CompressionLike
from ..processing.prompts import encode_literally
from .generative import PROCESSOR_LOCK, GenerativeReader, by_request
from .reader import Reading, Request


class BaselineReader(GenerativeReader):
    """The base of readers that give each question to the stock `generate`, with no compression and no `Cost`."""

    is_ocr_free = True

    def resolve_compression(self, setting: CompressionLike | None) -> CompressionConfig:
        """Return no compression, whatever `setting` asks for."""
        return CompressionConfig("none")

    def read_batch(self, requests: Sequence[Request]) -> list[list[list[Reading]]]:
        """Encode each question as its own prompt, and generate the answers, batching prompts of the same shape."""
        with PROCESSOR_LOCK:
            encoded = [self._encode(each.sheet.image, each.options.prompts(each.questions)) for each in requests]
        inputs = [each for on_page in encoded for each in on_page]
        options = [request.options for request in requests for _ in request.questions]
        generated = self._generate_each(inputs, [None] * len(inputs), options)
        return by_request([[Reading(text, p, truncated=cut) for text, p, cut in each] for each in generated], requests)

    @abstractmethod
    def _encode(self, page: Image.Image, questions: Sequence[str]) -> list[Any]:
        """Return the model's inputs for each question."""


class DonutReader(BaselineReader):
    """The reader of Donut, which prompts the decoder with the tags of the DocVQA task."""

    def _encode(self, page: Image.Image, questions: Sequence[str]) -> list[Any]:
        pixels = self.processor.image_processor(page, return_tensors="pt")["pixel_values"].to(self.model.dtype)
        around = "<s_docvqa><s_question>", "</s_question><s_answer>"
        prompts = (encode_literally(self.processor.tokenizer, question, *around) for question in questions)
        return [{"pixel_values": pixels, "decoder_input_ids": torch.tensor([ids])} for ids in prompts]

    def _decode(self, tokens: Tensor) -> list[str]:
        return [text.partition("</s_answer>")[0].strip() for text in super()._decode(tokens)]


class Pix2StructReader(BaselineReader):
    """The reader of Pix2Struct, whose processor draws the question on the page."""

    def _encode(self, page: Image.Image, questions: Sequence[str]) -> list[Any]:
        return [self.processor(images=page, text=text, return_tensors="pt").to(self.model.dtype) for text in questions]
