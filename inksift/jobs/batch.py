"""`inksift batch`: the same questions of many files."""

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..documents.files import errors_named
from ..pipeline.document_qa import InksiftPipeline
from ..readers.reader import in_order
from .progress import Progress
from .result_table import Row

SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif"}


class _Job(NamedTuple):
    """A `file`, the digest of its `content`, its open `questions`, and the pipeline or else why it cannot be read."""

    file: Path
    content: str
    questions: list[str]
    qa: InksiftPipeline | str


def list_files(paths: list[Path]) -> list[Path]:
    """
    Files as given, and the documents in folders and their subfolders, except hidden ones. Each comes once.

    A subfolder that cannot be listed, or a link to one that is gone, is listed itself, and so gets an error row.
    """
    files: dict[str, Path] = {}
    for path in paths:
        if not os.path.lexists(path):
            raise FileNotFoundError(f"{path}: no such file or folder")
        if not (found := sorted(_documents_in(path, set())) if os.path.isdir(path) else [path]):
            raise ValueError(f"{path}: has no PDFs or images")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _documents_in(folder: Path, visited: set[str]) -> Iterator[Path]:
    visited.add(os.path.realpath(folder))
    try:
        # Links come last, so that a folder goes by its own name.
        paths = sorted(folder.iterdir(), key=lambda path: (os.path.islink(path), path))
    except OSError:
        yield folder
        return
    for path in (path for path in paths if not path.name.startswith(".")):
        if os.path.isdir(path):
            yield from () if os.path.realpath(path) in visited else _documents_in(path, visited)
        elif path.suffix.lower() in SUFFIXES or not (path.suffix or os.path.exists(path)):
            yield path


def answer_files(
    load: Callable[[], InksiftPipeline],
    files: Iterable[Path],
    questions: list[str],
    progress: Progress,
    concurrency: int = 1,
) -> Counter[str]:
    """Gives each file its rows, and counts those that were `answered`, `failed`, `done` before and `truncated`."""
    counts: Counter[str] = Counter()

    def jobs() -> Iterator[_Job]:
        for file in files:
            try:
                content, failure = _digest(file), None
            except (OSError, ValueError) as error:
                content, failure = "", str(error)
            if missing := progress.unanswered(file, content, questions):
                yield _Job(file, content, missing, failure or load())
            else:
                counts["done"] += 1

    def work(job: _Job) -> tuple[_Job, list[Row]]:
        return job, _failed(job.questions, job.qa) if isinstance(job.qa, str) else _answer(
            job.qa, job.file, job.questions
        )

    for job, rows in in_order(work, jobs(), concurrency):
        progress.record(job.file, job.content, rows)
        counts["failed" if "error" in rows[0] else "answered"] += 1
        counts["truncated"] += any("truncated" in row for row in rows)
    return counts


def _digest(file: Path) -> str:
    with errors_named(file):
        if stat.S_ISDIR(mode := file.stat().st_mode):
            raise ValueError("is a folder that cannot be listed")
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(mode):
            raise ValueError("is a pipe or a device, not a file")
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()


def _answer(qa: InksiftPipeline, file: Path, questions: list[str]) -> list[Row]:
    query = qa.preprocess([{"image": file, "question": question} for question in questions])
    try:
        results = qa.postprocess(qa.forward(replace(query, document=replace(query.document, allow_fewer_pages=True))))
    except Exception as error:  # Whatever one file does, the run goes on.
        is_named = isinstance(error, OSError | ValueError) and str(error).startswith(str(file))
        return _failed(questions, str(error) if is_named else f"{file}: {type(error).__name__} {error}".strip())
    return [{"question": text} | best for text, (best, *_) in zip(questions, results, strict=True)]


def _failed(questions: list[str], error: str) -> list[Row]:
    return [{"question": question, "error": error} for question in questions]
