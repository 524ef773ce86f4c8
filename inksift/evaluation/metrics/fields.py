"""The DUE benchmark's F1 over the fields that are extracted from documents."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...answering.matching import docowl_prediction


def count_fields(prediction: Any, answers: Mapping[str, Any] | Sequence[str], docowl: bool) -> tuple[float, float]:
    """
    Count one document's contribution to the pooled F1. Values are compared without regard to case.

    Args:
        prediction: The extracted `{field: answer}`, or the answer for a single field.
        answers: The labels by field in DUE's format, or the accepted spellings of the single field.
        docowl: Whether to follow the DocOwl authors' evaluator, in which the answer "None" means no value.

    Returns:
        Twice the number of matches, and the number of predicted values plus labels. Summed over documents, their ratio
        is the F1.
    """
    if isinstance(prediction, Mapping) != isinstance(answers, Mapping):
        raise ValueError("due_f1 needs a dict of fields on both sides, or on neither")
    if not isinstance(answers, Mapping):
        prediction = {"": prediction}
        answers = {"": [{"value": answers[0], "value_variants": answers}] if answers else []}
    labels = [(field, _spellings(value)) for field, values in answers.items() for value in _listed(values)]
    clean = docowl_prediction if docowl else str.strip
    given = [(field, clean(text or "")) for field, texts in prediction.items() for text in _listed(texts)]
    # DocOwl was taught to answer "None" for a field that the document lacks.
    given = [(field, text.upper()) for field, text in given if text != ("None" if docowl else "")]

    unmatched = list(labels)
    for field, text in given:
        if match := next((label for label in unmatched if label[0] == field and text in label[1]), None):
            unmatched.remove(match)
    return 2 * (len(labels) - len(unmatched)), len(labels) + len(given)


def _listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple) else [values]


def _spellings(value: str | Mapping[str, Any]) -> set[str]:
    texts = [value] if isinstance(value, str) else [value["value"], *value.get("value_variants", ())]
    return {text.upper() for text in texts}
