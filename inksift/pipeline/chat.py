"""The pipeline of the decoder-only models, whose questions share a page's cache."""

import copy
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..configuration.compression import CompressionConfig, CompressionLike
from ..processing.prompts import encode_endings, encode_page_prompt
from .answers import COUNTS
from .document_qa import InksiftPipeline
from .page_cache import PrefilledPage, page_key


class ChatPipeline(InksiftPipeline):
    def _encode(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> dict[str, Any]:
        # The page is cropped later, and only if it is not in the cache.
        questions = [question + self.model.config.answer_instruction for question in questions]
        endings = [torch.tensor([ids]) for ids in encode_endings(self.processor, questions)]
        return {"page": page, "processor_kwargs": processor_kwargs, "endings": endings}

    def _forward(
        self, inputs: dict[str, Any], compression: CompressionLike | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        kwargs, beams = self._generation_arguments(**kwargs)
        settings = self.model.config.resolve_compression(compression), inputs["processor_kwargs"]
        key = page_key(inputs["page"], self.model, settings, self.image_processor, self.processor.chat_template)
        page = self._page_cache.get(key, lambda: self._prefill(inputs["page"], *settings))
        candidates = []
        for ending in inputs["endings"]:
            prompt = torch.cat([page.ids, ending], dim=1)
            # Generating extends the cache, so the original serves only a question that is the last to need it.
            is_last = ending is inputs["endings"][-1] and not self._page_cache.capacity
            cache = page.cache if is_last else copy.deepcopy(page.cache)
            cache.batch_repeat_interleave(beams)
            candidates.append(
                self._generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), cache=cache, **kwargs)
            )
        return {"candidates": candidates, "counts": page.counts}

    def _prefill(
        self, page: Image.Image, compression: CompressionConfig, processor_kwargs: dict[str, Any]
    ) -> PrefilledPage:
        inputs = self.ensure_tensor_on_device(**encode_page_prompt(self.processor, page, **processor_kwargs))
        output = self.model(**inputs, compression=compression, use_cache=True, logits_to_keep=1)
        counts = {name: int(output.compression[name].sum()) for name in COUNTS}
        return PrefilledPage(inputs["input_ids"][output.compression.keep_mask][None], output.cache, counts)

    def _decode(self, tokens: Tensor) -> list[str]:
        texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
        return [text.strip().removesuffix(".") for text in texts]
