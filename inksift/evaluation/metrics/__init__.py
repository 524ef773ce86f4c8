"""Scoring answers against labels."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...answering.matching import anls, exact_match, relaxed_accuracy
from ...configuration.defaults import METRICS
from .cider import cider
from .fields import count_fields
from .vqa import vqa_accuracy
from .wtq import wtq

# The points that a prediction earned, and the points possible. Every corpus score is the ratio of their sums.
Tally = tuple[float, float]

_BY_ANSWER: dict[str, Callable[[Any, Sequence[str], bool], float]] = {
    function.__name__: function for function in (anls, relaxed_accuracy, exact_match, wtq, vqa_accuracy)
}


def score(metric: str, predictions: Sequence[Any], answers: Sequence[Any], protocol: str | None = None) -> float:
    """
    Score predictions against their labels with a benchmark's metric.

    - `anls` is the best normalised Levenshtein similarity, or 0 unless it is over a half.
    - `relaxed_accuracy` lets a number be off by 5% and a text differ in case, while `exact_match` allows nothing.
    - `due_f1` is the F1 over the fields of all documents, and `wtq` matches a whole set of answers.
    - `vqa_accuracy` is the agreement with VQA's annotators. Of fewer than four answers, any will do.
    - `cider` is CIDEr-D without Java, so unusual punctuation may be split otherwise than by pycocoevalcap.

    Args:
        metric: `anls`, `relaxed_accuracy`, `exact_match`, `due_f1`, `wtq`, `vqa_accuracy` or `cider`.
        predictions: One answer for each question. For `due_f1`, it may be a document's `{field: answer}`.
        answers: For each question, the answers that count as right; for `wtq`, all that must be given. For a document,
            `{field: [{"value": ..., "value_variants": [...]}]}`, as in the DUE benchmark.
        protocol: By default the benchmark's own rules; `"docowl"` follows the DocOwl authors' evaluator.

    Returns:
        The score over all questions, from 0 to 1. CIDEr, by its definition, goes up to 10.

    Example:

    ```python
    >>> from inksift.evaluation import score

    >>> score("anls", ["$86.20", "2041"], [["$86.20", "86.20"], ["20417"]])  # 0.9
    ```
    """
    earned, possible = map(math.fsum, zip(*tally(metric, predictions, answers, protocol), strict=True))
    return earned / possible if possible else 0.0


def tally(metric: str, predictions: Sequence[Any], answers: Sequence[Any], protocol: str | None) -> list[Tally]:
    """Return the earned and the possible points of each prediction. The arguments are the same as for `score`."""
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(METRICS)}, got {metric!r}")
    if protocol not in (None, "docowl"):
        raise ValueError(f"protocol must be None or 'docowl', got {protocol!r}")
    if len(predictions) != len(answers) or len(answers) == 0:
        raise ValueError(f"cannot score {len(predictions)} predictions against {len(answers)} lists of answers")
    answers, docowl = [[right] if isinstance(right, str) else right for right in answers], protocol == "docowl"
    if metric == "due_f1":
        return [count_fields(*pair, docowl) for pair in zip(predictions, answers, strict=True)]
    if any(isinstance(right, Mapping) or len(right) == 0 for right in answers):
        raise ValueError("every question needs a list of at least one answer")
    if metric == "cider":
        return [(value, 1) for value in cider(predictions, answers, docowl)]
    return [(_BY_ANSWER[metric](*pair, docowl), 1) for pair in zip(predictions, answers, strict=True)]
