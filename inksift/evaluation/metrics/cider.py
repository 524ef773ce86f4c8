"""CIDEr-D, as pycocoevalcap computes it. Its tokenizer needs Java, so the common cases are reimplemented here."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence

from ...answering.matching import cleaned

LONGEST_NGRAM = 4
LENGTH_SIGMA = 6
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_TOKEN = re.compile(
    r"""
    (?:[a-z]\.){2,}(?!\w) | (?:[a-z]|mrs?|ms|dr|prof|st|jr|sr|inc|ltd|co|corp|dept|etc|vs)\.(?=[\s,])  # abbreviations
    | \w+(?=n't\b) | n't\b | '(?:s|re|ve|ll|d|m)\b | can(?=not\b)                                      # clitics
    | (?:(?<![\w-])[-+])?\d*(?:[.,:]\d+)+(?:-\w+)* | (?<![\w-])[-+]\d+                                 # numbers
    | \w+(?:(?:[-/@&]|\.(?=[a-z])|'(?!(?:s|re|ve|ll|d|m)\b))\w+)*
    | [^\w\s.,;:?!'"`\u2018\u201c\u201d\u2013\u2014\u2026-]                                            # symbols
    """,
    re.VERBOSE,
)

Ngrams = Counter[tuple[str, ...]]


def tokenize(text: str) -> list[str]:
    """Split `text` into Penn Treebank tokens, in lower case and without punctuation."""
    return [_BRACKETS.get(token, token) for token in _TOKEN.findall(text.lower().replace("\u2019", "'"))]


def cider(predictions: Sequence[str], answers: Sequence[Sequence[str]], docowl: bool) -> list[float]:
    """
    Compute the CIDEr-D of each prediction, from 0 to 10.

    Args:
        predictions: One text for each sample.
        answers: The reference texts of each sample. The more samples have an n-gram here, the less it weighs.
        docowl: Whether to clean the texts as the DocOwl authors' evaluator does.
    """
    pairs = (cleaned(*pair, docowl) for pair in zip(predictions, answers, strict=True))
    samples = [(_ngrams(prediction), [_ngrams(answer) for answer in right]) for prediction, right in pairs]
    frequency = Counter(
        ngram for _, right in samples for ngram in {g for each in right for by_n in each for g in by_n}
    )

    def weigh(ngrams: Ngrams) -> dict[tuple[str, ...], float]:
        return {ngram: count * math.log(len(samples) / max(frequency[ngram], 1)) for ngram, count in ngrams.items()}

    def similarity(given: list[Ngrams], right: list[Ngrams]) -> float:
        cosines = []
        for ours, theirs in zip(map(weigh, given), map(weigh, right), strict=True):
            overlap = sum(min(ours.get(ngram, 0), weight) * weight for ngram, weight in theirs.items())
            cosines.append(overlap and overlap / (math.hypot(*ours.values()) * math.hypot(*theirs.values())))
        # pycocoevalcap counts a text's length in bigrams.
        gap = given[1].total() - right[1].total()
        return statistics.fmean(cosines) * math.exp(-(gap**2) / (2 * LENGTH_SIGMA**2))

    return [10 * statistics.fmean(similarity(given, each) for each in right) for given, right in samples]


def _ngrams(text: str) -> list[Ngrams]:
    words = tuple(tokenize(text))
    return [Counter(words[at : at + n] for at in range(len(words) - n + 1)) for n in range(1, LONGEST_NGRAM + 1)]
