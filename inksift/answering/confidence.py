"""An estimate of the chance that an answer is right, by logistic regression on a few cheap features."""

import math
from typing import NamedTuple


class ConfidenceFeatures(NamedTuple):
    """
    The inputs of the regression for one answer.

    Args:
        score: The log-odds of the answer's score.
        printed: 1 if the page's words have the answer.
        not_printed: 1 if the page's words are known, and lack the answer.
        missing: The share of the question's terms that the page lacks, or 0 if its words are not known.
        nearness: How near to the question's terms the answer stands, from 0 to 1.
        other_caption: 1 if the answer's caption names another thing, as "Invoice number" does beside "order number".
        relevance: The reranker's score for the page, squashed to between -1 and 1, or 0 without one.
        rank: The logarithm of the page's place in the ranking, counted from 1.
        searched: 1 if the document has more than `MAX_PAGES_READ` pages, so that this may be the wrong one.
    """

    score: float
    printed: float
    not_printed: float
    missing: float
    nearness: float
    other_caption: float
    relevance: float
    rank: float
    searched: float


# Fitted by `benchmarks/fit_confidence.py`, for the default model and compression.
BIAS = -0.47
WEIGHTS = ConfidenceFeatures(
    score=0.68,
    printed=-0.25,
    not_printed=-0.68,
    missing=-1.51,
    nearness=1.54,
    other_caption=-2.68,
    relevance=2.31,
    rank=0.5,
    searched=-1.15,
)


def confidence_of(signals: ConfidenceFeatures) -> float:
    """Return the estimated probability that an answer with these `signals` is right."""
    return 1 / (1 + math.exp(-BIAS - sum(weight * value for weight, value in zip(WEIGHTS, signals, strict=True))))


def log_odds(probability: float) -> float:
    """Return the logit of `probability`, clipped to [0.001, 0.95]. A surer model is hardly more often right."""
    probability = min(max(probability, 1e-3), 0.95)
    return math.log(probability / (1 - probability))
