"""The demo's table: uploads are read in the background into a temporary store, which the review page shows."""

import hashlib
import io
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from ..answering.progress import ProgressTracker, Step
from ..documents.document import DocumentOptions
from ..extraction.extract import Extractor
from ..extraction.schema import load_schema
from ..jobs.batch import Failure, FieldJob, Task, attempt
from ..jobs.field_table import FieldTable
from ..jobs.remote import digest
from ..pipeline.document_qa import InksiftPipeline
from .review import Review


class DemoTable:
    """
    The demo's extraction tables, one per schema, filled in the background with the pipeline `qa`.

    The tables and uploads are kept until `close` in a temporary folder that only its owner can open. Only one run is
    active at a time.
    """

    def __init__(self, qa: InksiftPipeline) -> None:
        self._qa, self._folder, self._lock = qa, tempfile.TemporaryDirectory(prefix="inksift-"), threading.Lock()
        self._reviews: dict[str, Review] = {}
        self._schema, self._status = "", ""
        self._tracker, self._thread = ProgressTracker(), threading.Thread()

    @property
    def is_running(self) -> bool:
        """Return whether uploads are being read in the background."""
        return self._thread.is_alive()

    def review(self) -> Review:
        """Return the review of the table whose schema was used last, or raise a 404 error if there is none yet."""
        if self._schema not in self._reviews:
            raise HTTPException(404, "No table has been made yet.")
        return self._reviews[self._schema]

    def state(self) -> dict[str, Any]:
        """Return what the page shows about the run: its `schema`, `status`, `is_running` and `is_day_first`."""
        order = self.review().table.is_day_first if self._schema else None
        return {"schema": self._schema, "status": self._status, "is_running": self.is_running, "is_day_first": order}

    def start(
        self, uploads: Sequence[io.BytesIO], schema: str, password: str | None, is_day_first: bool | None
    ) -> None:
        """
        Stop any current run, and start reading uploads in the background.

        Args:
            uploads: The files, each with a `name`. Those that the table already has are not read again.
            schema: The name of the built-in schema whose table the files are added to.
            password: The password of locked PDFs. Without one, the last password given for this table is used.
            is_day_first: The order of ambiguous dates, as for `set_date_order`.
        """
        with self._lock:
            self.stop()
            if schema not in self._reviews:
                table = FieldTable(Path(self._folder.name, schema, "table.xlsx"), load_schema(schema), None, "demo")
                table.has_links = False
                self._reviews[schema] = Review(table, DocumentOptions(rotate="auto"))
            self._schema, review = schema, self._reviews[schema]
            review.options = replace(review.options, password=password or review.options.password)
            self.set_date_order(is_day_first)
            files = [self._kept(review.table, each) for each in uploads]
            self._status, self._tracker = "Starting", ProgressTracker()
            self._thread = threading.Thread(target=self._read, args=(review, files), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        """Stop the current run, if any, and wait for it to end. Finished rows are kept."""
        self._tracker.stop()
        if self.is_running:
            self._thread.join()

    def set_date_order(self, is_day_first: bool | None) -> None:
        """
        Set whether the current table reads ambiguous dates day first, or pass `None` to leave them undecided.

        The rows are updated from their stored records, so no document is read again.
        """
        if self._schema:
            self.review().table.is_day_first = is_day_first
            self.review().refresh()

    def close(self) -> None:
        """Stop the current run, and delete the temporary folder with its tables and uploads."""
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

    def _read(self, review: Review, files: Sequence[Path]) -> None:
        """Read `files` one at a time, so that each row appears as early as possible."""
        table = review.table
        try:
            for at, file in enumerate(files, start=1):
                self._status = where = f"File {at} of {len(files)}"
                job = FieldJob(Extractor(table.schema, learned_rules=table.learned_rules(review.options)), table)
                if job.missing(file, content := digest(file)):
                    job.record(Task(file, content, [""]), self._result(job, review, file, where))
                    review.refresh()
            self._status = ""
        except CancelledError:
            self._status = "Stopped. The finished rows are kept."
        except OSError as error:
            self._status = f"The table could not be saved. {error}"

    def _result(self, job: FieldJob, review: Review, file: Path, where: str) -> str | Failure:
        def show(step: Step) -> None:
            self._status = f"{where}. {step}"

        query = self._qa.preprocess([], password=review.options.password)
        query = replace(query, tracker=replace(self._tracker, callback=show), workers=self._qa.workers())
        result = attempt(lambda source: job.work(self._qa, replace(query, source=source), []), file)
        self._tracker.check()
        return result.labelled(file, job.output.labels[file]) if isinstance(result, Failure) else result
