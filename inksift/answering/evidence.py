"""What a page's words say about an answer: whether it is printed, where, and how near to the question's words."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..documents.words import Box, Word, has_text, text_of
from ..sifting.relevance import LONGEST_ENTRY, Relevance
from ..sifting.terms import key_terms, names_another_thing
from .printed import bare, find_printed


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
        has_other_caption: Whether the answer's caption names another thing than the question does.
    """

    text: str
    box: Box | None = None
    is_printed: bool | None = None
    nearness: float = 0
    missing: float = 0
    has_other_caption: bool = False


def evidence_for(answer: str, words: Sequence[Word], relevance: Relevance | None) -> Evidence:
    """Look for `answer` among the `words` of a page, whose cells have this `relevance` to the question."""
    printed = find_printed(answer, words)
    missing = 0 if relevance is None else relevance.missing
    if printed is None:
        return Evidence(answer, is_printed=False, missing=missing) if has_text(text_of(words)) else Evidence(answer)
    if relevance is None:
        return Evidence(printed.text, printed.boxes[0], True)
    box = max(printed.boxes, key=relevance.at)
    has_other_caption = names_another_thing(_caption(answer, box, relevance), relevance.question)
    return Evidence(printed.text, box, True, relevance.at(box), missing, has_other_caption)


def _caption(answer: str, box: Box, relevance: Relevance) -> str:
    """Return the rest of the cell that has `answer` at `box`, or else the cell to its left. Running text is none."""
    index = relevance.cell_at(box)
    cell = relevance.cells[index]
    caption = text_of(word for word in cell.words if bare(word.text) not in bare(answer))
    if cell.start and not key_terms(caption):
        caption = relevance.cells[index - 1].text
    return caption if len(caption.split()) <= LONGEST_ENTRY else ""
