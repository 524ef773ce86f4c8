"""Reading questions from the columns of a data set that the `datasets` library loads."""

import hashlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...documents.files import errors_named
from ...documents.questions import check_question
from ...tables.json_lines import parse_entries
from ...tables.labels import is_table, read_labels
from ..data import MAX_FILE_BYTES, Question, QuestionSet, checked_pages, choose_pages, import_extra

USUAL_COLUMNS = {"image": "image", "question": "question", "answers": "answers"}
ROLES = (*USUAL_COLUMNS, "choices", "id")


def read_columns(
    name: str, columns: Mapping[str, str], split: str, subset: str | None, max_pages: int | None, folder: Path
) -> QuestionSet:
    """
    Read one split of a data set as a question set.

    Args:
        name: A Hub id, a local folder or a CSV file.
        columns: The column for each of `ROLES`. The image, question and answers default to columns of those names.
        split: The split to read.
        subset: The name of one of the data set's configurations, if it has several.
        max_pages: The most pages to keep, evenly spaced, or `None` for all.
        folder: Where to write the images that are embedded in the data set. Each is written once, without decoding.

    Returns:
        The set. Its metric is exact match if rows have choices or a list of questions, and otherwise ANLS.
    """
    if unknown := columns.keys() - set(ROLES):
        raise ValueError(f"a column cannot be the {min(unknown)!r}; the roles are {', '.join(ROLES)}")
    if tables := local_tables(name, split, subset):
        rows = [
            row
            for table in tables
            for row in read_labels(table, lambda row: _parse_cells(row, columns), MAX_FILE_BYTES, columns=columns)
        ]
        questions = checked_pages(choose_pages([question for row in rows for question in row], max_pages, name))
        return QuestionSet(name, questions, "exact_match" if "choices" in columns else "anls")
    labels, pictures = _load(name, USUAL_COLUMNS | dict(columns), split, subset)
    pages = parse_entries(pictures, lambda row: _page_path(row["image"], folder), name)
    by_row = parse_entries(zip(labels, pages, strict=True), lambda pair: parse_row(*pair), name)
    questions = choose_pages([question for on_row in by_row for question in on_row], max_pages, name)

    chosen = {question.image for question in questions}
    for index, page in enumerate(pages):
        if page in chosen and page.parent == folder and not page.exists():
            page.write_bytes(pictures[index]["image"]["bytes"])
    # OCR-VQA has a list of questions in each row, and AI2D has choices.
    is_exact = "choices" in columns or isinstance(labels[0]["question"], list)
    with errors_named(name):
        return QuestionSet(name, checked_pages(questions), "exact_match" if is_exact else "anls")


def local_tables(name: str, split: str, subset: str | None) -> list[Path]:
    """Return the split's local CSV files. They are read directly, since `datasets` would turn 86.20 into 86.2."""
    if is_table(Path(name)) and Path(name).is_file():
        return [Path(name)]
    datasets = import_extra("datasets")
    with errors_named(name):
        files = (datasets.load_dataset_builder(name, subset).config.data_files or {}).get(split, [])
    tables = [Path(file) for file in files if is_table(Path(file))]
    if all(Path(file).exists() and not file.endswith((".zip", ".tar")) for file in files):
        return tables
    if tables:
        advice = "download and unpack it to keep them as they were typed"
        warnings.warn(f"{name}: labels in CSV that look like numbers are read as numbers; {advice}", stacklevel=1)
    return []


def _parse_cells(row: Mapping[str, Any], columns: Mapping[str, str]) -> list[Question]:
    named = {role: row[role] for role in ("choices", "id") if role in columns and role in row}
    return parse_row({"question": row.get("question"), "answers": row.get("answers") or None} | named, row["image"])


def _load(name: str, columns: Mapping[str, str], split: str, subset: str | None) -> tuple[Any, Any]:
    """Load the labels and the undecoded images as two data sets, with each column renamed to its role."""
    datasets = import_extra("datasets")
    with errors_named(name):
        try:
            rows = datasets.load_dataset(name, subset, split=split)
        except datasets.exceptions.DatasetsError as error:
            raise ValueError(error.__cause__ or error) from error
    if missing := [column for column in columns.values() if column not in rows.column_names]:
        raise ValueError(f"{name}: has no column {missing[0]!r}, only {', '.join(rows.column_names)}")
    roles = {column: role for role, column in columns.items()}
    rows = rows.select_columns(list(roles)).rename_columns(roles).cast_column("image", datasets.Image(decode=False))
    return rows.remove_columns("image"), rows.select_columns("image")


def _page_path(image: Mapping[str, Any] | None, folder: Path) -> Path:
    if not image:
        raise ValueError("has no image")
    return folder / hashlib.sha256(image["bytes"]).hexdigest() if image["bytes"] else Path(image["path"])


def parse_row(row: Mapping[str, Any], page: Any) -> list[Question]:
    """Return the questions about `page` in `row`, whose keys are `ROLES`. It may list several, or offer choices."""
    text, answers = row["question"], row["answers"]
    if isinstance(text, list):
        if not isinstance(answers, list) or len(answers) != len(text):
            raise ValueError("a list of questions needs a list of as many answers")
        rows = ({"question": one, "answers": right} for one, right in zip(text, answers, strict=True))
        return [question for each in rows for question in parse_row(each, page)]
    check_question(text)
    answers = [str(each) for each in (answers if isinstance(answers, list) else [answers]) if each is not None]
    if "choices" in row:
        places = [str(place) for place in range(len(row["choices"] or ()))]
        if not places or not set(answers) <= set(places):
            raise ValueError("with choices, the answer must be the place of one, counted from 0")
        text = " ".join([text, *(f"{number} {choice}" for number, choice in enumerate(row["choices"], start=1))])
        answers = [str(int(place) + 1) for place in answers]
        check_question(text)
    return [Question(page, text, tuple(answers), id=str(row["id"]) if "id" in row else None)]
