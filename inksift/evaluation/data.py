"""Labelled questions, and their files, whose rows have an `image`, a `question` and `answers`."""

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
    A test set may keep its `answers` secret, and know a question by its `id`. Each `subset` counts equally in a score.
    A question that extracts a field has the DUE benchmark's `fields`, its own first. One about a whole document
    has `evidence_pages`. If the document does not answer it, there are none, and no `answers`.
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
    """Questions, how their benchmark scores them, and for pages with a transcript the number of `words`."""

    name: str
    questions: list[Question]
    metric: str = "anls"
    protocol: str | None = None
    words: Mapping[Any, int] = field(default_factory=dict)

    @property
    def is_labelled(self) -> bool:
        return all(each.answers or each.fields or each.evidence_pages == () for each in self.questions)

    def answerable(self) -> "QuestionSet":
        return replace(self, questions=[each for each in self.questions if each.evidence_pages != ()])

    def tally(self, predictions: list[str]) -> list[Tally]:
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
    """The questions in a file, or in a folder's `questions.jsonl`. Paths start from `images`, or else beside it."""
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
    """The questions page by page; with `max_pages`, those of evenly spaced pages."""
    if not questions:
        raise ValueError(f"{source}: has no questions")
    return [each for on_page in evenly_spaced(list(by_page(questions).values()), max_pages) for each in on_page]


def evenly_spaced(items: list[Item], most: int | None) -> list[Item]:
    return (
        items if most is None or most >= len(items) else [items[index * len(items) // most] for index in range(most)]
    )


def checked_pages(questions: list[Question]) -> list[Question]:
    for image in by_page(questions):
        with open_document(image) as document:
            document.check()
    return questions


def by_page(questions: list[Question]) -> dict[Path | PageOf, list[Question]]:
    pages: dict[Path | PageOf, list[Question]] = {}
    for question in questions:
        pages.setdefault(question.image, []).append(question)
    return pages


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f'this needs {module}: run pip install ".[eval]" in the clone') from error
