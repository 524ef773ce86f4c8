"""Benchmarks in the layouts in which they are published."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...tables.json_lines import list_at, read_json, read_json_lines, text_at
from ..data import MAX_FILE_BYTES, QuestionSet, checked_pages, choose_pages, read_questions
from . import chartqa, docdownstream, docvqa


def read_sets(path: Path, max_pages: int | None = None, images: Path | None = None) -> list[QuestionSet]:
    """
    Read the question sets in a file or a folder, detecting its layout.

    Args:
        path: A file of labelled questions or its folder, or DocDownstream, DocVQA, InfographicVQA or ChartQA as it is
            published.
        max_pages: The most pages to keep of each set, evenly spaced. By default all are kept.
        images: The folder that image paths are relative to, if it is not the layout's usual one.

    Returns:
        One set, or for DocDownstream's folder one for each of its test files.
    """
    if sets := _read_published(path, images):
        return [replace(each, questions=checked_pages(choose_pages(each.questions, max_pages, path))) for each in sets]
    questions, folder = read_questions(path, max_pages, images), path if path.is_dir() else path.parent
    return [QuestionSet(str(path), questions, words=_count_words(folder / "ocr.jsonl", images or folder))]


def _read_published(path: Path, images: Path | None) -> list[QuestionSet]:
    if (path / "questions.jsonl").exists():
        return []
    if path.is_dir():
        sets = [docdownstream.read(file, images) for file in docdownstream.find_test_files(path)]
        files = chartqa.find_test_files(path)
        return sets or ([chartqa.read(str(path), files, images)] if files else [])
    if docdownstream.is_test_file(path):
        return [docdownstream.read(path, images)]
    published = read_published_json(path, images)
    return [] if published is None else [published]


def read_published_json(path: Path, images: Path | None = None) -> QuestionSet | None:
    """Read the file `path` if it is the JSON of DocVQA, InfographicVQA or ChartQA. `images` is as in `read_sets`."""
    content = read_json(path, MAX_FILE_BYTES) if path.suffix.lower() == ".json" else None
    if isinstance(content, list):
        return chartqa.read(str(path), [path], images)
    if isinstance(content, Mapping) and "data" in content and "question" not in content:
        return docvqa.read(path, content["data"], images)
    return None


def _count_words(transcripts: Path, images: Path) -> dict[Path, int]:
    def count(row: dict[str, Any]) -> tuple[Path, int]:
        # An entry of `words` may be a whole line of text.
        return images / text_at(row, "image"), sum(len(str(entry).split()) for entry in list_at(row, "words"))

    try:
        return dict(read_json_lines(transcripts, count, MAX_FILE_BYTES))
    except (OSError, ValueError):
        # Only one plot needs the word counts, and an unrelated file may have the same name.
        return {}
