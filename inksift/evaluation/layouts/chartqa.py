"""ChartQA: `{split}_human.json` and `{split}_augmented.json`, beside a folder `png`."""

import functools
from pathlib import Path
from typing import Any

from ...documents.questions import parse_question
from ...tables.json_lines import parse_entries, read_json, text_at
from ..data import MAX_FILE_BYTES, Question, QuestionSet


def find_test_files(folder: Path) -> list[Path]:
    """Return ChartQA's question files in `folder`, or in its subfolder `test` if it has one."""
    split = folder / "test" if (folder / "test").is_dir() else folder
    return sorted([*split.glob("*_human.json"), *split.glob("*_augmented.json")])


def read(name: str, files: list[Path], images: Path | None) -> QuestionSet:
    """
    Read ChartQA's questions as one set, whose score is the mean of the scores of its files.

    Args:
        name: The name of the set.
        files: The JSON files, each of which becomes a subset.
        images: The folder of the charts, or `None` for the folder `png` beside each file.
    """
    questions = []
    for file in files:
        if not isinstance(entries := read_json(file, MAX_FILE_BYTES), list):
            raise ValueError(f"{file}: not a list of ChartQA's questions")
        parse = functools.partial(_parse, images=images or file.parent / "png", subset=file.stem)
        questions += parse_entries(entries, parse, file)
    return QuestionSet(name, questions, "relaxed_accuracy")


def _parse(entry: Any, images: Path, subset: str) -> Question:
    labelled = parse_question({"question": text_at(entry, "query"), "answers": text_at(entry, "label")})
    return Question(images / text_at(entry, "imgname"), *labelled, subset=subset)
