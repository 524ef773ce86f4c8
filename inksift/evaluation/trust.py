"""Measures beside the score: page retrieval, the quality of `confidence`, and the detection of page orientation."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from ..answering.matching import anls
from ..configuration.defaults import UNSURE_BELOW
from ..documents.document import open_document
from ..documents.orientation import upright_turn
from ..sifting.sift import inked_pages
from .data import Question, QuestionSet, by_page
from .prediction_file import Row
from .uncertainty import estimate

# The lowest ANLS at which an answer counts as right. It allows one wrong character in ten.
RIGHT_FROM = 0.9
BINS = 5
_RESAMPLES = 500


@dataclass(frozen=True)
class Figure:
    """
    A measured number for a table.

    Args:
        value: The measurement.
        error: Its standard error, clustered by document. It is `None` if there is only one document.
        count: The number of cases that were measured.
    """

    value: float
    error: float | None
    count: int

    def __str__(self) -> str:
        return f"{self.value:.2f}" + ("" if self.error is None else f" ± {self.error:.2f}") + f" ({self.count})"


def is_right(answer: str, labels: Sequence[str]) -> bool:
    """Return whether `answer` reaches an ANLS of `RIGHT_FROM` against `labels`. Without labels it never does."""
    return bool(labels) and anls(answer, labels, docowl=False) >= RIGHT_FROM


def trust_figures(data: QuestionSet, rows: Mapping[Question, Row]) -> dict[str, Figure]:
    """
    Measure how often the evidence pages were read, and how well confidence predicts a right answer.

    Args:
        data: The labelled questions.
        rows: One variant's prediction for each question.

    Returns:
        The figures by title, without those for which the labels or the predictions have no data.
    """
    rated = [each for each in data.questions if rows[each].get("confidence") is not None]
    right = [each for each in rated if is_right(rows[each]["answer"], each.answers)]
    one, several = (
        [each for each in data.questions if (count := len(each.evidence_pages or ())) and (count > 1) == kind]
        for kind in (False, True)
    )

    def read(question: Question) -> list[int]:
        # A saved row that has no `pages_read` is about a single page.
        return rows[question].get("pages_read", [1])

    def was_read(question: Question) -> bool:
        return set(question.evidence_pages or ()) <= set(read(question))

    def score(question: Question) -> float:
        return anls(rows[question]["answer"], question.answers, docowl=False)

    shares: dict[str, dict[Question, float]] = {
        "One-page evidence comes first": {each: tuple(read(each)[:1]) == each.evidence_pages for each in one},
        "One-page evidence was read": {each: was_read(each) for each in one},
        "All of longer evidence was read": {each: was_read(each) for each in several},
        "Pages read": {each: len(read(each)) for each in data.questions if each.evidence_pages is not None},
        "ANLS where one-page evidence was read": {each: score(each) for each in one if was_read(each)},
        "ANLS with longer evidence": {each: score(each) for each in several},
        "Unanswerable questions declined": {
            each: rows[each]["confidence"] < UNSURE_BELOW for each in rated if not each.answers
        },
        "Right answers kept": {each: rows[each]["confidence"] >= UNSURE_BELOW for each in right},
    }
    figures = {
        title: mean(list(values.values()), [each.image for each in values])
        for title, values in shares.items()
        if values
    }
    if 0 < len(right) < len(rated):
        outcomes, pages = np.array([each in right for each in rated]), [each.image for each in rated]
        confidences, scores = (np.array([rows[each][key] for each in rated]) for key in ("confidence", "score"))
        figures["AUROC of confidence"] = _resampled(auroc, confidences, outcomes, pages)
        figures["AUROC of score"] = _resampled(auroc, scores, outcomes, pages)
        figures["Calibration error"] = _resampled(calibration_error, confidences, outcomes, pages)
    return figures


def mean(values: Sequence[float], pages: Sequence[Hashable]) -> Figure:
    """Return the mean of `values`, with a standard error that is clustered by `pages`, the page of each value."""
    value, error, _ = estimate([(each, 1) for each in values], pages)
    return Figure(value, error, len(values))


def auroc(values: np.ndarray, outcomes: np.ndarray) -> float:
    """
    Return the probability that a right answer is rated above a wrong one. A tie counts as half.

    Args:
        values: The rating of each answer, of shape (answers,).
        outcomes: Whether each answer is right, of shape (answers,).

    Returns:
        The area under the ROC curve, or NaN unless there are both right and wrong answers.
    """
    right, wrong = values[outcomes], np.sort(values[~outcomes])
    beaten = sum(np.searchsorted(wrong, right, side).sum() for side in ("left", "right")) / 2
    return float(beaten / (len(right) * len(wrong))) if len(right) and len(wrong) else math.nan


def reliability(confidences: np.ndarray, outcomes: np.ndarray) -> list[tuple[float, float, int]]:
    """
    Sort answers into `BINS` equally wide bins of confidence, for a reliability diagram.

    Args:
        confidences: The confidence of each answer from 0 to 1, of shape (answers,).
        outcomes: Whether each answer is right, of shape (answers,).

    Returns:
        The mean confidence, the accuracy and the number of answers of each bin that is not empty.
    """
    bins = np.minimum(confidences * BINS, BINS - 1).astype(int)
    return [
        (confidences[bins == at].mean(), outcomes[bins == at].mean(), int((bins == at).sum()))
        for at in np.unique(bins)
    ]


def calibration_error(confidences: np.ndarray, outcomes: np.ndarray) -> float:
    """
    Return the expected calibration error of `confidences` against `outcomes`, both of shape (answers,).

    This is the gap between confidence and accuracy in each bin of `reliability`, weighted by the bin's size.
    """
    return float(
        sum(abs(said - right) * count for said, right, count in reliability(confidences, outcomes)) / len(outcomes)
    )


def _resampled(
    measure: Callable[[np.ndarray, np.ndarray], float],
    values: np.ndarray,
    outcomes: np.ndarray,
    pages: Sequence[Hashable],
) -> Figure:
    """Compute `measure`, and its standard error from a bootstrap over whole pages."""
    groups: dict[Hashable, list[int]] = {}
    for at, page in enumerate(pages):
        groups.setdefault(page, []).append(at)
    members, generator = list(groups.values()), np.random.default_rng(0)
    samples = (
        np.concatenate([members[at] for at in generator.integers(len(members), size=len(members))])
        for _ in range(_RESAMPLES)
    )
    error = float(np.nanstd([measure(values[each], outcomes[each]) for each in samples])) if len(members) > 1 else None
    return Figure(measure(values, outcomes), error, len(values))


def orientation_figures(data: QuestionSet) -> dict[str, Figure]:
    """
    Measure how often the orientation of the pages in `data` is detected correctly, and return the figures by title.

    Every page is assumed to be stored upright. It is tested as it is, and once turned by 90, 180 or 270 degrees.
    """
    kept, righted, files = list[bool](), list[bool](), list[Hashable]()
    for image in by_page(data.questions):
        with open_document(image) as document:
            for page in inked_pages(document):
                turn = 90 * (1 + len(files) % 3)
                kept.append(upright_turn(page.image) == 0)
                righted.append(upright_turn(page.image.rotate(turn, expand=True)) == turn)
                files.append(image)
    return (
        {"Stored pages left as they are": mean(kept, files), "Turned pages brought back": mean(righted, files)}
        if files
        else {}
    )


def figure_table(columns: Mapping[str, Mapping[str, Figure]]) -> str:
    """
    Format figures as a Markdown table, with the number of cases in brackets.

    `columns` maps the heading of each column to its figures, whose titles become the rows.
    """
    titles = dict.fromkeys(title for figures in columns.values() for title in figures)
    lines = [[title, *(str(figures.get(title, "")) for figures in columns.values())] for title in titles]
    return tabulate(lines, ["", *columns], "github", disable_numparse=True)
