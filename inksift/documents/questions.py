"""Validating questions: a single one, a row with its answers, and a text file of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

MAX_QUESTION_CHARACTERS = 2000
MAX_QUESTION_LIST_BYTES = 1_000_000


def check_question(question: object) -> None:
    """Raise a `ValueError` unless `question` is non-blank, valid Unicode of at most `MAX_QUESTION_CHARACTERS`."""
    if not isinstance(question, str):
        raise ValueError(f"the question must be text, got {type(question).__name__}")
    if not question.strip():
        raise ValueError("the question is empty")
    if len(question) > MAX_QUESTION_CHARACTERS:
        raise ValueError(f"the question has {len(question):,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}")
    try:
        question.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the question {question!a} is not valid Unicode") from error


def as_instruction(text: str) -> str:
    """Return a user's instruction `text` as a suffix for a question: on a new line, or empty if it is blank."""
    return f"\n{text.strip()}" if text.strip() else ""


def parse_question(row: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    """Validate a labelled `row`, and return its `"question"` and its `"answers"`, which may be a text or a list."""
    missing = [key for key in ("question", "answers") if key not in row]
    if missing:
        raise ValueError(f'"{missing[0]}" is missing')
    check_question(row["question"])
    answers = [row["answers"]] if isinstance(row["answers"], str) else row["answers"]
    if not isinstance(answers, list) or not answers or not all(isinstance(answer, str) for answer in answers):
        raise ValueError('"answers" must be a list of one or more texts')
    return row["question"], tuple(answers)


def read_question_list(path: Path) -> list[str]:
    """
    Read the questions from the UTF-8 text file at `path`, one on each line. Blank lines are skipped.

    Raises:
        ValueError: If the file exceeds `MAX_QUESTION_LIST_BYTES`, has no questions, or has an invalid one.
    """
    if path.stat().st_size > MAX_QUESTION_LIST_BYTES:
        raise ValueError(f"{path}: is larger than the limit of {MAX_QUESTION_LIST_BYTES:,} bytes")
    questions = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        try:
            question = line.decode("utf-8-sig").strip()
            if question:
                check_question(question)
                questions.append(question)
        except ValueError as error:
            cause = "not UTF-8 text" if isinstance(error, UnicodeDecodeError) else error
            raise ValueError(f"{path}, line {number}: {cause}") from error
    if not questions:
        raise ValueError(f"{path}: has no questions")
    return questions
