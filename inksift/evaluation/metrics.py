"""Scoring answers against labels."""

import statistics
from collections.abc import Callable, Sequence

from rapidfuzz.distance import Levenshtein


def _anls(prediction: str, answers: Sequence[str]) -> float:
    """Best normalised Levenshtein similarity. As in the DocVQA paper, half or more of the text wrong scores 0."""
    best = max(Levenshtein.normalized_similarity(prediction, answer) for answer in answers)
    return best if best > 0.5 else 0.0


def _docvqa_anls(prediction: str, answers: Sequence[str]) -> float:
    prediction, *answers = (" ".join(text.lower().split()) for text in (prediction, *answers))
    return _anls(prediction, answers)


def _docowl_anls(prediction: str, answers: Sequence[str]) -> float:
    return _anls(prediction.strip().replace("\n", "").upper(), [answer.upper() for answer in answers])


_METRICS: dict[str, dict[str | None, Callable[[str, Sequence[str]], float]]] = {
    "anls": {None: _docvqa_anls, "docowl": _docowl_anls},
}


def score(
    metric: str, predictions: Sequence[str], answers: Sequence[Sequence[str]], protocol: str | None = None
) -> float:
    """
    The corpus score, from 0 to 1.

    Args:
        metric: `"anls"`.
        predictions: One answer for each question.
        answers: For each question, the answers that count as right.
        protocol: By default the benchmark's own rules; `"docowl"` follows the DocOwl authors' evaluator.
    """
    if metric not in _METRICS:
        raise ValueError(f"metric must be one of {', '.join(_METRICS)}, got {metric!r}")
    if protocol not in _METRICS[metric]:
        raise ValueError(f"protocol must be None or 'docowl', got {protocol!r}")
    if len(predictions) != len(answers) or len(answers) == 0:
        raise ValueError(f"cannot score {len(predictions)} predictions against {len(answers)} lists of answers")
    answers = [[right] if isinstance(right, str) else right for right in answers]
    if any(len(right) == 0 for right in answers):
        raise ValueError("every question needs at least one answer")
    return statistics.fmean(map(_METRICS[metric][protocol], predictions, answers))
