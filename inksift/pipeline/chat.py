"""The pipeline of the decoder-only models, whose questions share a page's cache."""

import contextlib
import copy
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..configuration.compression import CompressionConfig, CompressionLike
from ..modeling.decoder_attention import fastest_attention, recording_attention
from ..modeling.host import CompressionReport
from ..processing.prompts import encode_endings, encode_page_prompt
from ..processing.sheets import sheet_for
from .answers import COUNTS
from .document_qa import InksiftPipeline
from .evidence import on_page, reading_map
from .page_cache import page_key
from .ready_page import PrefilledPage, ProbedPage, ReadyPage


class ChatPipeline(InksiftPipeline):
    def _encode(self, page: Image.Image, questions: list[str], **processor_kwargs: Any) -> dict[str, Any]:
        # The page is cropped later, and only if it is not in the cache.
        prompts = [question + self.model.config.answer_instruction for question in questions]
        endings = [torch.tensor([ids]) for ids in encode_endings(self.processor, prompts)]
        return {"page": page, "processor_kwargs": processor_kwargs, "questions": questions, "endings": endings}

    def _forward(
        self, inputs: dict[str, Any], compression: CompressionLike | None = None, locate: bool = False, **kwargs: Any
    ) -> dict[str, Any]:
        # Other generation arguments may count the padding in a batch, or follow a single sequence.
        batch_size = inputs.get("batch_size", 1) if kwargs.keys() <= {"max_new_tokens", "top_k"} else 1
        kwargs, beams = self._generation_arguments(**kwargs)
        settings = self.model.config.resolve_compression(compression), inputs["processor_kwargs"]
        key = page_key(inputs["page"], self.model, settings, self.image_processor, self.processor.chat_template)
        endings = dict(zip(inputs["questions"], inputs["endings"], strict=True))
        distinct, step = list(endings), batch_size if beams == 1 and not settings[0].follows_question else 1
        found: dict[str, tuple[Tensor, Tensor]] = {}
        fits: dict[str, float] = {}
        maps: dict[str, list[Tensor]] = {}
        with fastest_attention(self.model) if settings[0].is_active else contextlib.nullcontext():
            ready = self._page_cache.get(key, lambda: self._prefill(inputs["page"], *settings))
            for start in range(0, len(distinct), step):
                batch = distinct[start : start + step]
                page = ready.prefill(endings[batch[0]]) if isinstance(ready, ProbedPage) else ready
                if inputs.get("has_rivals"):
                    fits |= {question: self._fit(page, question) for question in batch}
                # Generating extends the cache, so the original serves only the questions that are last to need it.
                is_last = page is not ready or (batch[-1] == distinct[-1] and not self._page_cache.capacity)
                cache = page.cache if is_last and not locate else copy.deepcopy(page.cache)
                cache.batch_repeat_interleave(beams * len(batch))
                prompts = _prompts(page, [endings[question] for question in batch])
                tokens, scores = (each.chunk(len(batch)) for each in self._generate(**prompts, cache=cache, **kwargs))
                for question, answers, probabilities in zip(batch, tokens, scores, strict=True):
                    found[question] = answers, probabilities
                    if locate:
                        maps[question] = [self._reading_map(page, endings[question], answer) for answer in answers]
        return {
            "candidates": [found[question] for question in inputs["questions"]],
            "counts": page.counts,
            "maps": [maps[question] for question in inputs["questions"] if maps],
            "fits": [fits[question] for question in inputs["questions"] if fits],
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
    ) -> ReadyPage:
        sheet, processor_kwargs = sheet_for(self.processor, page, compression, processor_kwargs)
        inputs = self.ensure_tensor_on_device(**self._page_inputs(sheet.image, processor_kwargs))
        if compression.follows_question:
            probe, report = self.model._probe(compression, inputs)
            token_map = on_page(self.model._token_map(inputs, report), sheet)
            return ProbedPage(inputs["input_ids"], probe, _counts(report), token_map)
        output = self.model(**inputs, compression=compression, use_cache=True, logits_to_keep=1)
        report = output.compression
        ids = inputs["input_ids"][report.keep_mask][None]
        return PrefilledPage(ids, output.cache, _counts(report), on_page(self.model._token_map(inputs, report), sheet))

    def _page_inputs(self, page: Image.Image, processor_kwargs: dict[str, Any]) -> dict[str, Tensor]:
        return dict(encode_page_prompt(self.processor, page, **processor_kwargs))

    def _decode(self, tokens: Tensor) -> list[str]:
        texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
        return [text.strip().removesuffix(".").rstrip() for text in texts]


def _counts(report: CompressionReport) -> dict[str, int]:
    return {name: int(report[name].sum()) for name in COUNTS}


def _prompts(page: PrefilledPage, endings: list[Tensor]) -> dict[str, Tensor]:
    """A row for each of `endings`, (1, length). The padding comes after the page, whose cache all rows share."""
    ids = pad_sequence([ending[0] for ending in endings], batch_first=True, padding_value=-1, padding_side="left")
    ids = torch.cat([page.ids.expand(len(ids), -1), ids], dim=1)
    # A token that the prompt has anyway changes no repetition penalty.
    return {"input_ids": ids.where(ids >= 0, ids[:, -1:]), "attention_mask": (ids >= 0).long()}
