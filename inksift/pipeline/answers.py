"""Choosing among the answers from a document's pages."""

import math
import numbers
from typing import Any

Answers = list[dict[str, Any]]
COUNTS = ("patches", "patches_kept", "tokens", "tokens_kept")
IMPOSSIBLE_BELOW = 0.5


def ranking_settings(min_score: float | None, handle_impossible_answer: bool | None) -> dict[str, Any]:
    if min_score is not None and not (isinstance(min_score, numbers.Real) and 0 <= min_score <= 1):
        raise ValueError(f"min_score must be from 0 to 1, got {min_score!r}")
    settings = {"min_score": min_score, "handle_impossible_answer": handle_impossible_answer}
    return {name: value for name, value in settings.items() if value is not None}


def weigh_pages(pages: list[tuple[Answers, float]]) -> Answers:
    """
    The answers of all pages, each of which comes with the log-probability of the question after that page.

    A model answers confidently even from the wrong page, but there it finds the question itself unlikely. So a score
    is scaled by that probability, relative to the page where it is highest.
    """
    best_fit = max((fit for _, fit in pages), default=0.0)
    return [each | {"score": each["score"] * math.exp(fit - best_fit)} for answers, fit in pages for each in answers]


def best_answers(
    answers: Answers, top_k: int, min_score: float | None = None, handle_impossible_answer: bool = False
) -> Answers:
    """The best first, and of equals the earlier. With none good enough, one empty answer from no page."""
    if min_score is None:
        min_score = IMPOSSIBLE_BELOW if handle_impossible_answer else 0
    # A model may be sure that a page has nothing to say, which must not beat another page's answer.
    ranked = sorted(answers, key=lambda answer: (not answer["answer"], -answer["score"]))
    if kept := [answer for answer in ranked if answer["score"] >= min_score]:
        return kept[:top_k]
    rejected = ranked[0] if ranked else {"score": 0.0, "compression": dict.fromkeys(COUNTS, 0)}
    return [{"answer": "", "score": rejected["score"], "page": None, "compression": rejected["compression"]}]
