"""The VQA benchmark's accuracy, as TextVQA uses it."""

import re
import statistics
from collections.abc import Sequence

from ...answering.matching import docowl_prediction

AGREEING_ANNOTATORS = 3
_PUNCTUATION = ';/[]"{}()=+\\_-><@`!'
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
# The benchmark restores a missing apostrophe in these: each ending, with the words that take it.
_CONTRACTIONS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "": "'ow's'at 'twas ma'am o'clock y'all",
}
_WORDS = [start + ending for ending, starts in _CONTRACTIONS.items() for start in starts.split()]
REWRITES = {word[:at] + word[at + 1 :]: word for word in _WORDS for at in range(len(word)) if word[at] == "'"}
# The benchmark's table has this one the wrong way round.
REWRITES["somebody'd"] = "somebodyd"
_DIGITS = {"none": "0"} | {word: str(digit) for digit, word in enumerate(_NUMBERS)}


def vqa_accuracy(prediction: str, answers: Sequence[str], docowl: bool) -> float:
    """
    Score a prediction from 0 to 1 by how many annotators gave the same answer.

    Three matches earn the full score, and the result is averaged over leaving out each annotator in turn. With fewer
    than four answers, one match is enough.

    Args:
        prediction: The model's answer.
        answers: Each annotator's answer.
        docowl: Whether to clean the prediction as the DocOwl authors' evaluator does.
    """
    given = _normalize(docowl_prediction(prediction) if docowl else prediction)
    agrees = [_normalize(answer) == given for answer in answers]
    if len(agrees) <= AGREEING_ANNOTATORS:
        return float(any(agrees))
    return statistics.fmean(min((sum(agrees) - left_out) / AGREEING_ANNOTATORS, 1) for left_out in agrees)


def _normalize(text: str) -> str:
    text = re.sub("[\t\n]", " ", re.sub("[,?]", "", text.lower()).replace("'s", " 's")).strip()
    spaced = {mark: "" if f"{mark} " in text or f" {mark}" in text else " " for mark in _PUNCTUATION}
    words = re.sub(r"\.(?!\d)", "", text.translate(str.maketrans(spaced))).split()
    return " ".join(REWRITES.get(word, _DIGITS.get(word, word)) for word in words if word not in ("a", "an", "the"))
