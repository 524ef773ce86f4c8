"""Running the same work on many files, for `inksift batch` and `inksift extract`."""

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

# `Work` reads one file. It takes the pipeline, a query without questions and the keys of the wanted rows, and returns
# text, so that any machine can send the result back. A `Runner` applies it to tasks, locally or on Ray.
Work = Callable[[InksiftPipeline, Query, list[str]], str]
Runner = Callable[[Work, Iterator["Task"]], Generator[tuple["Task", "str | Failure"], None, None]]

Result = TypeVar("Result")


class Task(NamedTuple):
    """
    A file that still has to be read.

    Args:
        file: The local or remote file.
        content: The digest of the file, or an empty string if it could not be computed.
        keys: The keys of the rows that the file lacks. For `inksift batch`, these are the questions.
    """

    file: File
    content: str
    keys: list[str]


class Job(Protocol):
    """
    The interface of a job, which says what to do with each file.

    `work` may run on any machine. The other members run in the process that writes the output.
    """

    @property
    def output(self) -> Output:
        """Return the output in which the job saves its rows."""

    def missing(self, file: File, content: str) -> list[str]:
        """Return the keys of the rows that `file`, whose digest is `content`, still needs. Empty if it is done."""

    @property
    def work(self) -> Work:
        """Return the function that reads one file and returns its result as text."""

    def record(self, task: Task, result: "str | Failure") -> Iterable[str]:
        """
        Save the `result` of `task`, which is the text from `work` or a `Failure`.

        Returns:
            The outcomes under which `run_job` counts the file, such as `answered` or `failed`.
        """


@dataclass(frozen=True)
class Failure:
    """The result of a file that could not be read, with the `error` message for its row."""

    error: str

    def labelled(self, file: File, label: str) -> "Failure":
        """Return a copy whose message says `label` in place of the path or URL of `file`."""
        return Failure(self.error.replace(str(file), label))


@dataclass(frozen=True)
class QuestionJob:
    """The job of `inksift batch`, which asks the same `questions` of every file and saves the answers in `output`."""

    questions: list[str]
    output: Output

    def missing(self, file: File, content: str) -> list[str]:
        """Return the questions that still have to be asked of `file`."""
        return self.output.missing(file, content, self.questions)

    @property
    def work(self) -> Work:
        """Return `answer_questions`, which needs nothing from the job because a task's keys are its questions."""
        return answer_questions

    def record(self, task: Task, result: str | Failure) -> Iterable[str]:
        """Save one row per question. The file counts as `failed`, or as `answered` and possibly also `truncated`."""
        if isinstance(result, Failure):
            self.output.record(
                task.file, task.content, [{"question": key, "error": result.error} for key in task.keys]
            )
            return ["failed"]
        self.output.record(task.file, task.content, rows := json.loads(result))
        return ["answered", *["truncated"] * any("truncated" in row for row in rows)]


@dataclass(frozen=True)
class FieldJob:
    """The job of `inksift extract`, which runs `extractor` on every file and saves the fields in `output`."""

    extractor: Extractor
    output: FieldTable

    def missing(self, file: File, content: str) -> list[str]:
        """Return a single empty key if `file` has to be read, since a file is always read whole, or else no keys."""
        return [""] * self.output.is_missing(file, content)

    @property
    def work(self) -> Work:
        """Return `extract_fields`, bound to this job's extractor."""
        return functools.partial(extract_fields, self.extractor)

    def without_model(self, workers: Workers, options: DocumentOptions, source: PageSource) -> str | None:
        """
        Try to extract a file's fields without the model, from its XML.

        Args:
            workers: The workers that open the file.
            options: How to open the file.
            source: The file.

        Returns:
            The text that `work` would return, or `None` if the file needs the model.
        """
        found = self.extractor.extract_without_model(workers, source, options)
        return None if found is None else to_text(found)

    def record(self, task: Task, result: str | Failure) -> Iterable[str]:
        """Save the file's records or its error. The file counts as `answered` or `failed`."""
        if isinstance(result, Failure):
            self.output.record_error(task.file, task.content, result.error)
            return ["failed"]
        self.output.record_result(task.file, task.content, result)
        return ["answered"]


def run_job(
    job: Job, files: Iterable[File], run: Runner, on_file: Callable[[], object] = lambda: None
) -> Counter[str]:
    """
    Run a job on the files that still need rows, and save the results.

    The finished rows are exported to the table however the run ends, even after an error or Ctrl-C.

    Args:
        job: The work to do, and the output to save it in.
        files: All the files, including any that an earlier run finished.
        run: The runner, from `local_runner` or `ray_runner`.
        on_file: Called each time a file is finished or found to be done already.

    Returns:
        The number of files per outcome: `done` for those finished earlier, and otherwise what `job.record` returns.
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
        # Close the runner, so that a write error or Ctrl-C also stops the files in progress.
        with contextlib.closing(run(job.work, tasks())) as results:
            for task, result in results:
                if isinstance(result, Failure) and task.file in job.output.labels:
                    result = result.labelled(task.file, job.output.labels[task.file])
                finish(job.record(task, result))
    finally:
        try:
            job.output.export()
        except PermissionError as error:
            advice = "Its rows are saved, so close any program that has it open, and run this again"
            raise PermissionError(f"{error}. {advice}") from error
    return counts


def local_runner(
    load: Callable[[], InksiftPipeline],
    on_page: Callable[[Step], object] | None = None,
    without_model: Callable[[PageSource], str | None] | None = None,
) -> Runner:
    """
    Return a runner that reads files on this machine, and loads the model only when a file needs it.

    Args:
        load: Returns the pipeline. It is called at the first file that needs the model.
        on_page: The pipeline's `progress` callback.
        without_model: Tried on each file until the model is loaded. It returns what the job's work would, or `None` if
            the file needs the model.
    """

    def run(work: Work, tasks: Iterator[Task]) -> Generator[tuple[Task, str | Failure], None, None]:
        for first in tasks:
            early = attempt(without_model, first.file) if without_model else None
            if early is None:
                break
            yield first, early
        else:
            return
        started: list[Task] = []

        def files() -> Iterator[tuple[File, list[str]]]:
            for task in itertools.chain([first], tasks):
                started.append(task)
                yield task.file, task.keys

        with contextlib.closing(attempt_all(work, load(), files(), on_page)) as results:
            yield from ((started[at], result) for at, result in results)

    return run


def attempt_all(
    work: Work,
    qa: InksiftPipeline,
    files: Iterable[tuple[PageSource | RemoteFile, list[str]]],
    on_page: Callable[[Step], object] | None = None,
) -> Generator[tuple[int, str | Failure], None, None]:
    """
    Apply `work` to many files concurrently, so that an error in one file does not stop the others.

    Args:
        work: The function that reads one file.
        qa: The pipeline to read with.
        files: Each file with the keys of its wanted rows.
        on_page: The pipeline's `progress` callback.

    Returns:
        A generator of each file's index and its result or `Failure`, as they finish. Closing it stops the work.
    """

    def read(query: Query, item: tuple[int, tuple[PageSource | RemoteFile, list[str]]]) -> tuple[int, str | Failure]:
        index, (file, keys) = item
        query = replace(query, document=replace(query.document, allow_fewer_pages=True))
        return index, attempt(lambda source: work(qa, replace(query, source=source), keys), file)

    return qa.map_documents(read, enumerate(files), ahead=None, progress=on_page)


def attempt(work: Callable[[PageSource], Result], source: PageSource | RemoteFile) -> Result | Failure:
    """Return the result of `work` for `source`, or a `Failure` that names the file. A URL is downloaded first."""
    name = source.url if isinstance(source, RemoteFile) else source_name(source)
    try:
        return work(source.download() if isinstance(source, RemoteFile) else source)
    except Exception as error:  # Whatever one file does, the run goes on.
        is_named = isinstance(error, OSError | ValueError) and str(error).startswith(name)
        return Failure(str(error) if is_named else f"{name}: {type(error).__name__} {error}".strip())


def answer_questions(qa: InksiftPipeline, query: Query, questions: list[str]) -> str:
    """
    Ask `questions` of the document in `query`, using the pipeline `qa`.

    Returns:
        A JSON list with one object per question, which holds the `question` and the keys of its best answer.
    """
    results = qa.postprocess(qa.forward(replace(query, questions=tuple(each.strip() for each in questions))))
    return json.dumps([{"question": text} | best for text, (best, *_) in zip(questions, results, strict=True)])


def extract_fields(extractor: Extractor, qa: InksiftPipeline, query: Query, _: list[str]) -> str:
    """
    Run `extractor` on the file in `query`, using the pipeline `qa`, and return its records serialised by `to_text`.

    The row keys that every `Work` function receives are ignored.
    """
    return to_text(qa.read_records(extractor, query))
