"""Separating a model's answer from the reasoning that it writes first, between `<think>` and `</think>`."""

import itertools
from collections.abc import Sequence

THOUGHT_START, THOUGHT_END = "<think>", "</think>"


def after_thought(text: str) -> str:
    """
    Return the part of the reply `text` after any reasoning, or an empty string if the reasoning is never closed.

    The opening tag may be missing, since a chat template can put it in the prompt.
    """
    answer = text.rpartition(THOUGHT_END)[2]
    return "" if answer.lstrip().startswith(THOUGHT_START) else answer


def first_token_of(answer: str, tokens: Sequence[bytes]) -> int | None:
    """Return the index of the token where the last occurrence of `answer` starts, or `None` if there is none."""
    start = b"".join(tokens).rfind(answer.encode())
    if start < 0:
        return None
    return sum(end <= start for end in itertools.accumulate(map(len, tokens)))


def no_answer(limit: int | None, is_cut: bool) -> str:
    """
    Return the error message for a reply that is empty or holds only reasoning.

    `limit` is the reply's token limit, and `is_cut` says whether the reply reached it.
    """
    if is_cut:
        return f"the reply reached the limit of {limit} tokens before any answer; raise max_new_tokens"
    return f"the reply holds no answer; if the model thinks first, raise max_new_tokens from {limit}"
