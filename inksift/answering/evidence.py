"""What a page's words say about an answer: whether it is printed, where, and how near to the question's words."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..documents.words import Box, Word, has_text, text_of
from ..sifting.relevance import Relevance
from .printed import find_printed


@dataclass(frozen=True)
class Evidence:
    """
    The support that a page's words give to one answer.

    Args:
        text: The answer, with the text layer's spelling if the model misread it.
        box: Where it is printed, in pixels of the page. Of several places, it is the one nearest the question's words.
        is_printed: Whether the page has the answer, or `None` if it has too few words to tell.
        nearness: The score of that place, which is about 1 if all the question's terms stand by it, or 0 without one.
        missing: The share of the question's terms that the page lacks, or 0 if it has too few words to tell.
    """

    text: str
    box: Box | None = None
    is_printed: bool | None = None
    nearness: float = 0
    missing: float = 0


def evidence_for(answer: str, words: Sequence[Word], relevance: Relevance | None) -> Evidence:
    """Look for `answer` among the `words` of a page, whose cells have this `relevance` to the question."""
    printed = find_printed(answer, words)
    missing = 0 if relevance is None else relevance.missing
    if printed is None:
        return Evidence(answer, is_printed=False, missing=missing) if has_text(text_of(words)) else Evidence(answer)
    if relevance is None:
        return Evidence(printed.text, printed.boxes[0], True)
    box = max(printed.boxes, key=relevance.at)
    return Evidence(printed.text, box, True, relevance.at(box), missing)
