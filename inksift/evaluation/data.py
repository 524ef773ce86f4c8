"""Labelled questions, and reading them from files whose rows have an `image`, a `question` and `answers`."""

import importlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from ..documents.document import open_document
from ..documents.questions import check_question, parse_question
from ..documents.sources import PageOf
from ..tables.labels import read_labels
from .metrics import Tally, tally

MAX_FILE_BYTES = 200_000_000

Item = TypeVar("Item")


@dataclass(frozen=True)
class Question:
    """
    A question about a page or a whole document, with its labels.

    Args:
        image: The document, or one page of it.
        text: The question as it is asked.
        answers: The correct answers. It is empty if a test set keeps them secret, or if the document has no answer.
        id: The benchmark's identifier, which a submission needs.
        subset: The part of the benchmark that it belongs to. Each subset has the same weight in a score.
        fields: For a question that extracts a field, the labels in the DUE benchmark's format, its own field first.
        evidence_pages: For a question about a whole document, the pages that answer it, counted from 1. It is empty if
            the document does not answer it.
    """

    image: Path | PageOf
    text: str
    answers: tuple[str, ...]
    id: str | None = None
    subset: str = ""
    fields: Mapping[str, Any] | None = field(default=None, compare=False)
    evidence_pages: tuple[int, ...] | None = None


@dataclass(frozen=True)
class QuestionSet:
    """
    A benchmark's questions and the way in which they are scored.

    Args:
        name: The name to show in tables and plots.
        questions: The questions, with their labels.
        metric: A metric that `score` accepts.
        protocol: `"docowl"` for the rules of the DocOwl authors' evaluator, or `None` for the benchmark's own.
        words: The number of words on each page that has a transcript.
    """

    name: str
    questions: list[Question]
    metric: str = "anls"
    protocol: str | None = None
    words: Mapping[Any, int] = field(default_factory=dict)

    @property
    def is_labelled(self) -> bool:
        """Return whether every question has a label or is marked as unanswerable."""
        return all(each.answers or each.fields or each.evidence_pages == () for each in self.questions)

    def answerable(self) -> "QuestionSet":
        """Return a copy without the questions that their document does not answer."""
        return replace(self, questions=[each for each in self.questions if each.evidence_pages != ()])

    def tally(self, predictions: list[str]) -> list[Tally]:
        """Score `predictions`, one for each question, and weight the tallies so that each subset counts equally."""
        pairs = [
            ({next(iter(each.fields)): text}, each.fields)
            if each.fields and self.metric == "due_f1"
            else (text, each.answers)
            for each, text in zip(self.questions, predictions, strict=True)
        ]
        tallies = tally(self.metric, [pair[0] for pair in pairs], [pair[1] for pair in pairs], self.protocol)
        sizes = Counter(question.subset for question in self.questions)
        weights = (len(self.questions) / (len(sizes) * sizes[question.subset]) for question in self.questions)
        return [(earned * weight, most * weight) for (earned, most), weight in zip(tallies, weights, strict=True)]


def read_questions(path: Path, max_pages: int | None = None, images: Path | None = None) -> list[Question]:
    """
    Read a file of labelled questions, and check that their documents can be opened.

    Args:
        path: A CSV or JSON Lines file, or a folder with a `questions.jsonl`.
        max_pages: The most pages to keep, evenly spaced. By default all are kept.
        images: The folder that image paths are relative to, by default the file's own.

    Returns:
        The questions, ordered so that those about one page are together.
    """
    path = path / "questions.jsonl" if path.is_dir() else path
    questions = read_labels(path, _parse, MAX_FILE_BYTES, images)
    return checked_pages(choose_pages(questions, max_pages, path))


def _parse(row: Mapping[str, Any]) -> Question:
    if (pages := row.get("evidence_pages")) is None:
        return Question(row["image"], *parse_question(row))
    if not isinstance(pages, list) or not all(str(page).isdecimal() and int(page) > 0 for page in pages):
        raise ValueError('"evidence_pages" must be a list of page numbers, counted from 1')
    if pages or row.get("answers"):
        return Question(row["image"], *parse_question(row), evidence_pages=tuple(map(int, pages)) or None)
    check_question(row.get("question"))
    return Question(row["image"], row["question"], (), evidence_pages=())


def choose_pages(questions: list[Question], max_pages: int | None, source: object) -> list[Question]:
    """
    Order questions page by page, and optionally keep only a sample of the pages.

    Args:
        questions: The questions, of which there must be at least one.
        max_pages: The most pages to keep, evenly spaced, or `None` for all.
        source: What to name in the error if there are no questions.
    """
    if not questions:
        raise ValueError(f"{source}: has no questions")
    return [each for on_page in evenly_spaced(list(by_page(questions).values()), max_pages) for each in on_page]


def evenly_spaced(items: list[Item], most: int | None) -> list[Item]:
    """Return at most `most` of `items`, taken at even intervals, or all of them if `most` is `None`."""
    return (
        items if most is None or most >= len(items) else [items[index * len(items) // most] for index in range(most)]
    )


def checked_pages(questions: list[Question]) -> list[Question]:
    """Return `questions` unchanged, after opening and checking each of their documents."""
    for image in by_page(questions):
        with open_document(image) as document:
            document.check()
    return questions


def by_page(questions: list[Question]) -> dict[Path | PageOf, list[Question]]:
    """Group `questions` by their `image`, in order of first appearance."""
    pages: dict[Path | PageOf, list[Question]] = {}
    for question in questions:
        pages.setdefault(question.image, []).append(question)
    return pages


def import_extra(module: str) -> Any:
    """Import a `module` of the extra `eval`. If it is missing, raise a `ValueError` that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f'this needs {module}: pip install "inksift[eval]"') from error
