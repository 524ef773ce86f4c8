"""Which of a question's readings wins, how far to trust it, and whether to read on."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..configuration.defaults import MAX_PAGES_READ
from ..readers.reader import Cost, Reading
from ..sifting.prepare import PreparedPage
from .confidence import ConfidenceFeatures, confidence_of, log_odds
from .evidence import strongest_box
from .matching import says_nothing
from .printed import find_printed, is_printed
from .ranking import RankedPage

# No further page is read after an answer of this confidence.
SURE = 0.6
# The reranker's logits run to about this on either side.
_RELEVANCE_SCALE = 8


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
    confidence: float | None = None
    pages_read: tuple[int, ...] = ()
    signals: ConfidenceFeatures | None = field(default=None, compare=False, repr=False)
    rotation: int = 0
    # Whether the page's text layer has it. A page without one does not tell.
    is_printed: bool | None = None

    @property
    def is_absent(self) -> bool:
        """Whether it only says that the page has no answer. A form may print "None" as its answer."""
        return says_nothing(self.text) and not self.is_printed


@dataclass
class Search:
    """
    One question's way down its `candidates`, among `page_count` pages. Pages may be added in any order, but count in
    that of the candidates, so that an answer does not depend on the other questions of its call.
    """

    question: str
    candidates: list[RankedPage]
    page_count: int
    may_stop: bool
    is_calibrated: bool
    # By page: the question's log-probability there, and the answers. A blank page has `None`.
    _found: dict[int, tuple[float, list[Answer]] | None] = field(default_factory=dict)

    def wants(self, number: int) -> bool:
        is_open = number not in self._found and any(each.number == number for each in self.candidates)
        return is_open and self._sure_after() is None

    def skip(self, number: int) -> None:
        self._found[number] = None

    def add(self, page: PreparedPage, readings: list[Reading]) -> None:
        fit = readings[0].question_logprob if readings else -math.inf
        self._found[page.number] = fit, [self._on_page(each, page) for each in readings]

    def answers(self) -> list[Answer]:
        return self._weighed(self.candidates[: self._sure_after()])

    def _sure_after(self) -> int | None:
        """How many candidates it took to be sure."""
        for count, candidate in enumerate(self.candidates if self.may_stop else (), start=1):
            if candidate.number not in self._found:
                break
            best, *_ = best_answers(self._weighed(self.candidates[:count]), top_k=1)
            # A bare score is high on the wrong page too.
            if best.signals and not best.is_absent and (best.confidence or 0) >= SURE:
                return count
        return None

    def _weighed(self, candidates: list[RankedPage]) -> list[Answer]:
        """
        A model answers confidently even from the wrong page, but there it finds the question itself unlikely. So each
        score is scaled by the question's probability on its page, relative to the page where that is highest.
        """
        read = {
            each.number: (found[0] + each.prior, found[1])
            for each in candidates
            if (found := self._found.get(each.number))
        }
        numbers, weighed = tuple(sorted(read, key=lambda number: -read[number][0])), []
        for fit, answers in read.values():
            for each in answers:
                score = each.score and each.score * math.exp(fit - read[numbers[0]][0])
                signals = each.signals and each.signals._replace(score=log_odds(score or 0))
                # An estimate has no use for the digits in which batches and devices differ.
                confidence = None if score is None else round(confidence_of(signals) if signals else score, 3)
                weighed.append(replace(each, score=score, confidence=confidence, pages_read=numbers, signals=signals))
        return weighed

    def _on_page(self, reading: Reading, page: PreparedPage) -> Answer:
        attention, sheet, box = reading.attention, page.sheet, None
        if attention is not None and sheet is not None:
            attention = attention if sheet.is_whole_page else sheet.map_to_page(attention, fill=0)
            box = strongest_box(attention, page.size, not sheet.is_whole_page) if reading.text else None
        printed, is_in_text = find_printed(reading.text, page.words), is_printed(reading.text, page.words)
        return Answer(
            printed.text if printed and not reading.truncated else reading.text,
            reading.probability,
            page.number,
            reading.cost,
            page.size,
            printed.nearest(box) if printed else box,
            attention,
            reading.truncated,
            signals=self._signals(reading, page.number, is_in_text),
            rotation=page.rotation,
            is_printed=is_in_text,
        )

    def _signals(self, reading: Reading, number: int, is_printed: bool | None) -> ConfidenceFeatures | None:
        if not self.is_calibrated or reading.probability is None:
            return None
        rank, candidate = next(pair for pair in enumerate(self.candidates, start=1) if pair[1].number == number)
        return ConfidenceFeatures(
            log_odds(reading.probability),
            printed=float(is_printed is True),
            not_printed=float(is_printed is False),
            relevance=0 if candidate.is_named else math.tanh((candidate.relevance or 0) / _RELEVANCE_SCALE),
            rank=math.log(rank),
            searched=float(self.page_count > MAX_PAGES_READ),
        )


def best_answers(answers: list[Answer], top_k: int, min_score: float = 0, min_confidence: float = 0) -> list[Answer]:
    """The best first, and of equals the earlier. If none is good enough, one empty answer from no page."""
    # A model may be sure that a page has nothing to say, which must not beat another page's answer.
    ranked = sorted(answers, key=lambda each: (each.is_absent, not each.text, -(each.score or 0)))
    if (min_score or min_confidence) and any(each.text and each.score is None for each in ranked):
        raise ValueError(f"min_{'score' if min_score else 'confidence'} needs scores, which this model does not give")
    if kept := [
        each for each in ranked if (each.score or 0) >= min_score and (each.confidence or 0) >= min_confidence
    ]:
        return kept[:top_k]
    withheld = ranked[0] if ranked else Answer("", 0.0, None, Cost(), confidence=0.0)
    return [replace(withheld, text="", page=None, page_size=None, box=None, attention=None, rotation=0)]
