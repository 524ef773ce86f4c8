"""The demo's table: uploads are read in the background into a temporary store, which the review page shows."""

import hashlib
import io
import tempfile
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from ..answering.progress import ProgressTracker, Step
from ..documents.document import DocumentOptions
from ..extraction.extract import Extractor
from ..extraction.schema import load_schema
from ..jobs.batch import Failure, FieldJob, Task, Work, attempt, run_job
from ..jobs.field_table import FieldTable
from ..jobs.remote import File
from ..pipeline.document_qa import InksiftPipeline
from .review import Review


class DemoTable:
    """
    The demo's extraction tables, one per schema, filled in the background with the pipeline `qa`.

    The tables and uploads are kept until `close` in a temporary folder that only its owner can open. Uploads are read
    in turn.
    """

    def __init__(self, qa: InksiftPipeline) -> None:
        self._qa, self._folder, self._lock = qa, tempfile.TemporaryDirectory(prefix="inksift-"), threading.Lock()
        self._reviews: dict[str, Review] = {}
        self._runs: list[Future[None]] = []
        self._status, self._tracker, self._thread = "", ProgressTracker(), ThreadPoolExecutor(1)

    @property
    def is_running(self) -> bool:
        """Return whether uploads are being read in the background."""
        return not all(run.done() for run in self._runs)

    def review(self, schema: str = "") -> Review:
        """Return the review of the table of `schema`, by default the first table's, or raise a 404 error."""
        review = self._reviews.get(schema or next(iter(self._reviews), ""))
        if review is None:
            raise HTTPException(404, "No table has been made yet.")
        return review

    def state(self, schema: str) -> dict[str, Any]:
        """Return the `schemas` that have tables, the `status`, `is_running`, and `is_day_first` for `schema`."""
        order = self._reviews[schema].table.is_day_first if schema in self._reviews else None
        return {
            "schemas": list(self._reviews),
            "status": self._status,
            "is_running": self.is_running,
            "is_day_first": order,
        }

    def add(self, uploads: Sequence[io.BytesIO], schema: str, password: str | None, is_day_first: bool | None) -> None:
        """
        Queue uploads, to be read in the background after any earlier ones.

        Args:
            uploads: The files, each with a `name`. Those that the table already has are not read again.
            schema: The name of the built-in schema whose table the files are added to.
            password: The password of locked PDFs. Without one, the last password given for this table is used.
            is_day_first: The order of ambiguous dates, as for `set_date_order`.
        """
        with self._lock:
            if schema not in self._reviews:
                table = FieldTable(Path(self._folder.name, schema, "table.xlsx"), load_schema(schema), None, "demo")
                table.has_links = False
                self._reviews[schema] = Review(table, DocumentOptions(rotate="auto"))
            review = self._reviews[schema]
            review.options = replace(review.options, password=password or review.options.password)
            self.set_date_order(schema, is_day_first)
            files = [self._kept(review.table, each) for each in uploads]
            if not self.is_running:
                self._status, self._tracker, self._runs = "Starting", ProgressTracker(), []
            self._runs.append(self._thread.submit(self._read, review, files))

    def stop(self) -> None:
        """Stop reading, and wait for the file in progress to end. Finished rows are kept."""
        with self._lock:
            self._tracker.stop()
            wait(self._runs)

    def set_date_order(self, schema: str, is_day_first: bool | None) -> None:
        """
        Set whether the table of `schema` reads ambiguous dates day first, or pass `None` to leave them undecided.

        The rows are updated from their stored records, so no document is read again.
        """
        if review := self._reviews.get(schema):
            review.table.is_day_first = is_day_first
            review.refresh()

    def close(self) -> None:
        """Stop reading, and delete the temporary folder with its tables and uploads."""
        self.stop()
        self._folder.cleanup()

    def _kept(self, table: FieldTable, upload: io.BytesIO) -> Path:
        path = table.path.with_name(
            hashlib.sha256(upload.name.encode(errors="replace") + upload.getvalue()).hexdigest()
        )
        path.write_bytes(upload.getvalue())
        taken = {label for other, label in table.labels.items() if other != path}
        names = (upload.name + f" ({count})" * (count > 1) for count in range(1, len(taken) + 2))
        table.labels.setdefault(path, next(name for name in names if name not in taken))
        return path

    def _read(self, review: Review, files: Sequence[File]) -> None:
        def run(work: Work, tasks: Iterator[Task]) -> Generator[tuple[Task, str | Failure], None, None]:
            # One file is read at a time, so that each row appears as early as possible.
            for task in tasks:
                yield task, self._result(work, review, task.file, f"File {files.index(task.file) + 1} of {len(files)}")

        try:
            extractor = Extractor(review.table.schema, learned_rules=review.table.learned_rules(review.options))
            run_job(FieldJob(extractor, review.table), files, run, review.refresh)
            self._status = ""
        except CancelledError:
            self._status = "Stopped. The finished rows are kept."
        except OSError as error:
            self._status = f"The table could not be saved. {error}"

    def _result(self, work: Work, review: Review, file: File, where: str) -> str | Failure:
        def show(step: Step) -> None:
            self._status = f"{where}. {step}"

        self._tracker.check()
        self._status = where
        query = self._qa.query(password=review.options.password)
        query = replace(query, tracker=replace(self._tracker, callback=show), workers=self._qa.workers())
        result = attempt(lambda source: work(self._qa, replace(query, source=source), []), file)
        self._tracker.check()
        return result
