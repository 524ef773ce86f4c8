"""The same work on many files: that of `inksift batch`, or that of `inksift extract`."""

import contextlib
import functools
import itertools
import json
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

from ..answering.answer import Query
from ..answering.progress import Step
from ..documents.document import DocumentOptions
from ..documents.sources import PageSource, source_name
from ..documents.workers import Workers
from ..extraction.extract import Extractor
from ..extraction.record import to_text
from ..pipeline.document_qa import InksiftPipeline
from .field_table import FieldTable
from .output import Output
from .remote import File, RemoteFile, digest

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

    @property
    def output(self) -> Output: ...

    def missing(self, file: File, content: str) -> list[str]: ...

    @property
    def work(self) -> Work: ...

    def record(self, task: Task, result: "str | Failure") -> Iterable[str]:
        """`result` is that of `work`, or a `Failure`. Returns the words under which the file is counted."""


@dataclass(frozen=True)
class Failure:
    error: str

    def labelled(self, file: File, label: str) -> "Failure":
        """With `label` in place of the name of `file`."""
        return Failure(self.error.replace(str(file), label))


@dataclass(frozen=True)
class QuestionJob:
    """`inksift batch`."""

    questions: list[str]
    output: Output

    def missing(self, file: File, content: str) -> list[str]:
        return self.output.missing(file, content, self.questions)

    @property
    def work(self) -> Work:
        return answer_questions

    def record(self, task: Task, result: str | Failure) -> Iterable[str]:
        if isinstance(result, Failure):
            self.output.record(
                task.file, task.content, [{"question": key, "error": result.error} for key in task.keys]
            )
            return ["failed"]
        self.output.record(task.file, task.content, rows := json.loads(result))
        return ["answered", *["truncated"] * any("truncated" in row for row in rows)]


@dataclass(frozen=True)
class FieldJob:
    """`inksift extract`."""

    extractor: Extractor
    output: FieldTable

    def missing(self, file: File, content: str) -> list[str]:
        return [""] * self.output.is_missing(file, content)

    @property
    def work(self) -> Work:
        return functools.partial(extract_fields, self.extractor)

    def without_model(self, workers: Workers, options: DocumentOptions, source: PageSource) -> str | None:
        """What `work` gives, if the file needs no model."""
        found = self.extractor.extract_without_model(workers, source, options)
        return None if found is None else to_text(found)

    def record(self, task: Task, result: str | Failure) -> Iterable[str]:
        if isinstance(result, Failure):
            self.output.record_error(task.file, task.content, result.error)
            return ["failed"]
        self.output.record_result(task.file, task.content, result)
        return ["answered"]


def run_job(
    job: Job, files: Iterable[File], run: Runner, on_file: Callable[[], object] = lambda: None
) -> Counter[str]:
    """
    Gives each file its rows, and then calls `on_file`. It counts those that were `done` before, and the others as
    `job` says. However it ends, the table gets the rows that are finished.
    """
    counts: Counter[str] = Counter()

    def finish(words: Iterable[str]) -> None:
        counts.update(words)
        on_file()

    def tasks() -> Iterator[Task]:
        for file in files:
            try:
                content, failure = digest(file), None
            except (OSError, ValueError) as error:
                content, failure = "", Failure(str(error))
            if not (keys := job.missing(file, content)):
                finish(["done"])
            elif failure:
                finish(job.record(Task(file, content, keys), failure))
            else:
                yield Task(file, content, keys)

    try:
        # An error in writing, or Ctrl-C, has to stop the files that are in hand too.
        with contextlib.closing(run(job.work, tasks())) as results:
            for task, result in results:
                if isinstance(result, Failure) and task.file in job.output.labels:
                    result = result.labelled(task.file, job.output.labels[task.file])
                finish(job.record(task, result))
    finally:
        job.output.export()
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
            if without_model and (early := attempt(without_model, task.file)) is not None:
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

    def read(query: Query, file: tuple[PageSource | RemoteFile, list[str]]) -> str | Failure:
        query = replace(query, document=replace(query.document, allow_fewer_pages=True))
        return attempt(lambda source: work(qa, replace(query, source=source), file[1]), file[0])

    return qa.map_documents(read, files, _FILES_AHEAD, progress=on_page)


def attempt(work: Callable[[PageSource], Result], source: PageSource | RemoteFile) -> Result | Failure:
    """What `work` gives for one file, or else its error."""
    name = source.url if isinstance(source, RemoteFile) else source_name(source)
    try:
        return work(source.download() if isinstance(source, RemoteFile) else source)
    except Exception as error:  # Whatever one file does, the run goes on.
        is_named = isinstance(error, OSError | ValueError) and str(error).startswith(name)
        return Failure(str(error) if is_named else f"{name}: {type(error).__name__} {error}".strip())


def answer_questions(qa: InksiftPipeline, query: Query, questions: list[str]) -> str:
    results = qa.postprocess(qa.forward(replace(query, questions=tuple(each.strip() for each in questions))))
    return json.dumps([{"question": text} | best for text, (best, *_) in zip(questions, results, strict=True)])


def extract_fields(extractor: Extractor, qa: InksiftPipeline, query: Query, _: list[str]) -> str:
    return to_text(qa.read_records(extractor, query))
