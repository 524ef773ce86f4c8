"""The same work on many files, and that of `inksift batch`."""

import contextlib
import hashlib
import itertools
import json
import os
import stat
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from ..answering.answer import Query
from ..answering.steps import Step
from ..documents.files import errors_named
from ..documents.invoice_xml import is_invoice_xml
from ..documents.sources import PageSource, source_name
from ..pipeline.document_qa import InksiftPipeline
from .progress import Progress
from .remote import File, RemoteFile, files_under

SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif"}

# From a query without questions, and the keys of the rows that are wanted, to text that any machine can
# send back.
Work = Callable[[InksiftPipeline, Query, list[str]], str]
Runner = Callable[[Work, Iterator["Task"]], Generator[tuple["Task", "str | Failure"], None, None]]
# So many files may be finished behind a long one. They are written after it, and so are lost if the run is killed.
_FILES_AHEAD = 64

Result = TypeVar("Result")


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

    def record(self, task: Task, result: "str | Failure") -> Iterable[str]:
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

    def record(self, task: Task, result: str | Failure) -> Iterable[str]:
        if isinstance(result, Failure):
            self.progress.record(
                task.file, task.content, [{"question": key, "error": result.error} for key in task.keys]
            )
            return ["failed"]
        self.progress.record(task.file, task.content, rows := json.loads(result))
        return ["answered", *["truncated"] * any("truncated" in row for row in rows)]


def list_files(paths: Iterable[File], with_xml: bool = False) -> list[File]:
    """
    Files as given, and the documents in folders and their subfolders, except hidden ones. Each comes once.

    A subfolder that cannot be listed, or a link to one that is gone, is listed itself, and so gets an error row.
    `with_xml` adds the invoices in XML.
    """
    files: dict[str, File] = {}
    for path in paths:
        if isinstance(path, RemoteFile):
            if not (remote := files_under(path, SUFFIXES | {".xml"} if with_xml else SUFFIXES)):
                raise ValueError(f"{path}: has no PDFs or images")
            files |= {each.url: each for each in remote}
            continue
        if not os.path.lexists(path):
            raise FileNotFoundError(f"{path}: no such file or folder")
        if not (found := sorted(_documents_in(path, set(), with_xml)) if os.path.isdir(path) else [path]):
            raise ValueError(f"{path}: has no PDFs or images")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _documents_in(folder: Path, visited: set[str], with_xml: bool) -> Iterator[Path]:
    visited.add(os.path.realpath(folder))
    try:
        # Links come last, so that a folder goes by its own name.
        paths = sorted(folder.iterdir(), key=lambda path: (os.path.islink(path), path))
    except OSError:
        yield folder
        return
    for path in (path for path in paths if not path.name.startswith(".")):
        if os.path.isdir(path):
            yield from () if os.path.realpath(path) in visited else _documents_in(path, visited, with_xml)
        elif (
            path.suffix.lower() in SUFFIXES
            or not (path.suffix or os.path.exists(path))
            or (with_xml and path.suffix.lower() == ".xml" and _may_be_invoice(path))
        ):
            yield path


def _may_be_invoice(path: Path) -> bool:
    """Other programs leave XML beside their files. One that cannot be opened is listed, and gets an error row."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return is_invoice_xml(file)
    return True


def run_job(
    job: Job, files: Iterable[File], run: Runner, on_file: Callable[[], object] = lambda: None
) -> Counter[str]:
    """
    Gives each file its rows, and then calls `on_file`. It counts those that were `done` before, and the others as
    `job` says.
    """
    counts: Counter[str] = Counter()

    def finish(words: Iterable[str]) -> None:
        counts.update(words)
        on_file()

    def tasks() -> Iterator[Task]:
        for file in files:
            try:
                content, failure = _digest(file), None
            except (OSError, ValueError) as error:
                content, failure = "", Failure(str(error))
            if not (keys := job.missing(file, content)):
                finish(["done"])
            elif failure:
                finish(job.record(Task(file, content, keys), failure))
            else:
                yield Task(file, content, keys)

    # An error in writing, or Ctrl-C, has to stop the files that are in hand too.
    with contextlib.closing(run(job.work, tasks())) as results:
        for task, result in results:
            finish(job.record(task, result))
    return counts


def local_runner(
    load: Callable[[], InksiftPipeline],
    on_page: Callable[[Step], object] | None = None,
    without_model: Callable[[PageSource], str | None] | None = None,
) -> Runner:
    """
    Args:
        load: Is called at the first file that needs the model.
        on_page: The pipeline's `progress`.
        without_model: Until then, gives what the work would for a file, or `None` if that needs the model.
    """

    def run(work: Work, tasks: Iterator[Task]) -> Generator[tuple[Task, str | Failure], None, None]:
        for task in tasks:
            if without_model and (early := _attempt(without_model, task.file)) is not None:
                yield task, early
                continue
            qa, (started, drawn) = load(), itertools.tee(itertools.chain([task], tasks))
            files = ((each.file, each.keys) for each in drawn)
            with contextlib.closing(attempt_all(work, qa, files, on_page)) as results:
                yield from ((next(started), result) for result in results)

    return run


def attempt_all(
    work: Work,
    qa: InksiftPipeline,
    files: Iterable[tuple[PageSource | RemoteFile, list[str]]],
    on_page: Callable[[Step], object] | None = None,
) -> Generator[str | Failure, None, None]:
    """The result for each file and its keys, in order. Many are read at once."""

    def attempt(query: Query, file: tuple[PageSource | RemoteFile, list[str]]) -> str | Failure:
        query = replace(query, document=replace(query.document, allow_fewer_pages=True))
        return _attempt(lambda source: work(qa, replace(query, source=source), file[1]), file[0])

    return qa.map_documents(attempt, files, _FILES_AHEAD, progress=on_page)


def _attempt(work: Callable[[PageSource], Result], source: PageSource | RemoteFile) -> Result | Failure:
    name = source.url if isinstance(source, RemoteFile) else source_name(source)
    try:
        return work(source.download() if isinstance(source, RemoteFile) else source)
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


def answer_questions(qa: InksiftPipeline, query: Query, questions: list[str]) -> str:
    results = qa.postprocess(qa.forward(replace(query, questions=tuple(each.strip() for each in questions))))
    return json.dumps([{"question": text} | best for text, (best, *_) in zip(questions, results, strict=True)])
