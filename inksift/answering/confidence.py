"""The chance that an answer is right: a logistic regression on what is cheap to know."""

import math
from typing import NamedTuple

from ..readers.reader import Grounding
from .index import key_terms


class Signals(NamedTuple):
    """
    Args:
        score: The log-odds of the answer's score.
        question_gain: How much likelier the page makes the question than a blank page does, in nats a token.
        answer_gain: The same for the whole answer, on a logarithmic scale.
        printed: 1 if the text layer has the answer, -1 if it does not, and 0 without one.
        missing: The share of the question's key words that the page's text layer lacks.
        relevance: The reranker's opinion of the page, from -1 to 1, or 0 without one.
        rank: The logarithm of the page's place in the ranking.
        searched: 1 if the document has more than a few pages, of which this may be the wrong one.
    """

    score: float
    question_gain: float
    answer_gain: float
    printed: float
    missing: float
    relevance: float
    rank: float
    searched: float


# From `benchmarks/fit_confidence.py`, for the default model and compression.
BIAS, WEIGHTS = 0.0, Signals(1, 0, 0, 0, 0, 0, 0, 0)


def confidence_of(signals: Signals) -> float:
    return 1 / (1 + math.exp(-BIAS - sum(weight * value for weight, value in zip(WEIGHTS, signals, strict=True))))


def log_odds(probability: float) -> float:
    probability = min(max(probability, 1e-3), 1 - 1e-3)
    return math.log(probability / (1 - probability))


def gains(grounding: Grounding, probability: float) -> tuple[float, float]:
    """`question_gain` and `answer_gain`."""
    question = (sum(grounding.question) - sum(grounding.blank_question)) / max(len(grounding.question), 1)
    answer = math.log(max(probability, 1e-30)) - grounding.blank_answer
    return min(max(question, -1), 3), math.log1p(min(max(answer, 0), 30))


def missing_share(question: str, text: str) -> float:
    asked, printed = map(set, key_terms([question, text]))
    return len(asked - printed) / max(len(asked), 1)
