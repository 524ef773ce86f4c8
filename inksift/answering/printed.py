"""Finding an answer among the words of a page."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from ..documents.words import Box, Word, box_around

# The similarity from which an answer counts as a misreading of printed text. A text of under seven characters is
# therefore never corrected.
NEARLY = 0.85
_MINUS = re.compile(r"(?<![^\s:(=$€£])[-\u2013\u2212][^\s\d]{0,3}\d|[.,]\d\d[-\u2013\u2212](?!\w)")
_AROUND = "\"'\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}()[]<>,.;:*"


@dataclass(frozen=True)
class TextMatch:
    """
    An answer that was found on a page.

    Args:
        text: The answer, with the page's spelling if the model misread it.
        boxes: The box of each occurrence, in pixels of the page.
    """

    text: str
    boxes: tuple[Box, ...]


def find_printed(answer: str, words: Sequence[Word]) -> TextMatch | None:
    """
    Find `answer` among the `words` of a page, ignoring case and punctuation.

    If it is not there, take the single most similar text, of which it may be a misreading. A text with other digits or
    another sign is a different value and never matches. Return `None` if nothing is similar enough, or if two texts
    tie.
    """
    wanted = bare(answer)
    if not wanted:
        return None
    keys = [bare(word.text) for word in words]
    runs = dict[str, list[Sequence[Word]]]()
    for start in (start for start, key in enumerate(keys) if key):
        joined = ""
        for end in range(start, len(words)):
            joined = joined + keys[end]
            if len(joined) > len(wanted) / NEARLY:
                break
            is_near = keys[end] and len(joined) >= NEARLY * len(wanted) and _figures(joined) == _figures(wanted)
            if is_near and _has_the_sign(answer, " ".join(word.text for word in words[start : end + 1])):
                runs.setdefault(joined, []).append(words[start : end + 1])
    if wanted in runs:
        return TextMatch(answer, tuple(map(box_around, runs[wanted])))
    # It may be part of a word, as in "No.4471".
    signed = (word for word in words if _has_the_sign(answer, word.text))
    inside = [word.box for word in signed if answer.casefold() in _ends(word.text.casefold(), len(answer))]
    if inside:
        return TextMatch(answer, tuple(inside))
    near = process.extract(wanted, list(runs), scorer=Levenshtein.normalized_similarity, limit=2, score_cutoff=NEARLY)
    if not near or (len(near) == 2 and near[0][1] == near[1][1]):
        return None
    run, *_ = found = runs[near[0][0]]
    # What OCR has read is no likelier to be right than the model, so only real text corrects the spelling.
    spelt = _trimmed(" ".join(word.text for word in run), answer) if all(word.is_drawn for word in run) else answer
    return TextMatch(spelt, tuple(map(box_around, found)))


def bare(text: str) -> str:
    """Reduce `text` to lower-case letters and digits for comparison. A decimal mark is kept, as a point."""
    text = re.sub(r"(?<=\d)[.,](?=\d\d?(?![.,]?\d))", "\0", unicodedata.normalize("NFKC", text).casefold())
    return re.sub(r"[^\w\0]|_", "", text).replace("\0", ".")


def _figures(key: str) -> str:
    return re.sub(r"[^\d.]", "", key)


def _has_the_sign(answer: str, printed: str) -> bool:
    """
    Return whether both texts have the same sign. A number in brackets may be negative or not, so it always agrees.
    """
    return bool(_MINUS.search(answer)) == bool(_MINUS.search(printed)) or bool(
        re.search(r"\(.*\d.*\)", printed + answer)
    )


def _ends(word: str, length: int) -> list[str]:
    """Return the prefix and suffix of `word` of this `length`, unless they split digits, letters or an amount."""

    def is_border(left: str, right: str) -> bool:
        is_amount = left[-1:] in ".," and left[-2:-1].isdigit() and right[:1].isdigit()
        is_amount |= left[-1:].isdigit() and right[:1] in ".," and right[1:2].isdigit()
        return not (is_amount or (left[-1:] + right[:1]).isdigit() or (left[-1:] + right[:1]).isalpha())

    cuts = ((word[:length], length), (word[-length:], len(word) - length))
    return [part for part, at in cuts if 0 < at < len(word) and is_border(word[:at], word[at:])]


def _trimmed(text: str, answer: str) -> str:
    """Strip the surrounding punctuation from `text`, except for the marks that `answer` has too."""
    return text.strip(
        "".join(
            mark for mark in _AROUND if mark not in answer[0] + answer[-1] and (mark not in "()" or mark not in answer)
        )
    )
