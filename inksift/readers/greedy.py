"""Batched greedy decoding and scoring of many prompts that continue from prefilled pages."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import CompileConfig, GenerationConfig, RepetitionPenaltyLogitsProcessor

from ..configuration.defaults import MAX_NEW_TOKENS
from ..modeling.shared_rows import Prefix, SharedRows, StaticCachePool, Text, takes_any_mask
from .patterns import constrain_to_patterns

_SETTINGS = [name for name in vars(GenerationConfig()) if not name.startswith("_")]
# The settings of `generate` that `Greedy` follows, and those that cannot change a greedy answer.
_FOLLOWED = {"max_new_tokens", "min_new_tokens", "eos_token_id", "repetition_penalty", "compile_config"}
_WITHOUT_EFFECT = {"bos_token_id", "pad_token_id", "decoder_start_token_id", "use_cache", "transformers_version"}
_WITHOUT_EFFECT |= {"temperature", "top_k", "top_p", "max_length", "cache_implementation"}
_NEUTRAL = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1}
_NEUTRAL |= {"output_attentions": False, "output_hidden_states": False}
# The logits of this many tokens take 50 MB in SmolVLM.
_SCORED_AT_ONCE = 256


@dataclass(frozen=True)
class Greedy:
    """
    The settings of `generate` that `GreedyDecoder` supports. The fields not listed here are as in `GenerationConfig`.

    Args:
        ends: The token ids that end an answer.
        is_compiled: Whether decoding steps are padded to a few fixed shapes, so that they can be compiled.
    """

    ends: tuple[int, ...] = ()
    max_new_tokens: int = MAX_NEW_TOKENS
    min_new_tokens: int = 0
    repetition_penalty: float = 1
    is_compiled: bool = False
    compile_config: CompileConfig | None = None

    @classmethod
    def of(cls, saved: Any, kwargs: Mapping[str, Any]) -> "Greedy | None":
        """
        Merge a model's `saved` generation config with a call's `kwargs`, which take precedence.

        Return `None` if they ask for anything that needs the stock `generate`.
        """
        given = {name: value for name in _SETTINGS if (value := getattr(saved, name, None)) is not None}
        given |= {name: value for name, value in kwargs.items() if value is not None}
        others = given.keys() - _FOLLOWED - _WITHOUT_EFFECT
        if any(name not in _NEUTRAL or given[name] != _NEUTRAL[name] for name in others):
            return None
        limit = given.get("max_new_tokens", None if "max_length" in given else MAX_NEW_TOKENS)
        # Bad values are left to `generate`, which has the error messages for them.
        if not isinstance(limit, int) or limit < 1:
            return None
        return cls(
            tuple(torch.tensor(given.get("eos_token_id", []), dtype=torch.long).flatten().tolist()),
            limit,
            given.get("min_new_tokens", 0),
            given.get("repetition_penalty", 1),
            given.get("cache_implementation") == "static",
            given.get("compile_config"),
        )


class Prompt(NamedTuple):
    """
    Text that follows a page, to be either answered or scored.

    Args:
        ids: The text's token ids.
        pattern: The regular expression that the answer has to match, if any.
        is_scored: Whether to compute the log-probabilities of `ids` instead of generating an answer.
    """

    ids: list[int]
    pattern: str | None = None
    is_scored: bool = False


@dataclass
class Continuation:
    """
    The decoder's output for one `Prompt`.

    Args:
        tokens: The generated token ids. A scored prompt has none.
        log_probabilities: One for each generated token or, for a scored prompt, for each of its ids but the first.
    """

    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)


class _Open(NamedTuple):
    """A prompt in progress: its `row` in the batch, its `number` in that row, and its output so far."""

    row: int
    number: int
    prompt: Prompt
    found: Continuation


@dataclass(frozen=True)
class GreedyDecoder:
    """
    Answers and scores prompts after prefilled pages, and leaves the pages' caches as they were.

    Args:
        model: A decoder-only model.
        tokenizer: The model's tokenizer, which is needed to apply patterns.
        settings: The generation settings.
        sizes: The static caches that compiled steps reuse.
    """

    model: Any
    tokenizer: Any
    settings: Greedy
    sizes: StaticCachePool

    def __call__(self, rows: Sequence[tuple[Prefix, Sequence[Prompt]]]) -> list[list[Continuation]]:
        """Return, for each page in `rows`, the continuation of each of its prompts. They share one batch row."""
        decoder, pages = self.model.get_decoder(), [page for page, _ in rows]
        if not takes_any_mask(decoder) and (len(rows) > 1 or len(rows[0][1]) > 1):
            return [[self([(page, [prompt])])[0][0] for prompt in prompts] for page, prompts in rows]
        by_row = [
            [_Open(row, number, prompt, Continuation()) for number, prompt in enumerate(prompts)]
            for row, (_, prompts) in enumerate(rows)
        ]
        # Nothing is predicted from a scored prompt's last token.
        fed = {each[:2]: each.prompt.ids[: -1 if each.prompt.is_scored else None] for row in by_row for each in row}
        if everything := [each for row in by_row for each in row if fed[each[:2]]]:
            with SharedRows(decoder, pages) as shared:
                hidden = shared.feed([Text(*each[:2], fed[each[:2]]) for each in everything])
                states = list(zip(everything, hidden.split([len(fed[each[:2]]) for each in everything]), strict=True))
                if scored := [pair for pair in states if pair[0].prompt.is_scored]:
                    self._score([each for each, _ in scored], torch.cat([state for _, state in scored]))
                if asked := [pair for pair in states if not pair[0].prompt.is_scored]:
                    last = torch.stack([state[-1] for _, state in asked])
                    self._answer(shared, pages, [each for each, _ in asked], last)
        return [[each.found for each in row] for row in by_row]

    def _score(self, prompts: list[_Open], hidden: Tensor) -> None:
        """Fill in the prompts' scores. `hidden` is the output for all but their last tokens, (tokens, width)."""
        targets = torch.tensor([token for each in prompts for token in each.prompt.ids[1:]])
        found: list[float] = []
        for states, tokens in zip(hidden.split(_SCORED_AT_ONCE), targets.split(_SCORED_AT_ONCE), strict=True):
            found += _log_probabilities(self._logits(states), tokens)
        remaining = iter(found)
        for each in prompts:
            each.found.log_probabilities += itertools.islice(remaining, len(each.prompt.ids) - 1)

    def _answer(self, shared: SharedRows, pages: list[Prefix], prompts: list[_Open], hidden: Tensor) -> None:
        """Generate the answers. `hidden` is the output for the last token of each prompt, (prompts, width)."""
        settings = self.settings
        if settings.is_compiled and takes_any_mask(self.model.get_decoder()):
            widest = max(len(list(group)) for _, group in itertools.groupby(prompts, lambda each: each.row))
            shared.fix_size(self.sizes, widest, settings.max_new_tokens - 1, settings.compile_config)
        for count in range(1, settings.max_new_tokens + 1):
            logits = self._logits(hidden)
            tokens = self._constrained(logits, pages, prompts).argmax(-1)
            for each, token, step in zip(prompts, tokens.tolist(), _log_probabilities(logits, tokens), strict=True):
                each.found.tokens.append(token)
                each.found.log_probabilities.append(step)
            prompts = [each for each in prompts if each.found.tokens[-1] not in settings.ends]
            if not prompts or count == settings.max_new_tokens:
                return
            hidden = shared.feed([Text(each.row, each.number, each.found.tokens[-1:]) for each in prompts])

    def _logits(self, hidden: Tensor) -> Tensor:
        """Project `hidden`, (tokens, width), to float32 logits, (tokens, vocabulary)."""
        return self.model.get_output_embeddings()(hidden).float()

    def _constrained(self, logits: Tensor, pages: list[Prefix], prompts: list[_Open]) -> Tensor:
        """Apply the penalty, minimum length and patterns to `logits`, (prompts, vocabulary), as `generate` would."""
        settings, written = self.settings, [each.found.tokens for each in prompts]
        if settings.repetition_penalty != 1:
            penalize, rows = RepetitionPenaltyLogitsProcessor(settings.repetition_penalty), []
            for each, row in zip(prompts, logits.split(1), strict=True):
                seen = [*pages[each.row].ids, *each.prompt.ids, *each.found.tokens]
                rows.append(penalize(torch.tensor([seen], device=row.device), row))
            logits = torch.cat(rows)
        if len(written[0]) < settings.min_new_tokens:
            logits = logits.index_fill(1, logits.new_tensor(settings.ends, dtype=torch.long), -torch.inf)
        return constrain_to_patterns(
            [each.prompt.pattern for each in prompts], written, logits, self.tokenizer, settings.ends
        )


def _log_probabilities(logits: Tensor, tokens: Tensor) -> list[float]:
    """Return the log-probability of each of `tokens`, (rows,), under `logits`, (rows, vocabulary)."""
    return logits.log_softmax(-1).gather(1, tokens.to(logits.device)[:, None])[:, 0].tolist()
