"""What the readers of decoder-only models share: a page is prefilled once, and its questions go on from its cache."""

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

# A row's attention grows with the square of its length, so further questions wait for the next row.
QUESTIONS_IN_A_ROW = 32
# The memory for the caches of a batch's pages: in bytes on a CPU, and as a share of an accelerator's.
CPU_CACHE_BYTES, CACHE_SHARE = 160_000_000, 1 / 8
# As in Qwen2-VL. Other families spend fewer tokens on a picture.
_PIXELS_A_TOKEN = 28**2


@dataclass(frozen=True)
class EncodedQuestion:
    """
    A question after a page.

    Args:
        ending: The ids that complete the prompt.
        pattern: What the answer has to match, if anything.
        scored: Ids whose probabilities after the page are wanted too.
        position_ids: Those of the whole prompt, if the model cannot count them itself.
    """

    ending: list[int]
    pattern: str | None
    scored: list[int]
    position_ids: Tensor | None = None


@dataclass(frozen=True)
class PageQuestions:
    page: PrefilledPage
    questions: Sequence[EncodedQuestion]
    options: ReadingOptions


@dataclass(frozen=True)
class QuestionResult:
    """A question's different `answers`, and as `fit` the log-probabilities of its scored ids but the first."""

    answers: list[Generated]
    fit: list[float]


class CachedReader(GenerativeReader):
    @property
    def shares_cache(self) -> bool:
        """Whether this model's questions are known to be able to go on from a page's cache."""
        return True

    def memory_share(self, sheet: Sheet) -> float:
        if not self.shares_cache:
            return super().memory_share(sheet)
        config, device = self.model.config.get_text_config(), self.device
        heads = config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // heads
        values = 2 * config.num_hidden_layers * getattr(config, "num_key_value_heads", heads) * width
        budget = CPU_CACHE_BYTES if device.type == "cpu" else CACHE_SHARE * total_memory(device)
        return self._image_tokens(sheet) * values * self.model.dtype.itemsize / budget

    def _image_tokens(self, sheet: Sheet) -> float:
        """About as many as `sheet` will have."""
        return sheet.image.width * sheet.image.height / _PIXELS_A_TOKEN

    def _is_compiled(self, options: ReadingOptions) -> bool:
        settings = self._greedy_settings(options)
        return settings is not None and settings.is_compiled

    def _kept_or_made(
        self, requests: Sequence[Request], keys: Sequence[object], prefill: Callable[[list[int]], list[Any]]
    ) -> list[Any]:
        """The page of each request. `prefill` is given the indices of those that no cache has under their `keys`."""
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
        """For each of `rows`, what each of its questions gets."""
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
        """Beams, sampling and the like take the stock method, one question at a time and on a copy of the cache."""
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
        """Those of all tokens but the first of each of `texts`, where it follows `page`."""
        prompts, decode = [Prompt(ids, is_scored=True) for ids in texts], self._decoder(Greedy())
        rows = (prompts[start : start + QUESTIONS_IN_A_ROW] for start in range(0, len(prompts), QUESTIONS_IN_A_ROW))
        return [each.log_probabilities for row in rows for each in decode([(page, row)])[0]]

    def _decoder(self, settings: Greedy) -> GreedyDecoder:
        return GreedyDecoder(self.model, self.processor.tokenizer, settings, self.cache.fixed_sizes)

    def _decode(self, tokens: Tensor) -> list[str]:
        return [text.removesuffix(".").rstrip() for text in super()._decode(tokens)]
