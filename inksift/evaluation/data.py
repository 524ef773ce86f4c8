"""Question files: JSON Lines of `{"image", "question", "answers"}`, with image paths relative to the file."""

import json
from dataclasses import dataclass
from pathlib import Path

from ..processing.pages import check_page
from ..processing.prompts import check_question

MAX_FILE_BYTES = 200_000_000


@dataclass(frozen=True)
class Question:
    image: Path
    text: str
    answers: tuple[str, ...]


def read_questions(path: Path, max_pages: int | None = None) -> list[Question]:
    """The questions in a file, or in a folder's `questions.jsonl`; with `max_pages`, those of evenly spaced pages."""
    path = path / "questions.jsonl" if path.is_dir() else path
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path}: is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    questions = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        try:
            if text := line.decode("utf-8-sig").strip():
                questions.append(_parse(text, path.parent))
        except UnicodeDecodeError as error:
            raise ValueError(f"{path}, line {number}: not UTF-8 text") from error
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}, line {number}: not a line of JSON: {error.msg}") from error
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}, line {number}: {error}") from error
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


def _parse(line: str, folder: Path) -> Question:
    # A number among the answers is compared as it was written: 8.20 must not become 8.2.
    row = json.loads(line, parse_float=str, parse_int=str)
    if not isinstance(row, dict):
        raise ValueError("not a JSON object")
    if missing := [key for key in ("image", "question", "answers") if key not in row]:
        raise ValueError(f'"{missing[0]}" is missing')
    if not isinstance(row["image"], str) or not row["image"]:
        raise ValueError('"image" must be a path')
    check_question(row["question"])
    answers = [row["answers"]] if isinstance(row["answers"], str) else row["answers"]
    if not isinstance(answers, list) or not answers or not all(isinstance(answer, str) for answer in answers):
        raise ValueError('"answers" must be a list of one or more texts')
    return Question(folder / row["image"], row["question"], tuple(answers))
