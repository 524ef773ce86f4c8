"""The main steps of answering: open a document, rank its pages, read the likeliest, and rank their answers."""

import contextlib
import itertools
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..concurrency import in_order
from ..documents.document import DocumentOptions
from ..documents.sources import PageSource
from ..documents.workers import Workers
from ..readers.engine import Engine
from ..readers.page_cache import PageCache
from ..readers.reader import Reading, ReadingOptions
from ..sifting.prepare import PreparedPage
from .index import PageIndex
from .pages import Pages
from .progress import ProgressTracker
from .ranking import RankedPage, SearchOptions, shortlists
from .selection import Answer, Search, best_answers

# The most sheets that one document queues as a batch, which bounds their memory.
_PAGES_AT_ONCE = 8


@dataclass(frozen=True)
class Query:
    """
    Questions about one document, with all the settings of their call.

    Args:
        source: The document, in any form that the pipeline takes.
        questions: The bare questions.
        document: How to open the document, and which pages to consider.
        reading: The settings for the reader.
        min_score: Answers with a lower score are left out.
        min_confidence: Answers with a lower confidence are left out.
        search: How pages are ranked, and how many are read.
        tracker: Reports progress, and can cancel the query.
        workers: The processes that open the document and prepare its pages.
        page_limit: If a question would need more pages than this, the query is refused before any is read.
    """

    source: PageSource
    questions: tuple[str, ...]
    document: DocumentOptions
    reading: ReadingOptions
    min_score: float = 0
    min_confidence: float = 0
    search: SearchOptions = field(default_factory=SearchOptions)
    tracker: ProgressTracker = field(default_factory=ProgressTracker)
    workers: Workers = field(default_factory=Workers)
    page_limit: int | None = None

    def __post_init__(self) -> None:
        check_probability("min_score", self.min_score)
        check_probability("min_confidence", self.min_confidence)

    def check_page_count(self, name: str, count: int) -> None:
        """Raise `ValueError` if `count` pages of the document `name` exceed the `page_limit` for one question."""
        if self.page_limit is not None and count > self.page_limit:
            cause = f"at most {self.page_limit} pages are read for a question, and this needs {count}"
            raise ValueError(f"{name}: {cause}; choose some with pages")


@contextlib.contextmanager
def _open_pages(engine: Engine, query: Query, cache: PageCache) -> Iterator[Pages]:
    """Open the query's document. One that exceeds a size limit is refused before any page is decoded."""
    with (
        query.workers.open(query.source, query.document) as apply,
        Pages(apply, engine, query.tracker, cache.prepared) as document,
    ):
        yield document


def answer(engine: Engine, query: Query, cache: PageCache) -> list[list[Answer]]:
    """
    Open a query's document and answer its questions.

    Args:
        engine: Runs the model.
        query: The document, the questions and the settings.
        cache: Keeps the prepared pages and the document's index for later calls.

    Returns:
        For each question, its answers with the best first.
    """
    with _open_pages(engine, query, cache) as document:
        return answer_in(document, query, cache)


def answer_in(document: Pages, query: Query, cache: PageCache) -> list[list[Answer]]:
    """Answer as `answer` does, for a `document` that is already open. The query's `source` is not used."""
    options = replace(query.reading, score_questions=len(document.numbers) > 1)
    may_stop = query.search.max_pages != "all" and options.top_k == 1
    searches = [
        Search(question, candidates, len(document.numbers), may_stop, document.reader.is_calibrated)
        for question, candidates in zip(query.questions, _candidates(document, query, cache), strict=True)
    ]
    query.check_page_count(document.name, max((len(each.candidates) for each in searches), default=0))
    _read_in_turn(document, searches, options)
    return [best_answers(each.answers(), options.top_k, query.min_score, query.min_confidence) for each in searches]


def _candidates(document: Pages, query: Query, cache: PageCache) -> list[list[RankedPage]]:
    if query.search.max_pages == "all" or len(document.numbers) == 1:
        return [[RankedPage(number) for number in document.numbers] for _ in query.questions]
    reading, indexes = query.reading, cache.indexes
    settings = reading.compression, reading.autocast, document.reader.state()
    key = indexes.capacity and (document.digest, document.numbers, settings)
    return shortlists(
        document, indexes.get(key, lambda: PageIndex.of(document)), query.questions, reading, query.search
    )


def _read_in_turn(document: Pages, searches: list[Search], options: ReadingOptions) -> None:
    """Read the candidate pages in order of rank, each once, for all the questions that may still need it."""
    by_rank = itertools.zip_longest(*(search.candidates for search in searches))
    order = dict.fromkeys(each.number for same_rank in by_rank for each in same_rank if each)
    wanted = (number for number in order if any(search.wants(number) for search in searches))
    jobs = (
        (number, [search for search in searches if search.wants(number)])
        for number in document.tracker.each("reading", wanted, len(order))
    )

    def read(chunk: list[tuple[int, list[Search]]]) -> list[tuple[PreparedPage, list[Search], list[list[Reading]]]]:
        pages = list(in_order(lambda job: document.page(job[0], options), chunk, len(chunk)))
        asked = [(page.sheet, [search.question for search in job[1]]) for page, job in zip(pages, chunk, strict=True)]
        found = iter(document.read_all([(sheet, questions) for sheet, questions in asked if sheet], options))
        return [(page, job[1], next(found) if page.sheet else []) for page, job in zip(pages, chunk, strict=True)]

    # Pages can share a batch only if no search can stop early, since all of them are then read anyway.
    size = 1 if any(each.may_stop for each in searches) else min(document.engine.batch_size(options), _PAGES_AT_ONCE)
    chunks = iter(lambda: list(itertools.islice(jobs, size)), [])
    for page, asking, by_question in itertools.chain.from_iterable(
        in_order(read, chunks, document.reader.concurrency)
    ):
        for at, search in enumerate(asking):
            if page.sheet is None:
                search.skip(page.number)
            else:
                search.add(page, by_question[at])


def check_probability(name: str, value: object) -> None:
    """Raise `ValueError`, naming the argument `name`, unless `value` is a number from 0 to 1."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be from 0 to 1, got {value!r}")
