"""Reading pages for their questions. Under `focus`, the model sees more of a page only while it is unsure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import regex

from ..concurrency import in_order
from ..documents.document import Page
from ..documents.words import text_of
from ..readers.reader import Cost, Reading, ReadingOptions
from ..sifting.excerpt import NARROW, WIDE, Excerpt, Extent, choose_excerpt
from ..sifting.prepare import PreparedPage
from ..sifting.relevance import Relevance, relevance_of
from ..sifting.sheet import Sheet
from .evidence import evidence_for
from .pages import Pages
from .selection import Answer, PageAnswers

# An answer's merit is its probability times its nearness to the question's words, as a share of the page's highest.
# That counts as at least this, so an answer that is not printed never stands alone, but can beat an unlikely one.
LEAST_NEARNESS = 0.1
# From these merits an answer stands, after the narrow excerpt and after the wide one. Otherwise the next look follows,
# and the highest merit wins. The sheet costs the most, so it needs more doubt.
SETTLED_FROM = {NARROW: 0.25, WIDE: 0.15}


class PageJob(NamedTuple):
    """The `questions` to ask about the page with this `number`. Its `long_shots` among them get no second look."""

    number: int
    questions: Sequence[str]
    long_shots: Collection[str] = ()


@dataclass
class _Inquiry:
    """
    One question about one page, while it is being read.

    Args:
        page: The page, with its words.
        question: The bare question.
        relevance: The scores of the page's cells for it, if the page has words.
        is_settled: Whether no look is needed beyond the narrow excerpt and those that have been taken.
        checks_text: Whether the recogniser may hold an excerpt's text against its pixels.
        looks: The result of each look so far.
    """

    page: PreparedPage
    question: str
    relevance: Relevance | None
    is_settled: bool
    checks_text: bool
    looks: list[PageAnswers] = field(default_factory=list)

    def add(self, readings: list[Reading], excerpt: Excerpt | None) -> None:
        fit = readings[0].question_fit if readings else float("-inf")
        self.looks.append(PageAnswers([self._answer(each, excerpt) for each in readings], fit))
        if excerpt is not None:
            self.is_settled |= max(map(self._merit, self.looks)) >= SETTLED_FROM[excerpt.extent]

    def _answer(self, reading: Reading, excerpt: Excerpt | None) -> Answer:
        evidence, page = evidence_for(reading.text, self.page.words, self.relevance), self.page
        return Answer(
            reading.text if reading.truncated else evidence.text,
            reading.probability,
            page.number,
            reading.cost,
            page.size,
            evidence.box,
            reading.truncated,
            rotation=page.rotation,
            evidence=evidence,
            excerpt=excerpt,
        )

    def next_excerpt(self, extent: Extent) -> Excerpt | None:
        """Return the excerpt of this `extent` if it is worth reading."""
        # A page with so few words is mostly figures, which only its sheet shows.
        if extent is WIDE and (self.is_settled or len(text_of(self.page.words)) <= extent.letters):
            return None
        excerpt = choose_excerpt(self.relevance, extent)
        if excerpt is None or not self.checks_text:
            return excerpt
        assert self.page.sheet is not None
        if excerpt.agrees_with(Page(self.page.number, self.page.sheet.image, self.page.size, self.page.words)):
            return excerpt
        # Only the sheet, which has no text, can be trusted then, even for a long shot.
        self.is_settled = False
        return None

    def result(self) -> PageAnswers | None:
        """Return the best look's answers, with the cost of all looks."""
        if not self.looks:
            return None
        cost = sum((look.answers[0].cost for look in self.looks if look.answers), Cost())
        # Of equal merits, the later wins. Pages are compared by the same kind of look, which is their first.
        best = max(reversed(self.looks), key=self._merit)
        return PageAnswers([replace(each, cost=cost) for each in best.answers], self.looks[0].question_fit)

    def _merit(self, look: PageAnswers) -> float:
        best = look.answers[0] if look.answers else None
        if best is None or best.is_absent:
            return 0
        # An answer that only repeats the question stands nearest of all to its words.
        is_echo = f" {best.text.casefold()} " in regex.sub(r"[\p{P}\s]+", " ", f" {self.question.casefold()} ")
        highest = float(self.relevance.scores.max()) if self.relevance else 0
        nearness = best.evidence.nearness / highest if highest and not is_echo else 0
        return max(nearness, LEAST_NEARNESS) * (1 if best.score is None else best.score)


def read_pages(
    document: Pages, jobs: Sequence[PageJob], options: ReadingOptions, ocr: bool, checks_text: bool
) -> list[list[PageAnswers | None]]:
    """
    Answer questions about some pages. Each kind of look is queued for all of them together.

    Args:
        document: The open document.
        jobs: The pages, each with its questions.
        options: The settings for the reader.
        ocr: Whether the recogniser may read a scan's words for its excerpts.
        checks_text: Whether it may check the figures that an excerpt takes from a text layer.

    Returns:
        For each job and each of its questions, the answers, or `None` if the page is blank or has nothing for a long
        shot.
    """

    def prepare(job: PageJob) -> tuple[bool, list[_Inquiry]]:
        is_whole = options.compression.reads_excerpts and (ocr or document.has_words(job.number))
        page = document.whole_page(job.number, ocr) if is_whole else document.page(job.number, options)
        inquiries = []
        for question in job.questions:
            relevance = relevance_of(page.words, question)
            is_long_shot = is_whole and relevance is not None and question in job.long_shots
            inquiries.append(_Inquiry(page, question, relevance, is_long_shot, checks_text))
        return is_whole, inquiries

    prepared = list(in_order(prepare, jobs, len(jobs)))
    inked = [(is_whole, own) for is_whole, own in prepared if own and own[0].page.sheet is not None]
    for extent in SETTLED_FROM:
        _read_excerpts(document, [each for is_whole, own in inked if is_whole for each in own], extent, options)
    _read_sheets(document, [[each for each in own if not each.is_settled] for _, own in inked], options)
    return [[each.result() for each in own] for _, own in prepared]


def _read_excerpts(document: Pages, inquiries: Sequence[_Inquiry], extent: Extent, options: ReadingOptions) -> None:
    chosen = [(each, excerpt) for each in inquiries if (excerpt := each.next_excerpt(extent))]
    make_sheet, asked = document.reader.sheet_maker(options), []
    for inquiry, excerpt in chosen:
        assert inquiry.page.sheet is not None
        asked.append((make_sheet.excerpt(inquiry.page.sheet.image, inquiry.page.size, excerpt), [inquiry.question]))
    # An excerpt is read only once, so it must not evict from the caller's cache a sheet that will be asked again.
    found = document.read_all(asked, replace(options, own_pages=None))
    for (inquiry, excerpt), (readings,) in zip(chosen, found, strict=True):
        inquiry.add(readings, excerpt)


def _read_sheets(document: Pages, by_page: Sequence[Sequence[_Inquiry]], options: ReadingOptions) -> None:
    def request(inquiries: Sequence[_Inquiry]) -> tuple[Sheet, list[str]]:
        sheet = document.page(inquiries[0].page.number, options).sheet
        assert sheet is not None
        return sheet, [each.question for each in inquiries]

    by_page = [own for own in by_page if own]
    asked = list(in_order(request, by_page, max(len(by_page), 1)))
    for inquiries, found in zip(by_page, document.read_all(asked, options), strict=True):
        for inquiry, readings in zip(inquiries, found, strict=True):
            inquiry.add(readings, None)
