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
from .evidence import reading_map, recording_attention
from .page_cache import PrefilledPage, page_key


class ChatPipeline(InksiftPipeline):
    def _encode(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> dict[str, Any]:
        # The page is cropped later, and only if it is not in the cache.
        prompts = [question + self.model.config.answer_instruction for question in questions]
        endings = [torch.tensor([ids]) for ids in encode_endings(self.processor, prompts)]
        return {"page": page, "processor_kwargs": processor_kwargs, "questions": questions, "endings": endings}

    def _forward(
        self, inputs: dict[str, Any], compression: CompressionLike | None = None, locate: bool = False, **kwargs: Any
    ) -> dict[str, Any]:
        kwargs, beams = self._generation_arguments(**kwargs)
        settings = self.model.config.resolve_compression(compression), inputs["processor_kwargs"]
        key = page_key(inputs["page"], self.model, settings, self.image_processor, self.processor.chat_template)
        page = self._page_cache.get(key, lambda: self._prefill(inputs["page"], *settings))
        fits = [self._fit(page, question) for question in inputs["questions"]] if inputs.get("has_rivals") else []
        candidates, maps = [], []
        for ending in inputs["endings"]:
            prompt = torch.cat([page.ids, ending], dim=1)
            # Generating extends the cache, so the original serves only a question that is the last to need it.
            is_last = ending is inputs["endings"][-1] and not self._page_cache.capacity and not locate
            cache = page.cache if is_last else copy.deepcopy(page.cache)
            cache.batch_repeat_interleave(beams)
            candidates.append(
                self._generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), cache=cache, **kwargs)
            )
            if locate:
                maps.append([self._reading_map(page, ending, tokens) for tokens in candidates[-1][0]])
        return {
            "candidates": candidates,
            "counts": page.counts,
            "maps": maps,
            "fits": fits,
            "size": inputs["page"].size,
        }

    def _fit(self, page: PrefilledPage, question: str) -> float:
        """The log-probability that the question goes on as it does, after the page and its own first token."""
        ids = self.processor.tokenizer.encode(question, add_special_tokens=False, split_special_tokens=True)
        if len(ids) < 2:
            return 0.0
        tokens = page.ids.new_tensor(ids)
        logits = self.model(input_ids=tokens[None, :-1], cache=copy.deepcopy(page.cache)).logits[0].float()
        return -float(torch.nn.functional.cross_entropy(logits, tokens[1:].to(logits.device), reduction="sum"))

    def _reading_map(self, page: PrefilledPage, ending: Tensor, tokens: Tensor) -> Tensor:
        """Where the decoder looked to write `tokens`, (new,), after `ending`, (1, length): (rows, columns)."""
        tokens = self._before_end(tokens)
        ids = torch.cat([ending, tokens[None, :-1]], dim=1)
        with recording_attention(self.model):
            output = self.model(input_ids=ids, cache=copy.deepcopy(page.cache), output_attentions=True)
        return reading_map([layer[0, :, -len(tokens) :] for layer in output.attentions], page.token_map)

    def _prefill(
        self, page: Image.Image, compression: CompressionConfig, processor_kwargs: dict[str, Any]
    ) -> PrefilledPage:
        inputs = self.ensure_tensor_on_device(**encode_page_prompt(self.processor, page, **processor_kwargs))
        output = self.model(**inputs, compression=compression, use_cache=True, logits_to_keep=1)
        counts = {name: int(output.compression[name].sum()) for name in COUNTS}
        ids = inputs["input_ids"][output.compression.keep_mask][None]
        return PrefilledPage(ids, output.cache, counts, self.model._token_map(inputs, output.compression))

    def _decode(self, tokens: Tensor) -> list[str]:
        texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
        return [text.strip().removesuffix(".") for text in texts]
