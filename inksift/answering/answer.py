"""The way of a question: from a document, through its likeliest pages and their readings, to answers."""

import itertools
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..documents.document import Document, DocumentOptions, Page, open_document
from ..documents.sources import PageSource
from ..readers.page_cache import Recent
from ..readers.reader import Reader, Reading, ReadingOptions, in_order
from ..sifting.ink import is_blank
from ..sifting.sheet import Sheet
from .index import PageIndex
from .printed import find_printed
from .ranking import MOST_PAGES_TOGETHER, Candidate, SearchOptions, shortlists
from .steps import Tracker
from .weighing import Answer, Search, best_answers


@dataclass(frozen=True)
class Query:
    """`questions` about the document at `source`. An answer under `min_score` or `min_confidence` is left out."""

    source: PageSource
    questions: tuple[str, ...]
    document: DocumentOptions
    reading: ReadingOptions
    min_score: float = 0
    min_confidence: float = 0
    search: SearchOptions = field(default_factory=SearchOptions)
    tracker: Tracker = field(default_factory=Tracker)

    def __post_init__(self) -> None:
        check_probability("min_score", self.min_score)
        check_probability("min_confidence", self.min_confidence)


def answer(reader: Reader, query: Query, indexes: Recent[PageIndex]) -> list[list[Answer]]:
    """For each question, its answers with the best first. `indexes` keeps what later calls can use."""
    with open_document(query.source, query.document) as document:
        return answer_in(document, reader, query, indexes)


def answer_in(document: Document, reader: Reader, query: Query, indexes: Recent[PageIndex]) -> list[list[Answer]]:
    """The same, of the query's document when it is open."""
    document.check()
    options = replace(query.reading, score_questions=len(document.numbers) > 1)
    may_stop = query.search.max_pages != "all" and options.top_k == 1
    searches = [
        Search(question, candidates, len(document.numbers), may_stop)
        for question, candidates in zip(query.questions, _candidates(document, reader, query, indexes), strict=True)
    ]
    read = _read_together if query.search.together else _read_in_turn
    read(document, reader, searches, options, query.tracker)
    return [best_answers(each.answers(), options.top_k, query.min_score, query.min_confidence) for each in searches]


def _candidates(document: Document, reader: Reader, query: Query, indexes: Recent[PageIndex]) -> list[list[Candidate]]:
    if query.search.max_pages == "all" or len(document.numbers) == 1:
        return [[Candidate(number) for number in document.numbers] for _ in query.questions]
    state = indexes.capacity and (document.digest(), query.reading.compression, reader.state())
    index = indexes.get(None, state, lambda: PageIndex.of(document, query.tracker))
    return shortlists(document, index, query.questions, reader, query.reading, query.search, query.tracker)


def _read_in_turn(
    document: Document, reader: Reader, searches: list[Search], options: ReadingOptions, tracker: Tracker
) -> None:
    """Each page is read once, for all the questions that may yet need it."""
    by_rank = itertools.zip_longest(*(search.candidates for search in searches))
    order = dict.fromkeys(each.number for same_rank in by_rank for each in same_rank if each)
    wanted = (number for number in order if any(search.wants(number) for search in searches))

    def inked() -> Iterator[tuple[Page, list[Search]]]:
        for number in tracker.each("reading", wanted, len(order)):
            page, asking = document.page(number), [search for search in searches if search.wants(number)]
            if not is_blank(page.image):
                yield page, asking
                continue
            for search in asking:
                search.skip(number)

    def read(job: tuple[Page, list[Search]]) -> tuple[Page, Sheet, list[Search], list[list[Reading]]]:
        page, asking = job
        sheet = reader.sheet(page.image, options)
        return page, sheet, asking, reader.read(sheet, tuple(search.question for search in asking), options)

    for page, sheet, asking, by_question in in_order(read, inked(), reader.concurrency):
        for search, readings in zip(asking, by_question, strict=True):
            search.add(page, sheet, readings)


def _read_together(
    document: Document, reader: Reader, searches: list[Search], options: ReadingOptions, tracker: Tracker
) -> None:
    """An answer belongs to the first page that has it in print, or else to the likeliest."""
    for search in searches:
        numbers = [each.number for each in search.candidates]
        if len(numbers) > MOST_PAGES_TOGETHER:
            raise ValueError(f"{document.name}: this model cannot rank pages without text; choose some with pages")
        drawn = map(document.page, tracker.each("reading", numbers, len(numbers)))
        if not (pages := [page for page in drawn if not is_blank(page.image)]):
            continue
        sheets = {page.number: reader.sheet(page.image, options) for page in pages}
        if len(pages) == 1:
            (readings,) = reader.read(sheets[pages[0].number], (search.question,), options)
        else:
            readings = reader.read_together([sheets[number] for number in sorted(sheets)], search.question, options)
        homes = [next((page for page in pages if find_printed(each.text, page.words)), pages[0]) for each in readings]
        for page in pages:
            search.add(
                page, sheets[page.number], [each for each, home in zip(readings, homes, strict=True) if home is page]
            )


def check_probability(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be from 0 to 1, got {value!r}")
