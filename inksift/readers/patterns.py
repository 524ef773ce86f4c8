"""Holding what a model writes to a regular expression."""

import functools
from collections.abc import Sequence
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessor

from ..processing.grammar import grammar_of


class PatternProcessor(LogitsProcessor):
    """Has a pattern or `None` for each prompt. It follows the rows by their tokens, so beams may change places."""

    def __init__(self, tokenizer: Any, ends: Sequence[int], patterns: Sequence[str | None]) -> None:
        self._tokenizer, self._ends, self._patterns = tokenizer, tuple(ends), patterns
        self._start: int | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """`input_ids` is (rows, length), and `scores` (rows, vocabulary)."""
        self._start = input_ids.shape[1] if self._start is None else self._start
        patterns = [self._patterns[row * len(self._patterns) // len(input_ids)] for row in range(len(input_ids))]
        return constrain_to_patterns(
            patterns, input_ids[:, self._start :].tolist(), scores, self._tokenizer, self._ends
        )


def constrain_to_patterns(
    patterns: Sequence[str | None], written: Sequence[list[int]], scores: Tensor, tokenizer: Any, ends: tuple[int, ...]
) -> Tensor:
    """`scores`, (rows, vocabulary), without the tokens that break a row's pattern after what it has `written`."""
    if not any(patterns):
        return scores
    allowed = torch.ones_like(scores, dtype=torch.bool, device="cpu")
    for row, (pattern, tokens) in enumerate(zip(patterns, written, strict=True)):
        if pattern is None or set(tokens) & set(ends):
            continue
        matcher = _matcher(tokenizer, scores.shape[1], ends, pattern).deep_copy()
        if matcher.consume_tokens(tokens):
            bits = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little")
            allowed[row] = torch.from_numpy(bits[: scores.shape[1]].astype(bool))
    return scores.where(allowed.to(scores.device), -torch.inf)


@functools.lru_cache(maxsize=64)
def _matcher(tokenizer: Any, size: int, ends: tuple[int, ...], pattern: str) -> llguidance.LLMatcher:
    return llguidance.LLMatcher(_vocabulary(tokenizer, size, ends), grammar_of(pattern), log_level=0)


@functools.lru_cache(maxsize=2)
def _vocabulary(tokenizer: Any, size: int, ends: tuple[int, ...]) -> llguidance.LLTokenizer:
    return llguidance.hf.from_tokenizer(tokenizer, max(size, len(tokenizer)), list(ends) or None, slices=[])
