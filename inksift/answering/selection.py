"""Ranking a question's readings across pages, estimating their confidence, and deciding when to stop reading."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..configuration.defaults import MAX_PAGES_READ
from ..readers.reader import Cost
from ..sifting.excerpt import Excerpt
from .confidence import ConfidenceFeatures, confidence_of, log_odds
from .evidence import Evidence
from .matching import says_nothing
from .ranking import RankedPage

# No further page is read after an answer of this confidence.
SURE = 0.6
# The reranker's logits lie roughly between minus and plus this value.
_RELEVANCE_SCALE = 8


@dataclass(frozen=True)
class Answer:
    """
    A reading that has been placed on its page and weighed against the readings of other pages.

    Args:
        text: The answer, with the text layer's spelling if the model misread it.
        score: The model's probability of the answer, scaled down on a less likely page, or `None` if unknown.
        page: The page's number, counted from 1, or `None` if no answer was good enough.
        cost: The patches and image tokens that were read of the page.
        page_size: The upright page's (width, height).
        box: Where the answer is printed, as (x0, y0, x1, y1) in pixels of the page.
        truncated: Whether the length limit cut the answer short.
        confidence: The estimated chance that the answer is right, or `None` without a score.
        pages_read: The pages that were compared for the question, likeliest first.
        signals: The features behind `confidence`, if the reader is calibrated.
        rotation: The degrees by which the page was automatically turned clockwise.
        evidence: What the page's words say about the answer.
        excerpt: The lines that the answer was read from, or `None` if that was the whole sheet.
    """

    text: str
    score: float | None
    page: int | None
    cost: Cost
    page_size: tuple[int, int] | None = None
    box: tuple[int, ...] | None = None
    truncated: bool = False
    confidence: float | None = None
    pages_read: tuple[int, ...] = ()
    signals: ConfidenceFeatures | None = field(default=None, compare=False, repr=False)
    rotation: int = 0
    evidence: Evidence = field(default=Evidence(""), compare=False, repr=False)
    excerpt: Excerpt | None = field(default=None, compare=False, repr=False)

    @property
    def is_absent(self) -> bool:
        """Whether the text only says that there is no answer. A "None" that the page itself prints is an answer."""
        return says_nothing(self.text) and not self.evidence.is_printed


class PageAnswers(NamedTuple):
    """A question's `answers` on one page, and its `question_fit` there: the log-probability of the question itself."""

    answers: list[Answer]
    question_fit: float


@dataclass
class Search:
    """
    The state of one question while its candidate pages are read.

    Pages may be added in any order, but are considered in the order of `candidates`, so that an answer does not depend
    on the other questions in its call.

    Args:
        question: The bare question.
        candidates: The pages to read, likeliest first.
        page_count: The number of pages that the candidates were chosen from.
        may_stop: Whether a confident answer ends the search early.
        is_calibrated: Whether the confidence regression applies to the reader's scores.
    """

    question: str
    candidates: list[RankedPage]
    page_count: int
    may_stop: bool
    is_calibrated: bool
    # By page. One that was not read, such as a blank one, has `None`.
    _found: dict[int, PageAnswers | None] = field(default_factory=dict)

    def wants(self, number: int) -> bool:
        """Return whether the page with this `number` is an unread candidate, and the search has not ended."""
        is_open = number not in self._found and any(each.number == number for each in self.candidates)
        return is_open and self._sure_after() is None

    def candidate(self, number: int | None) -> RankedPage:
        """Return the candidate that is the page with this `number`."""
        return next(each for each in self.candidates if each.number == number)

    def add(self, number: int, found: PageAnswers | None) -> None:
        """Record what was `found` on the page with this `number`, which is `None` if it was not read."""
        answers = [replace(each, signals=self._signals(each)) for each in found.answers] if found else []
        self._found[number] = found and found._replace(answers=answers)

    def answers(self) -> list[Answer]:
        """Return the unsorted answers from the pages up to the one that ended the search, with their final scores."""
        return self._weighed(self.candidates[: self._sure_after()])

    def _sure_after(self) -> int | None:
        """Return how many candidates it took to reach a confident answer, or `None` if there is none yet."""
        for count, candidate in enumerate(self.candidates if self.may_stop else (), start=1):
            if candidate.number not in self._found:
                break
            best, *_ = best_answers(self._weighed(self.candidates[:count]), top_k=1)
            # Only a calibrated confidence may end the search, since a raw score is high on the wrong page too.
            if best.signals and not best.is_absent and (best.confidence or 0) >= SURE:
                return count
        return None

    def _weighed(self, candidates: list[RankedPage]) -> list[Answer]:
        """
        Return the answers on `candidates`, with scores and confidences that are comparable across pages.

        A model answers confidently even from the wrong page, but there it finds the question itself unlikely. So each
        score is scaled by the question's probability on its page, relative to the page where that is highest.
        """
        read = {
            each.number: (found.question_fit + each.prior, found.answers)
            for each in candidates
            if (found := self._found.get(each.number))
        }
        numbers, weighed = tuple(sorted(read, key=lambda number: -read[number][0])), []
        for fit, answers in read.values():
            for each in answers:
                score = each.score and each.score * math.exp(fit - read[numbers[0]][0])
                signals = each.signals and each.signals._replace(score=log_odds(score or 0))
                # Rounding hides the last digits, which differ between batch sizes and devices.
                confidence = None if score is None else round(confidence_of(signals) if signals else score, 3)
                weighed.append(replace(each, score=score, confidence=confidence, pages_read=numbers, signals=signals))
        return weighed

    def _signals(self, answer: Answer) -> ConfidenceFeatures | None:
        if not self.is_calibrated or answer.score is None:
            return None
        candidate, evidence = self.candidate(answer.page), answer.evidence
        return ConfidenceFeatures(
            log_odds(answer.score),
            printed=float(evidence.is_printed is True),
            not_printed=float(evidence.is_printed is False),
            missing=evidence.missing,
            nearness=min(evidence.nearness, 1),
            other_caption=float(evidence.has_other_caption),
            relevance=0 if candidate.is_named else math.tanh((candidate.relevance or 0) / _RELEVANCE_SCALE),
            rank=math.log(1 + self.candidates.index(candidate)),
            searched=float(self.page_count > MAX_PAGES_READ),
        )


def best_answers(answers: list[Answer], top_k: int, min_score: float = 0, min_confidence: float = 0) -> list[Answer]:
    """
    Sort and filter a question's answers.

    Args:
        answers: The answers from all pages that were read.
        top_k: The most answers to return.
        min_score: Answers with a lower score are left out.
        min_confidence: Answers with a lower confidence are left out.

    Returns:
        The answers with the best first, and ties in their given order. If none is good enough, one empty answer
        without a page.

    Raises:
        ValueError: If a minimum is set, but the model gives no scores.
    """
    # A model may be sure that a page has nothing to say, which must not beat another page's answer.
    ranked = sorted(answers, key=lambda each: (each.is_absent, not each.text, -(each.score or 0)))
    if (min_score or min_confidence) and any(each.text and each.score is None for each in ranked):
        raise ValueError(f"min_{'score' if min_score else 'confidence'} needs scores, which this model does not give")
    kept = [each for each in ranked if (each.score or 0) >= min_score and (each.confidence or 0) >= min_confidence]
    if kept:
        return kept[:top_k]
    withheld = ranked[0] if ranked else Answer("", 0.0, None, Cost(), confidence=0.0)
    return [replace(withheld, text="", page=None, page_size=None, box=None, excerpt=None, rotation=0)]
