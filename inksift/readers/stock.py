"""The reader of image-text-to-text models that inksift has no class for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..configuration.compression import CompressionConfig, CompressionLike
from ..configuration.idefics3 import STOCK_TYPES
from ..modeling.shared_rows import PreallocatedCache, shares_rows
from ..processing.families import family_of, instruction_of
from ..processing.sheets import processor_arguments
from ..processing.stock import encode_question
from ..transformers_internals import has_adapter
from .cached import CachedReader, EncodedQuestion, PageQuestions
from .generative import OWN_FEEDING, PROCESSOR_LOCK
from .lru_cache import digest_of
from .page_cache import PrefilledPage
from .reader import Cost, Reading, ReadingOptions, Request


class StockReader(CachedReader):
    """The reader of an unmodified Transformers image-text-to-text model."""

    def read_batch(self, requests: Sequence[Request]) -> list[list[list[Reading]]]:
        """Answer from each page's cache if the model and the settings allow it, and otherwise from whole prompts."""
        requests = [replace(each, options=_greedy(each.options)) for each in requests]
        options = requests[0].options
        needs_own_cache = any(self._setting(name, options) for name in (*OWN_FEEDING, "token_healing"))
        needs_own_cache |= "cache_implementation" in options.generate_kwargs
        if needs_own_cache or not self.shares_cache:
            return self._read_whole_prompts(requests)
        state = self.state()
        rows = [self._row(each, state) for each in requests]
        return [
            [
                [Reading(text, p, sum(fit), row.page.cost, cut) for text, p, cut in each.answers]
                for each, fit in zip(answered, self._own_fits(request, [each.fit for each in answered]), strict=True)
            ]
            for request, row, answered in zip(requests, rows, self._answer(rows), strict=True)
        ]

    def resolve_compression(self, setting: CompressionLike | None) -> CompressionConfig:
        """Give a SmolVLM that nobody has tuned its usual default, `focus`, whichever class has loaded it."""
        config = self.model.config
        is_as_published = not (hasattr(config, "compression") or has_adapter(self.model))
        if setting is None and config.model_type in STOCK_TYPES and is_as_published:
            setting = "focus"
        return super().resolve_compression(setting)

    @property
    def shares_cache(self) -> bool:
        """Whether the model's family is listed in `FAMILIES` as able to share a page's cache."""
        return family_of(self.model.config).shares_cache

    def _read_whole_prompts(self, requests: Sequence[Request]) -> list[list[list[Reading]]]:
        """Encode the page again with each question. A batch has at most one question of each page."""
        found: list[list[list[Reading]]] = [[] for _ in requests]
        for turn in range(max(len(each.questions) for each in requests)):
            asking = {at: each for at, each in enumerate(requests) if turn < len(each.questions)}
            inputs = [self._encode(each, self._prompts(each)[turn]) for each in asking.values()]
            patterns = [each.options.patterns.get(each.questions[turn]) for each in asking.values()]
            generated = self._generate_each(inputs, patterns, [each.options for each in asking.values()])
            for at, cost, answers in zip(asking, map(self._cost, inputs), generated, strict=True):
                found[at].append([Reading(text, p, cost=cost, truncated=cut) for text, p, cut in answers])
        return found

    def _prompts(self, request: Request) -> list[str]:
        return request.options.prompts(map(request.sheet.prompt, request.questions), instruction_of(self.model.config))

    def _encode(self, request: Request, prompt: str) -> dict[str, Any]:
        kwargs = processor_arguments(self.processor, request.sheet, request.options.processor_kwargs)
        with PROCESSOR_LOCK:
            return dict(encode_question(self.processor, request.sheet.image, prompt, **kwargs).to(self.model.dtype))

    def _cost(self, inputs: dict[str, Any]) -> Cost:
        """Count only the image tokens, since the meaning of a patch differs from family to family."""
        image_token = getattr(self.model.config, "image_token_id", None)
        tokens = (
            0 if image_token is None or "input_ids" not in inputs else int((inputs["input_ids"] == image_token).sum())
        )
        return Cost(tokens=tokens, tokens_kept=tokens)

    def _positions(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        """
        Return multimodal rotary `position_ids`, (4, 1, length), if the model uses them.

        Without them, the model would continue from the positions of whichever page it saw last.
        """
        if not hasattr(self.model.model, "get_rope_index"):
            return {}
        places, _ = self.model.model.get_rope_index(**inputs)
        return {"position_ids": torch.cat([torch.arange(places.shape[-1]).to(places)[None, None], places])}

    def _row(self, request: Request, state: str) -> PageQuestions:
        page = None
        asked = []
        prompts = self._prompts(request)
        for question, prompt, inner in zip(request.questions, prompts, self._inner_ids(request), strict=True):
            inputs = self._on_device(self._encode(request, prompt))
            inputs |= self._positions(inputs)
            page = page or self._page(request, inputs, state)
            ending = inputs["input_ids"][0, page.ids.shape[1] :].tolist()
            ends = (at + len(inner) for at in range(1, len(ending)) if inner and ending[at : at + len(inner)] == inner)
            pattern = request.options.patterns.get(question)
            asked.append(EncodedQuestion(ending, pattern, ending[: next(ends, 0)]))
        assert page is not None
        return PageQuestions(page, asked, request)

    def _page(self, request: Request, inputs: dict[str, Any], state: str) -> PrefilledPage:
        """Prefill the prompt up to its last image token, or return the cached result."""
        ids, options = inputs["input_ids"], request.options
        end = int((ids[0] == self.model.config.image_token_id).nonzero()[-1]) + 1

        def prefill(_: object) -> list[PrefilledPage]:
            own = PreallocatedCache() if shares_rows(self.model.get_decoder()) else None
            start = inputs | _tokens(inputs, slice(end))
            cache = self.model(**start, cache=own, use_cache=True, logits_to_keep=1).cache
            position = int(inputs["position_ids"][-1, 0, end]) if "position_ids" in inputs else end
            return [PrefilledPage(ids[:, :end], cache, self._cost(inputs), position)]

        key = request.sheet.digest, options.processor_kwargs, options.autocast, ids[0, :end].tolist(), state
        return self._kept_or_made([request], [digest_of(key)], prefill)[0]

    def _inner_ids(self, request: Request) -> list[list[int]]:
        """Return the ids that score each question: all but the first and last, which may merge with the template."""
        return [ids[1:-1] if request.options.score_questions else [] for ids in self._token_ids(request.questions)]

    def _own_fits(self, request: Request, fits: list[list[float]]) -> list[list[float]]:
        """Cut `fits`, the log-probabilities of each prompt up to the end of its question, to the question's own."""
        return [
            fit[-len(inner) :] if fit else [0.0] * len(inner)
            for fit, inner in zip(fits, self._inner_ids(request), strict=True)
        ]


def _greedy(options: ReadingOptions) -> ReadingOptions:
    """Turn sampling off by default. Many checkpoints enable it, but a question about a document has one answer."""
    return options if "generation_config" in options.generate_kwargs else options.with_defaults(do_sample=False)


def _tokens(inputs: dict[str, Any], part: slice) -> dict[str, Tensor]:
    """Return the slice `part` of each input that has one value for each token."""
    return {
        name: each[..., part] for name, each in inputs.items() if name.endswith("_ids") or name == "attention_mask"
    }
