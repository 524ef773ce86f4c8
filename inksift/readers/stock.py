"""The reader of any other image-text-to-text model, which is used as it is."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import DynamicCache

from ..processing.families import family_of, instruction_of
from ..processing.sheets import processor_arguments
from ..processing.stock import chat_about, encode_chats, encode_question
from ..sifting.sheet import Sheet
from .generative import OWN_FEEDING, PROCESSOR_LOCK, GenerativeReader
from .page_cache import PrefilledPage, model_state
from .reader import Cost, Glance, Reading, ReadingOptions


class StockReader(GenerativeReader):
    def read(self, sheet: Sheet, questions: Sequence[str], options: ReadingOptions) -> list[list[Reading]]:
        options = _greedy(options)
        needs_own_cache = any(self._setting(name, options) for name in (*OWN_FEEDING, "token_healing"))
        needs_own_cache |= "cache_implementation" in options.generate_kwargs
        shares = family_of(self.model.config).shares_cache and not needs_own_cache
        kwargs = processor_arguments(self.processor, sheet, options.processor_kwargs)
        page, readings = None, []
        for question, prompt in zip(
            questions, options.prompts(questions, instruction_of(self.model.config)), strict=True
        ):
            inputs = self._encode(sheet, prompt, kwargs)
            cost, fit = self._cost(inputs), 0.0
            if shares:
                inputs |= self._positions(inputs)
                page = page or self._page(sheet, inputs, kwargs)
                fit = sum(self._fit(page, inputs, question)) if options.score_questions else 0.0
                inputs = self._continuing(page, inputs, options)
            (answers,) = self._generate(options, [question], **inputs)
            readings.append([Reading(text, p, None, fit, cost, cut) for text, p, _, cut in answers])
        return readings

    def read_together(self, sheets: Sequence[Sheet], question: str, options: ReadingOptions) -> list[Reading]:
        chat = chat_about(
            self.processor, sheets[-1].image, options.prompts([question], instruction_of(self.model.config))
        )
        chat[0]["content"][:0] = [{"type": "image", "image": sheet.image} for sheet in sheets[:-1]]
        kwargs = processor_arguments(self.processor, sheets[0], options.processor_kwargs)
        with PROCESSOR_LOCK:
            inputs = self._on_device(encode_chats(self.processor, [chat], **kwargs).to(self.model.dtype))
        (answers,) = self._generate(_greedy(options), [question], **inputs)
        return [Reading(text, p, cost=self._cost(inputs), truncated=cut) for text, p, _, cut in answers]

    def can_glance(self) -> bool:
        return family_of(self.model.config).shares_cache

    def glance(self, page: Image.Image, options: ReadingOptions) -> Glance:
        return PictureGlance(self, self._smallest_sheet(page))

    def question_fits(self, sheet: Sheet, questions: Sequence[str]) -> list[list[float]]:
        kwargs, page, fits = processor_arguments(self.processor, sheet), None, []
        for question in questions:
            inputs = self._encode(sheet, question, kwargs)
            inputs |= self._positions(inputs)
            fits.append(self._fit(page := page or self._page(sheet, inputs, kwargs), inputs, question))
        return fits

    def _encode(self, sheet: Sheet, prompt: str, kwargs: dict[str, Any]) -> dict[str, Any]:
        with PROCESSOR_LOCK:
            return self._on_device(encode_question(self.processor, sheet.image, prompt, **kwargs).to(self.model.dtype))

    def _cost(self, inputs: dict[str, Any]) -> Cost:
        """Only image tokens are counted, since what a patch is differs from family to family."""
        image_token = getattr(self.model.config, "image_token_id", None)
        tokens = (
            0 if image_token is None or "input_ids" not in inputs else int((inputs["input_ids"] == image_token).sum())
        )
        return Cost(tokens=tokens, tokens_kept=tokens)

    def _positions(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        """
        Multimodal rotary positions, (4, 1, length), if the model has them. Left to itself, it would go on from those
        of whichever page it saw last.
        """
        if not hasattr(self.model.model, "get_rope_index"):
            return {}
        places, _ = self.model.model.get_rope_index(**inputs)
        return {"position_ids": torch.cat([torch.arange(places.shape[-1]).to(places)[None, None], places])}

    def _page(self, sheet: Sheet, inputs: dict[str, Any], kwargs: dict[str, Any]) -> Any:
        """The cache of the prompt down to its last image token."""
        ids = inputs["input_ids"]
        end = int((ids[0] == self.model.config.image_token_id).nonzero()[-1]) + 1

        def prefill() -> PrefilledPage:
            start = inputs | _tokens(inputs, slice(end))
            # Every layer keeps all its keys, which the mask of a sliding window then hides.
            cache = self.model(**start, cache=DynamicCache(), use_cache=True, logits_to_keep=1).cache
            return PrefilledPage(ids[:, :end], cache, Cost(), ids.new_empty(0, 0))

        state = kwargs, self.processor.image_processor, ids[0, :end].tolist(), model_state(self.model)
        return self.cache.pages.get(sheet.image, state, prefill)

    def _continuing(self, page: PrefilledPage, inputs: dict[str, Any], options: ReadingOptions) -> dict[str, Any]:
        """What `generate` needs to go on from `page`."""
        cache = copy.deepcopy(page.cache)
        cache.batch_repeat_interleave(max(self._setting("num_beams", options) or 1, self._sequences(options)))
        text = {name: inputs[name] for name in ("input_ids", "attention_mask", "position_ids") if name in inputs}
        return text | {"cache": cache, "cache_implementation": None}

    def _fit(self, page: PrefilledPage, inputs: dict[str, Any], question: str) -> list[float]:
        """The log-probabilities of the question's tokens but its first and last, which may merge with the prompt's."""
        inner = self._token_ids([question])[0][1:-1]
        ids, cached = inputs["input_ids"][0].tolist(), page.ids.shape[1]
        start = next((at for at in range(cached + 1, len(ids)) if ids[at : at + len(inner)] == inner), None)
        if start is None or not inner:
            return [0.0] * len(inner)
        text = _tokens(inputs, slice(cached, start + len(inner) - 1))
        text = {name: text[name] for name in ("input_ids", "position_ids") if name in text}
        logits = self.model(**text, cache=copy.deepcopy(page.cache), logits_to_keep=len(inner)).logits[0].float()
        return logits.log_softmax(-1)[range(len(inner)), inner].tolist()

    def _decode(self, tokens: Tensor) -> list[str]:
        return [text.removesuffix(".").rstrip() for text in super()._decode(tokens)]


@dataclass(frozen=True)
class PictureGlance:
    """A small `sheet`. A stock model's image tokens cannot be kept apart from its prompt, so each call looks anew."""

    reader: StockReader
    sheet: Sheet

    @property
    def size(self) -> int:
        return 3 * self.sheet.image.width * self.sheet.image.height

    def fit(self, questions: Sequence[str]) -> list[list[float]]:
        return self.reader.question_fits(self.sheet, questions)


def _greedy(options: ReadingOptions) -> ReadingOptions:
    """Many checkpoints are saved to sample, but a question about a document has one answer."""
    return options if "generation_config" in options.generate_kwargs else options.with_defaults(do_sample=False)


def _tokens(inputs: dict[str, Any], part: slice) -> dict[str, Tensor]:
    """That `part` of the inputs that have a value for each token."""
    return {
        name: each[..., part] for name, each in inputs.items() if name.endswith("_ids") or name == "attention_mask"
    }
