"""Question files: JSON Lines of `{"image", "question", "answers"}`, with image paths relative to the file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..processing.pages import check_page
from ..processing.prompts import check_question
from .json_lines import read_json_lines

MAX_FILE_BYTES = 200_000_000


@dataclass(frozen=True)
class Question:
    image: Path
    text: str
    answers: tuple[str, ...]


def read_questions(path: Path, max_pages: int | None = None) -> list[Question]:
    """The questions in a file, or in a folder's `questions.jsonl`; with `max_pages`, those of evenly spaced pages."""
    path = path / "questions.jsonl" if path.is_dir() else path
    questions = read_json_lines(path, lambda row: _parse(row, path.parent), MAX_FILE_BYTES)
    if not questions:
        raise ValueError(f"{path}: has no questions")

    pages = list(by_page(questions).items())
    if max_pages is not None and max_pages < len(pages):
        pages = [pages[index * len(pages) // max_pages] for index in range(max_pages)]
    for image, _ in pages:
        check_page(image)
    return [question for _, on_page in pages for question in on_page]


def by_page(questions: list[Question]) -> dict[Path, list[Question]]:
    pages: dict[Path, list[Question]] = {}
    for question in questions:
        pages.setdefault(question.image, []).append(question)
    return pages


def parse_question(row: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    """A row's question and its right answers."""
    if missing := [key for key in ("question", "answers") if key not in row]:
        raise ValueError(f'"{missing[0]}" is missing')
    check_question(row["question"])
    answers = [row["answers"]] if isinstance(row["answers"], str) else row["answers"]
    if not isinstance(answers, list) or not answers or not all(isinstance(answer, str) for answer in answers):
        raise ValueError('"answers" must be a list of one or more texts')
    return row["question"], tuple(answers)


def _parse(row: dict[str, Any], folder: Path) -> Question:
    if "image" not in row:
        raise ValueError('"image" is missing')
    if not isinstance(row["image"], str) or not row["image"]:
        raise ValueError('"image" must be a path')
    return Question(folder / row["image"], *parse_question(row))
