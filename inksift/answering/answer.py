"""The way of a question: from a document, through its pages, their sheets and their readings, to answers."""

import math
import numbers
from dataclasses import dataclass, field, replace

import numpy as np

from ..documents.document import DocumentOptions, Page, open_document
from ..documents.sources import PageSource
from ..readers.reader import Cost, Reader, Reading, ReadingOptions, in_order
from ..sifting.sheet import Sheet
from ..sifting.sift import inked_pages
from .evidence import strongest_box


@dataclass(frozen=True)
class Query:
    """`questions` about the document at `source`. An answer that scores under `min_score` is left out."""

    source: PageSource
    questions: tuple[str, ...]
    document: DocumentOptions
    reading: ReadingOptions
    min_score: float = 0

    def __post_init__(self) -> None:
        check_min_score(self.min_score)


@dataclass(frozen=True)
class Answer:
    """A reading in its place. `box` is in pixels of the page, and `attention`, (rows, columns), covers the page."""

    text: str
    score: float | None
    page: int | None
    cost: Cost
    page_size: tuple[int, int] | None = None
    box: tuple[int, ...] | None = None
    attention: np.ndarray | None = field(default=None, compare=False, repr=False)
    truncated: bool = False


def answer(reader: Reader, query: Query) -> list[list[Answer]]:
    """For each question, its answers with the best first."""
    found: list[list[tuple[Answer, float]]] = [[] for _ in query.questions]
    with open_document(query.source, query.document) as document:
        options = replace(query.reading, score_questions=len(document.numbers) > 1)

        def read(page: Page) -> tuple[Page, Sheet, list[list[Reading]]]:
            return page, (sheet := reader.sheet(page.image, options)), reader.read(sheet, query.questions, options)

        for page, sheet, by_question in in_order(read, inked_pages(document), reader.concurrency):
            for candidates, readings in zip(found, by_question, strict=True):
                candidates += [(_on_page(each, sheet, page), each.question_fit) for each in readings]
    return [best_answers(_weighed(candidates), options.top_k, query.min_score) for candidates in found]


def _on_page(reading: Reading, sheet: Sheet, page: Page) -> Answer:
    found = Answer(
        reading.text, reading.probability, page.number, reading.cost, page.size, truncated=reading.truncated
    )
    if reading.attention is None:
        return found
    attention = reading.attention if sheet.is_whole_page else sheet.map_to_page(reading.attention, fill=0)
    return replace(
        found,
        box=strongest_box(attention, page.size, not sheet.is_whole_page) if found.text else None,
        attention=attention,
    )


def _weighed(candidates: list[tuple[Answer, float]]) -> list[Answer]:
    """
    A model answers confidently even from the wrong page, but there it finds the question itself unlikely. So each
    score is scaled by the question's probability on its page, relative to the page where that is highest.
    """
    best_fit = max((fit for _, fit in candidates), default=0.0)
    return [replace(each, score=each.score and each.score * math.exp(fit - best_fit)) for each, fit in candidates]


def best_answers(answers: list[Answer], top_k: int, min_score: float = 0) -> list[Answer]:
    """The best first, and of equals the earlier. If none is good enough, one empty answer from no page."""
    # A model may be sure that a page has nothing to say, which must not beat another page's answer.
    ranked = sorted(answers, key=lambda each: (not each.text, -(each.score or 0)))
    if min_score and any(each.text and each.score is None for each in ranked):
        raise ValueError("min_score needs scores, which this model does not give")
    if kept := [each for each in ranked if (each.score or 0) >= min_score]:
        return kept[:top_k]
    withheld = ranked[0] if ranked else Answer("", 0.0, None, Cost())
    return [Answer("", withheld.score, None, withheld.cost, truncated=withheld.truncated)]


def check_min_score(min_score: object) -> None:
    if not (isinstance(min_score, numbers.Real) and 0 <= float(min_score) <= 1):
        raise ValueError(f"min_score must be from 0 to 1, got {min_score!r}")
