"""
Comparing an answer with reference answers by the benchmarks' rules, and recognizing a non-answer.

The metrics take one `prediction` and the accepted `answers`. With `docowl`, they normalize the texts as DocOwl's own
evaluation does.
"""

import re
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

RELAXATION = 0.05
_ABSENT = "(?:found|mentioned|specified|provided|stated|shown|given|listed|visible|present|available)"
_PAGE = "(?:the|this) (?:provided |given )?(?:page|image|document)"
_NOTHING = re.compile(
    rf"|none|n/a|unknown|unanswerable|no answer|(?:(?:the .+|it) is )?not {_ABSENT}(?: [io]n {_PAGE})?"
    rf"|(?:there is )?no .+ (?:{_ABSENT}|[io]n {_PAGE})|{_PAGE} does not (?:contain|show|mention|provide|say).*"
    r"|(?:i |it )?(?:cannot|can't) (?:be determined|determine|find|see).*",
    re.IGNORECASE,
)


def docowl_prediction(text: str) -> str:
    """Strip `text` and remove its newlines, as DocOwl's evaluation does to a prediction."""
    return text.strip().replace("\n", "")


def _docowl_answer(text: str) -> str:
    """Normalize a label as DocOwl's evaluation does. It loses one final full stop, which a prediction keeps."""
    return docowl_prediction(text).removesuffix(".")


def cleaned(prediction: str, answers: Sequence[str], docowl: bool) -> tuple[str, list[str]]:
    """Return `prediction` and `answers` stripped or, with `docowl`, normalized as in DocOwl's evaluation."""
    if docowl:
        return docowl_prediction(prediction), [_docowl_answer(answer) for answer in answers]
    return prediction.strip(), [answer.strip() for answer in answers]


def anls(prediction: str, answers: Sequence[str], docowl: bool) -> float:
    """
    Return the best normalized Levenshtein similarity of `prediction` to any of `answers`, ignoring case.

    As in the DocVQA paper, a similarity of 0.5 or less scores 0. With `docowl`, runs of whitespace are not collapsed.
    """
    if docowl:
        prediction, answers = docowl_prediction(prediction).upper(), [answer.upper() for answer in answers]
    else:
        prediction, *answers = (" ".join(text.lower().split()) for text in (prediction, *answers))
    best = max(Levenshtein.normalized_similarity(prediction, answer) for answer in answers)
    return best if best > 0.5 else 0.0


def exact_match(prediction: str, answers: Sequence[str], docowl: bool) -> float:
    """Return 1 if `prediction` equals one of `answers` after `cleaned`, and otherwise 0."""
    prediction, answers = cleaned(prediction, answers, docowl)
    return float(prediction in answers)


def relaxed_accuracy(prediction: str, answers: Sequence[str], docowl: bool) -> float:
    """
    Return ChartQA's relaxed accuracy: 1 if `prediction` matches one of `answers` after `cleaned`, and otherwise 0.

    A number may be off by 5%, and text may differ in case.
    """
    prediction, answers = cleaned(prediction, answers, docowl)
    return float(any(_is_near(prediction, answer) for answer in answers))


def _is_near(prediction: str, answer: str) -> bool:
    given = _number(prediction)
    right = _number(answer)
    if given is not None and right:
        return abs(given - right) / abs(right) <= RELAXATION
    return prediction.lower() == answer.lower()


def _number(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def says_nothing(answer: str) -> bool:
    """Return whether `answer` is empty, or only a phrase such as "not found" that says that the page lacks it."""
    return bool(_NOTHING.fullmatch(" ".join(answer.split()).strip(" .*\"'")))
