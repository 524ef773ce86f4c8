"""Stock Donut and Pix2Struct, the peers in the VisFocus paper, which `inksift eval` scores beside our models."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..configuration.compression import CompressionConfig, CompressionLike
from ..processing.prompts import encode_literally
from ..sifting.sheet import Sheet
from .generative import PROCESSOR_LOCK, GenerativeReader
from .reader import Reading, ReadingOptions


class PeerReader(GenerativeReader):
    """Each question is a call of the stock `generate`. There is no compression, and nothing is counted."""

    def resolve_compression(self, setting: CompressionLike | None) -> CompressionConfig:
        return CompressionConfig("none")

    def read(self, sheet: Sheet, questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        with PROCESSOR_LOCK:
            encoded = self._encode(sheet.image, options.prompts(questions))
        generated = (self._generate(options, **self._on_device(inputs))[0] for inputs in encoded)
        return [
            [Reading(text, probability, truncated=cut) for text, probability, _, cut in answers]
            for answers in generated
        ]

    @abstractmethod
    def _encode(self, page: Image.Image, questions: Sequence[str]) -> list[Any]:
        """The model's inputs for each question."""


class DonutReader(PeerReader):
    def _encode(self, page: Image.Image, questions: Sequence[str]) -> list[Any]:
        pixels = self.processor.image_processor(page, return_tensors="pt")["pixel_values"].to(self.model.dtype)
        around = "<s_docvqa><s_question>", "</s_question><s_answer>"
        prompts = (encode_literally(self.processor.tokenizer, question, *around) for question in questions)
        return [{"pixel_values": pixels, "decoder_input_ids": torch.tensor([ids])} for ids in prompts]

    def _decode(self, tokens: Tensor) -> list[str]:
        return [text.partition("</s_answer>")[0].strip() for text in super()._decode(tokens)]


class Pix2StructReader(PeerReader):
    def _encode(self, page: Image.Image, questions: Sequence[str]) -> list[Any]:
        return [self.processor(images=page, text=text, return_tensors="pt").to(self.model.dtype) for text in questions]
