"""The pipeline of the decoder-only models, whose questions share a page's cache."""

import copy
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..configuration.compression import CompressionLike
from ..processing.prompts import encode_prompts
from .document_qa import InksiftPipeline

_COUNTS = ("patches", "patches_kept", "tokens", "tokens_kept")


class ChatPipeline(InksiftPipeline):
    def _encode(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> dict[str, Any]:
        questions = [question + self.model.config.answer_instruction for question in questions]
        inputs, endings = encode_prompts(self.processor, page, questions, **processor_kwargs)
        return {"page": dict(inputs), "endings": [torch.tensor([ids]) for ids in endings]}

    def _forward(
        self, inputs: dict[str, Any], compression: CompressionLike | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        kwargs, beams = self._generation_arguments(**kwargs)
        page = self.model(**inputs["page"], compression=compression, use_cache=True, logits_to_keep=1)
        page.cache.batch_repeat_interleave(beams)
        page_ids = inputs["page"]["input_ids"][page.compression.keep_mask][None]
        candidates = []
        for ending in inputs["endings"]:
            prompt = torch.cat([page_ids, ending], dim=1)
            # Generating extends the cache, so only the last question may have the original.
            cache = page.cache if ending is inputs["endings"][-1] else copy.deepcopy(page.cache)
            candidates.append(
                self._generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), cache=cache, **kwargs)
            )
        return {"candidates": candidates, "counts": {name: int(page.compression[name].sum()) for name in _COUNTS}}

    def _decode(self, tokens: Tensor) -> list[str]:
        texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
        return [text.strip().removesuffix(".") for text in texts]
