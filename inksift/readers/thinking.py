"""Telling a model's answer from the thought that it writes first."""

import itertools
from collections.abc import Sequence

THOUGHT_START, THOUGHT_END = "<think>", "</think>"


def after_thought(text: str) -> str:
    """The answer in a reply. It is empty if the thought never ends. The chat template may have started the thought."""
    answer = text.rpartition(THOUGHT_END)[2]
    return "" if answer.lstrip().startswith(THOUGHT_START) else answer


def first_token_of(answer: str, tokens: Sequence[bytes]) -> int | None:
    """The index at which `answer` last starts among the `tokens` of a reply, or `None` if they do not spell it."""
    if (start := b"".join(tokens).rfind(answer.encode())) < 0:
        return None
    return sum(end <= start for end in itertools.accumulate(map(len, tokens)))


def no_answer(limit: int | None, is_cut: bool) -> str:
    """The cause, for the error of a reply that has a thought or nothing."""
    if is_cut:
        return f"the reply reached the limit of {limit} tokens before any answer; raise max_new_tokens"
    return f"the reply holds no answer; if the model thinks first, raise max_new_tokens from {limit}"
