"""The base of readers for decoder-only models, which prefill a page once and reuse its key-value cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..modeling.hardware import total_memory
from ..modeling.shared_rows import Prefix
from ..sifting.sheet import Sheet
from .generative import Generated, GenerativeReader
from .greedy import Greedy, GreedyDecoder, Prompt
from .page_cache import PrefilledPage
from .reader import ReadingOptions, Request

# A page's questions share one batch row. Attention is quadratic in its length, so the rest wait for another pass.
QUESTIONS_IN_A_ROW = 32
# The budget for a batch's key-value caches: in bytes on a CPU, and as a fraction of an accelerator's memory.
CPU_CACHE_BYTES, CACHE_SHARE = 160_000_000, 1 / 8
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
        position_ids: The positions of the whole prompt, if the model cannot work them out itself.
    """

    ending: list[int]
    pattern: str | None
    scored: list[int]
    position_ids: Tensor | None = None


@dataclass(frozen=True)
class PageQuestions:
    """A prefilled page with its encoded questions, which make one row of a batch."""

    page: PrefilledPage
    questions: Sequence[EncodedQuestion]
    options: ReadingOptions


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

    def _is_compiled(self, options: ReadingOptions) -> bool:
        settings = self._greedy_settings(options)
        return settings is not None and settings.is_compiled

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
            if page := next(filter(None, (cache.find(key) for cache in own)), None):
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
                index: PageQuestions(row.page, part, row.options)
                for index, row in enumerate(rows)
                if (part := row.questions[start : start + QUESTIONS_IN_A_ROW])
            }
            settings = self._greedy_settings(rows[0].options)
            some = list(parts.values())
            answered = self._answer_greedily(some, settings) if settings else map(self._answer_by_generate, some)
            for index, each in zip(parts, answered, strict=True):
                found[index] += each
        return found

    def _answer_greedily(self, rows: Sequence[PageQuestions], settings: Greedy) -> list[list[QuestionResult]]:
        def prompts(each: EncodedQuestion) -> tuple[Prompt, Prompt]:
            return Prompt(each.ending, each.pattern), Prompt(each.scored, is_scored=True)

        batch = [(row.page.prefix, [prompt for each in row.questions for prompt in prompts(each)]) for row in rows]
        found: list[list[QuestionResult]] = []
        for row, continued in zip(rows, self._decoder(settings)(batch), strict=True):
            found.append([])
            for asked, answer, fit in zip(row.questions, continued[::2], continued[1::2], strict=True):
                best = self._generated(answer.tokens, answer.log_probabilities, settings.ends, bool(asked.pattern))
                found[-1].append(QuestionResult([best], fit.log_probabilities))
        return found

    def _answer_by_generate(self, row: PageQuestions) -> list[QuestionResult]:
        """Answer with the stock `generate`, for beams or sampling: one question at a time, on a copy of the cache."""
        found, fits = [], self._log_probabilities(row.page.prefix, [each.scored for each in row.questions])
        sequences = max(self._setting("num_beams", row.options) or 1, self._sequences(row.options))
        for asked, fit in zip(row.questions, fits, strict=True):
            ids = torch.cat([row.page.ids, row.page.ids.new_tensor([asked.ending])], dim=1)
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "cache_implementation": None}
            inputs |= {} if asked.position_ids is None else {"position_ids": asked.position_ids}
            cache = row.page.cache.for_generate(sequences)
            found.append(QuestionResult(self._generate(row.options, [asked.pattern], **inputs, cache=cache)[0], fit))
        return found

    def _log_probabilities(self, page: Prefix, texts: Sequence[list[int]]) -> list[list[float]]:
        """Return, for each of `texts` placed after `page`, the log-probabilities of all its tokens but the first."""
        prompts, decode = [Prompt(ids, is_scored=True) for ids in texts], self._decoder(Greedy())
        rows = (prompts[start : start + QUESTIONS_IN_A_ROW] for start in range(0, len(prompts), QUESTIONS_IN_A_ROW))
        return [each.log_probabilities for row in rows for each in decode([(page, row)])[0]]

    def _decoder(self, settings: Greedy) -> GreedyDecoder:
        return GreedyDecoder(self.model, self.processor.tokenizer, settings, self.cache.fixed_sizes)

    def _decode(self, tokens: Tensor) -> list[str]:
        return [text.removesuffix(".").rstrip() for text in super()._decode(tokens)]
