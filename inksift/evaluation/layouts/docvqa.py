"""DocVQA and InfographicVQA: their official JSON, and the file that their server scores."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...documents.questions import check_question, parse_question
from ...tables.json_lines import parse_entries, text_at
from ..data import Question, QuestionSet


def read(path: Path, entries: Any, images: Path | None) -> QuestionSet:
    """
    Parse the official JSON of DocVQA or InfographicVQA. The questions of a test set have no answers.

    Args:
        path: The JSON file, which gives the set its name.
        entries: The list under the file's key `"data"`.
        images: The folder of the pages, or `None` for the file's own folder.
    """
    if not isinstance(entries, list):
        raise ValueError(f'{path}: "data" must be a list')
    return QuestionSet(str(path), parse_entries(entries, lambda entry: _parse(entry, path.parent, images), path))


def _parse(entry: Any, folder: Path, images: Path | None) -> Question:
    check_question(text := text_at(entry, "question"))
    name = Path(text_at(entry, "image_local_name" if "image_local_name" in entry else "image"))
    # The pages are a download of their own, which unpacks without the `documents` folder that the entries name.
    image = (images or folder) / name
    image = images / name.name if images and not image.exists() else image
    answers = parse_question(entry)[1] if entry.get("answers") else ()
    # A dataframe library may have saved the integer ids as floats.
    return Question(image, text, answers, id=text_at(entry, "questionId").removesuffix(".0"))


def submission(answers: Mapping[Question, str]) -> str:
    """Format `answers` as the JSON that the benchmark's server scores."""
    rows = [
        {"questionId": int(question.id) if question.id and question.id.isdecimal() else question.id, "answer": answer}
        for question, answer in answers.items()
    ]
    return json.dumps(rows, indent=1) + "\n"


def check_submission_file(path: Path) -> None:
    """
    Create the folder of `path`, and check that a submission may be written there. Call this before any page is read.

    Raises:
        ValueError: If the file exists and is not an earlier submission.
    """
    if path.exists() and not path.read_text(errors="replace").startswith('[\n {\n  "questionId"'):
        raise ValueError(f"{path}: exists, and is not a submission from inksift eval")
    path.parent.mkdir(parents=True, exist_ok=True)
