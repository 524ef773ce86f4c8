"""The same work on many files, and that of `inksift batch`."""

import functools
import hashlib
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ..answering.answer import Query
from ..documents.files import errors_named
from ..documents.sources import PageSource, source_name
from ..pipeline.document_qa import InksiftPipeline
from ..readers.reader import in_order
from .progress import Progress
from .remote import File, RemoteFile, files_under
from .result_table import Row

SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif"}

# From a query without questions, and the keys of the rows that are wanted.
Work = Callable[[InksiftPipeline, Query, list[str]], Any]
Runner = Callable[[Work, Iterator["Task"]], Iterator[tuple["Task", Any]]]


class Task(NamedTuple):
    """A `file`, the digest of its `content`, and the `keys` of the rows that it lacks."""

    file: File
    content: str
    keys: list[str]


class Job(Protocol):
    """What is done with each file. `work` may run anywhere, and the others run where the output is."""

    def missing(self, file: File, content: str) -> list[str]: ...

    @property
    def work(self) -> Work: ...

    def record(self, task: Task, result: Any) -> Iterable[str]:
        """`result` is that of `work`, or a `Failure`. Returns the words under which the file is counted."""


@dataclass(frozen=True)
class Failure:
    error: str


@dataclass(frozen=True)
class QuestionJob:
    """`inksift batch`."""

    questions: list[str]
    progress: Progress

    def missing(self, file: File, content: str) -> list[str]:
        return self.progress.unanswered(file, content, self.questions)

    @property
    def work(self) -> Work:
        return answer_questions

    def record(self, task: Task, result: list[Row] | Failure) -> Iterable[str]:
        if isinstance(result, Failure):
            self.progress.record(
                task.file, task.content, [{"question": key, "error": result.error} for key in task.keys]
            )
            return ["failed"]
        self.progress.record(task.file, task.content, result)
        return ["answered", *["truncated"] * any("truncated" in row for row in result)]


def list_files(paths: Iterable[File]) -> list[File]:
    """
    Files as given, and the documents in folders and their subfolders, except hidden ones. Each comes once.

    A subfolder that cannot be listed, or a link to one that is gone, is listed itself, and so gets an error row.
    """
    files: dict[str, File] = {}
    for path in paths:
        if isinstance(path, RemoteFile):
            if not (remote := files_under(path, SUFFIXES)):
                raise ValueError(f"{path}: has no PDFs or images")
            files |= {each.url: each for each in remote}
            continue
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


def run_job(job: Job, files: Iterable[File], run: Runner) -> Counter[str]:
    """Gives each file its rows. It counts those that were `done` before, and the others as `job` says."""
    counts: Counter[str] = Counter()

    def tasks() -> Iterator[Task]:
        for file in files:
            try:
                content, failure = _digest(file), None
            except (OSError, ValueError) as error:
                content, failure = "", Failure(str(error))
            if not (keys := job.missing(file, content)):
                counts["done"] += 1
            elif failure:
                counts.update(job.record(Task(file, content, keys), failure))
            else:
                yield Task(file, content, keys)

    for task, result in run(job.work, tasks()):
        counts.update(job.record(task, result))
    return counts


def local_runner(load: Callable[[], InksiftPipeline], concurrency: int = 1) -> Runner:
    """The model is loaded at the first file that needs it."""

    def run(work: Work, tasks: Iterator[Task]) -> Iterator[tuple[Task, Any]]:
        loaded = functools.cache(load)
        ready = ((loaded(), task) for task in tasks)
        return in_order(lambda pair: (pair[1], attempt(work, pair[0], pair[1].file, pair[1].keys)), ready, concurrency)

    return run


def attempt(work: Work, qa: InksiftPipeline, source: PageSource | RemoteFile, keys: list[str]) -> Any:
    query, name = qa.preprocess([]), source.url if isinstance(source, RemoteFile) else source_name(source)
    try:
        source = source.download() if isinstance(source, RemoteFile) else source
        return work(qa, replace(query, source=source, document=replace(query.document, allow_fewer_pages=True)), keys)
    except Exception as error:  # Whatever one file does, the run goes on.
        is_named = isinstance(error, OSError | ValueError) and str(error).startswith(name)
        return Failure(str(error) if is_named else f"{name}: {type(error).__name__} {error}".strip())


def _digest(file: File) -> str:
    if isinstance(file, RemoteFile):
        return file.digest()
    with errors_named(file):
        if stat.S_ISDIR(mode := file.stat().st_mode):
            raise ValueError("is a folder that cannot be listed")
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(mode):
            raise ValueError("is a pipe or a device, not a file")
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()


def answer_questions(qa: InksiftPipeline, query: Query, questions: list[str]) -> list[Row]:
    results = qa.postprocess(qa.forward(replace(query, questions=tuple(each.strip() for each in questions))))
    return [{"question": text} | best for text, (best, *_) in zip(questions, results, strict=True)]
