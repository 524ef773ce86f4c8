"""The base of readers for decoder-only models, which prefill a page once and reuse its key-value cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..modeling.hardware import total_memory
from ..modeling.shared_decoding import decode_in_shared_rows, score_after
from ..modeling.shared_rows import Text, shares_rows
from ..sifting.sheet import Sheet
from .generative import Generated, GenerativeReader
from .page_cache import PrefilledPage
from .reader import Request

# A page's questions share one batch row. Attention is quadratic in its length, so the rest wait for another pass.
QUESTIONS_IN_A_ROW = 32
# The budget for a batch's key-value caches: in bytes on a CPU, and as a fraction of an accelerator's memory.
CPU_CACHE_BYTES, CACHE_SHARE = 160_000_000, 1 / 8
# On a CPU a step waits for the weights, so checking this many tokens that are copied from an excerpt costs little.
DRAFTED_TOKENS = 7
# The pixels that one image token covers in Qwen2-VL. Other families spend fewer tokens on an image.
_PIXELS_A_TOKEN = 28**2


@dataclass(frozen=True)
class EncodedQuestion:
    """
    A tokenized question, ready to follow a prefilled page.

    Args:
        ending: The token ids that complete the prompt after the page.
        pattern: The regular expression that the answer has to match, if any.
        scored: Token ids whose log-probabilities after the page are also wanted. It may be empty.
    """

    ending: list[int]
    pattern: str | None
    scored: list[int]


@dataclass(frozen=True)
class PageQuestions:
    """A prefilled page with the encoded `questions` of its `request`, which make one row of a batch."""

    page: PrefilledPage
    questions: Sequence[EncodedQuestion]
    request: Request


@dataclass(frozen=True)
class QuestionResult:
    """
    The decoder's output for one question.

    Args:
        answers: The distinct answers, likeliest first.
        fit: The log-probabilities of the question's `scored` ids, except the first.
    """

    answers: list[Generated]
    fit: list[float]


class CachedReader(GenerativeReader):
    """The base of readers that prefill each page once, and answer all its questions from that key-value cache."""

    @property
    def shares_cache(self) -> bool:
        """Whether this model is known to answer correctly when questions continue from a page's cache."""
        return True

    def memory_share(self, sheet: Sheet) -> float:
        """Return the estimated size of the sheet's key-value cache, as a fraction of the device's budget."""
        if not self.shares_cache:
            return super().memory_share(sheet)
        config, device = self.model.config.get_text_config(), self.device
        heads = config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // heads
        values = 2 * config.num_hidden_layers * getattr(config, "num_key_value_heads", heads) * width
        budget = CPU_CACHE_BYTES if device.type == "cpu" else CACHE_SHARE * total_memory(device)
        return self._image_tokens(sheet) * values * self.model.dtype.itemsize / budget

    def _image_tokens(self, sheet: Sheet) -> float:
        """Estimate the number of image tokens in `sheet`."""
        return sheet.image.width * sheet.image.height / _PIXELS_A_TOKEN

    def _kept_or_made(
        self, requests: Sequence[Request], keys: Sequence[object], prefill: Callable[[list[int]], list[Any]]
    ) -> list[Any]:
        """
        Return each request's page from a cache, or else prefill and cache it.

        `keys` has each request's cache key. `prefill` is given the indices of the requests whose pages are missing.
        """
        caches = [[*filter(None, [each.options.own_pages]), self.cache.pages] for each in requests]
        pages = {}
        for key, own in zip(keys, caches, strict=True):
            page = next(filter(None, (cache.find(key) for cache in own)), None)
            if page:
                pages[key] = page
        missing = {key: index for index, key in enumerate(keys) if key not in pages}
        pages |= zip(missing, prefill(list(missing.values())) if missing else (), strict=True)
        for key, own in zip(keys, caches, strict=True):
            for cache in own:
                cache.keep(key, pages[key])
        return [pages[key] for key in keys]

    def _answer(self, rows: Sequence[PageQuestions]) -> list[list[QuestionResult]]:
        """Return, for each of `rows`, the result of each of its questions."""
        found: list[list[QuestionResult]] = [[] for _ in rows]
        for start in range(0, max(len(row.questions) for row in rows), QUESTIONS_IN_A_ROW):
            parts = {
                index: replace(row, questions=part)
                for index, row in enumerate(rows)
                if (part := row.questions[start : start + QUESTIONS_IN_A_ROW])
            }
            results = iter(self._answer_pass(list(parts.values())))
            for index, row in parts.items():
                found[index] += (next(results) for _ in row.questions)
        return found

    def _answer_pass(self, rows: Sequence[PageQuestions]) -> list[QuestionResult]:
        """Return the results of the questions of all `rows`, in order."""
        asked = [(at, number, each) for at, row in enumerate(rows) for number, each in enumerate(row.questions)]
        prefixes = [row.page.prefix for row in rows]
        fits = score_after(self.model, prefixes, [Text(at, number, each.scored) for at, number, each in asked])
        if self._is_batched(rows[0].request.options) and shares_rows(self.model.get_decoder()):
            answers = self._answer_together(rows, [Text(at, number, each.ending) for at, number, each in asked])
        else:
            answers = [self._answer_alone(row, each) for row in rows for each in row.questions]
        return [QuestionResult(*each) for each in zip(answers, fits, strict=True)]

    def _answer_together(self, rows: Sequence[PageQuestions], endings: Sequence[Text]) -> list[list[Generated]]:
        """Answer all questions in one call of `generate`, in which a page's questions share a row."""
        options, prefixes = rows[0].request.options, [row.page.prefix for row in rows]
        prompts = [[*prefixes[each.row].ids, *each.ids] for each in endings]
        longest = max(map(len, prompts))
        # Each prompt is padded with its own first token, so that a penalty on repetition finds no new one.
        ids = torch.tensor([prompt[:1] * (longest - len(prompt)) + prompt for prompt in prompts], device=self.device)
        has_text = all(row.request.sheet.text for row in rows)
        return self._generate(
            options,
            [each.pattern for row in rows for each in row.questions],
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            custom_generate=decode_in_shared_rows,
            prefixes=prefixes,
            endings=endings,
            drafted_tokens=DRAFTED_TOKENS if has_text and self.device.type == "cpu" else 0,
        )

    def _answer_alone(self, row: PageQuestions, question: EncodedQuestion) -> list[Generated]:
        """Answer one question with the stock loop of `generate`, on a copy of the page's cache."""
        prefix, options = row.page.prefix, row.request.options
        ids = torch.tensor([[*prefix.ids, *question.ending]], device=self.device)
        positions = torch.arange(ids.shape[1], device=self.device)[None] + prefix.position - len(prefix.ids)
        sequences = max(self._setting("num_beams", options) or 1, self._sequences(options))
        (answers,) = self._generate(
            options,
            [question.pattern],
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            position_ids=positions,
            cache=prefix.cache_copy(sequences),
            cache_implementation=None,
        )
        return answers

    def _decode(self, tokens: Tensor) -> list[str]:
        return [text.removesuffix(".").rstrip() for text in super()._decode(tokens)]
