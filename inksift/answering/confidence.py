"""The chance that an answer is right: a logistic regression on what is cheap to know."""

import math
from typing import NamedTuple


class ConfidenceFeatures(NamedTuple):
    """
    Args:
        score: The log-odds of the answer's score.
        printed: 1 if the text layer has the answer.
        not_printed: 1 if there is a text layer, and it lacks the answer.
        relevance: The reranker's opinion of the page, from -1 to 1, or 0 without one.
        rank: The logarithm of the page's place in the ranking.
        searched: 1 if the document has more than a few pages, of which this may be the wrong one.
    """

    score: float
    printed: float
    not_printed: float
    relevance: float
    rank: float
    searched: float


# From `benchmarks/fit_confidence.py`, for the default model and compression.
BIAS, WEIGHTS = (
    -0.75,
    ConfidenceFeatures(score=0.44, printed=0.23, not_printed=-0.36, relevance=0.72, rank=-0.72, searched=-1.12),
)


def confidence_of(signals: ConfidenceFeatures) -> float:
    return 1 / (1 + math.exp(-BIAS - sum(weight * value for weight, value in zip(WEIGHTS, signals, strict=True))))


def log_odds(probability: float) -> float:
    probability = min(max(probability, 1e-3), 1 - 1e-3)
    return math.log(probability / (1 - probability))
