"""WikiTableQuestions' accuracy, in which an answer is a set of numbers, dates or texts."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...answering.matching import docowl_prediction

TOLERANCE = 1e-6
_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u00b4`", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)
# These match a citation, a remark in brackets, and quotes around the whole text. Only the first group is kept.
_DECORATIONS = (
    re.compile(r"(?:(?<!^)\[[^\]]*\]|^\[\d+\]|[•♦†‡*#+])()$"),
    re.compile(r"(?<!^) \([^)]*\)()$"),
    re.compile(r'^"([^"]*)"$'),
)
_DATE = re.compile(r"(xx|xxxx|\d+)-(xx|\d+)-(xx|\d+)")


class _Value(NamedTuple):
    text: str
    number: float | None = None
    date: tuple[int | None, ...] | None = None

    def matches(self, other: "_Value") -> bool:
        if self.number is not None and other.number is not None and abs(self.number - other.number) < TOLERANCE:
            return True
        return self.text == other.text or (self.date is not None and self.date == other.date)


def wtq(prediction: str | Sequence[str], answers: Sequence[str], docowl: bool) -> float:
    """
    Return 1 if a prediction has exactly the set of values in `answers`, and otherwise 0.

    Args:
        prediction: A list of values, or a text in which tabs or `|` separate them.
        answers: The values that must all be given.
        docowl: Whether to follow the DocOwl authors' evaluator, which takes a text for a single value.
    """
    if isinstance(prediction, str):
        prediction = [docowl_prediction(prediction)] if docowl else re.split(r"[\t|]", prediction)
    given, right = (_distinct(map(str.upper, texts) if docowl else texts) for texts in (prediction, answers))
    return float(len(given) == len(right) and all(any(map(value.matches, given)) for value in right))


def _distinct(texts: Iterable[str]) -> list[_Value]:
    values = (_Value(_normal_form(text), *_meaning(text.strip().lower())) for text in texts)
    return list(
        {value.date or (value.text if value.number is None else value.number): value for value in values}.values()
    )


def _meaning(text: str) -> tuple[float | None, tuple[int | None, ...] | None]:
    """Parse `text` as (number, date), with `None` for what it is not. A date with only a year is a number."""
    if match := _DATE.fullmatch(text):
        year, month, day = (None if "x" in part else int(part) for part in match.groups())
        if month is None and day is None:
            return year, None
        is_valid = month in (None, *range(1, 13)) and day in (None, *range(1, 32))
        return None, (year, month, day) if is_valid else None
    try:
        number = float(text)
    except ValueError:
        return None, None
    if not math.isfinite(number):
        return None, None
    # The benchmark's evaluator truncates here, so 81.9999999 is 81.
    return int(number) if abs(number - round(number)) < TOLERANCE else number, None


def _normal_form(text: str) -> str:
    text = "".join(each for each in unicodedata.normalize("NFKD", text) if unicodedata.category(each) != "Mn")
    text, before = text.translate(_PLAIN), None
    while text != before:
        before = text
        for decoration in _DECORATIONS:
            text = decoration.sub(r"\1", text.strip())
    return " ".join(text.removesuffix(".").lower().split())
