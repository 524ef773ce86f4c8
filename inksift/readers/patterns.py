"""Constrained decoding, which makes an answer match a regular expression."""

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
    """
    A logits processor that makes each prompt's answer match a regular expression, for one call of `generate`.

    It works out each row's state from the row's tokens at every step, so beam search may reorder the rows.

    Args:
        tokenizer: The model's tokenizer.
        ends: The token ids that end an answer.
        patterns: For each prompt, its regular expression or `None`.
    """

    def __init__(self, tokenizer: Any, ends: Sequence[int], patterns: Sequence[str | None]) -> None:
        self._tokenizer = tokenizer
        self._ends = tuple(ends)
        self._patterns = patterns
        self._start: int | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Mask the tokens in `scores`, (rows, vocabulary), that may not follow `input_ids`, (rows, length)."""
        self._start = input_ids.shape[1] if self._start is None else self._start
        patterns = [self._patterns[row * len(self._patterns) // len(input_ids)] for row in range(len(input_ids))]
        return constrain_to_patterns(
            patterns, input_ids[:, self._start :].tolist(), scores, self._tokenizer, self._ends
        )


def constrain_to_patterns(
    patterns: Sequence[str | None], written: Sequence[list[int]], scores: Tensor, tokenizer: Any, ends: tuple[int, ...]
) -> Tensor:
    """
    Mask the next tokens that would break each row's pattern.

    Args:
        patterns: For each row, its regular expression or `None`.
        written: For each row, the token ids generated so far.
        scores: The logits of the next token, (rows, vocabulary).
        tokenizer: The model's tokenizer.
        ends: The token ids that end an answer. A row that has written one is left alone.

    Returns:
        The scores with `-inf` for the forbidden tokens, (rows, vocabulary).
    """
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
