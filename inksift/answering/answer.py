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
from ..readers.reader import Reader, ReadingOptions
from ..sifting.relevance import relevance_of
from .evidence import evidence_for
from .index import PageIndex
from .looks import PageJob, read_pages
from .pages import Pages
from .progress import ProgressTracker
from .ranking import RankedPage, SearchOptions, shortlist
from .selection import Answer, PageAnswers, Search, best_answers

# The most sheets that one document queues as a batch, which bounds their memory.
_PAGES_AT_ONCE = 8
# The recogniser finds a page's lines on one core, so a second page keeps the others busy.
_RECOGNIZED_AT_ONCE = 2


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
        ocr: Whether the text recogniser may run. `None` leaves that to `may_recognize`.
        return_box: Whether the boxes of the answers are wanted, for which a scan's words are recognised.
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
    ocr: bool | None = None
    return_box: bool = False

    def __post_init__(self) -> None:
        check_probability("min_score", self.min_score)
        check_probability("min_confidence", self.min_confidence)
        if not isinstance(self.ocr, bool | None):
            raise ValueError(f"ocr must be True or False, got {self.ocr!r}")

    def may_recognize(self, reader: Reader) -> bool:
        """Return whether the recogniser may run. By default only an OCR-free `reader` without `focus` bars it."""
        if self.ocr is not None:
            return self.ocr
        return self.reading.compression.reads_excerpts or not reader.is_ocr_free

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
    _read_in_turn(document, searches, options, query)
    found = [best_answers(each.answers(), options.top_k, query.min_score, query.min_confidence) for each in searches]
    if not (query.return_box and query.may_recognize(document.reader)):
        return found
    return [
        [_with_box(document, each, asked) for each in own] for own, asked in zip(found, query.questions, strict=True)
    ]


def _candidates(document: Pages, query: Query, cache: PageCache) -> list[list[RankedPage]]:
    search, indexes = query.search, cache.indexes
    if search.max_pages == "all" or len(document.numbers) == 1:
        return [[RankedPage(number) for number in document.numbers] for _ in query.questions]
    ocr = query.may_recognize(document.reader) and len(document.numbers) > int(search.max_pages)
    key = indexes.capacity and (document.digest, document.numbers, ocr)
    index = indexes.get(key, lambda: PageIndex.of(document, ocr, max(query.workers.count, _RECOGNIZED_AT_ONCE)))
    return [shortlist(index, question, document.count, search) for question in query.questions]


def _read_in_turn(document: Pages, searches: list[Search], options: ReadingOptions, query: Query) -> None:
    """Read the candidate pages in order of rank, each once, for all the questions that may still need it."""
    # On an accelerator, recognising a whole scan on the CPU would hold the model up.
    ocr = document.reader.device.type == "cpu" if query.ocr is None else query.ocr
    by_rank = itertools.zip_longest(*(search.candidates for search in searches))
    order = dict.fromkeys(each.number for same_rank in by_rank for each in same_rank if each)
    wanted = (number for number in order if any(search.wants(number) for search in searches))
    turns = (
        (number, [search for search in searches if search.wants(number)])
        for number in document.tracker.each("reading", wanted, len(order))
    )

    def read(chunk: list[tuple[int, list[Search]]]) -> list[tuple[Search, int, PageAnswers | None]]:
        jobs = [_job(number, asking) for number, asking in chunk]
        results = read_pages(document, jobs, options, ocr, query.may_recognize(document.reader))
        return [
            (search, number, found)
            for (number, asking), on_page in zip(chunk, results, strict=True)
            for search, found in zip(asking, on_page, strict=True)
        ]

    # Pages can share a batch only if no search can stop early, since all of them are then read anyway.
    size = 1 if any(each.may_stop for each in searches) else min(document.engine.batch_size(options), _PAGES_AT_ONCE)
    chunks = iter(lambda: list(itertools.islice(turns, size)), [])
    for search, number, found in itertools.chain.from_iterable(in_order(read, chunks, document.reader.concurrency)):
        search.add(number, found)


def _job(number: int, asking: list[Search]) -> PageJob:
    long_shots = {search.question for search in asking if search.candidate(number).is_long_shot}
    return PageJob(number, [search.question for search in asking], long_shots)


def _with_box(document: Pages, found: Answer, question: str) -> Answer:
    """Give `found` its box if it was read from a scan without its words. Nothing else about it may change."""
    if found.page is None or not found.text or found.evidence.is_printed is not None:
        return found
    words = document.whole_page(found.page, ocr=True).words
    return replace(found, box=evidence_for(found.text, words, relevance_of(words, question)).box)


def check_probability(name: str, value: object) -> None:
    """Raise `ValueError`, naming the argument `name`, unless `value` is a number from 0 to 1."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be from 0 to 1, got {value!r}")
