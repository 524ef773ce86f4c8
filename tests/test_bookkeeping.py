"""A seeded state machine of runs, reviews, edits, stale saves, sorts, renames and kills, in any order."""

import hashlib
import os
import shutil
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from inksift.documents.document import DocumentOptions
from inksift.documents.workers import Workers
from inksift.extraction.extract import Extractor
from inksift.extraction.schema import load_schema
from inksift.extraction.values import Parsed
from inksift.jobs.batch import FieldJob, run_job
from inksift.jobs.field_table import FieldTable
from inksift.tables import result_table
from inksift.tables.result_table import STAMP
from inksift.tables.store import store_path

from .test_corrections import Copy, invoice
from .test_extract_command import OUTPUTS, extract, reader, rows_of  # noqa: F401

pytestmark = pytest.mark.usefixtures("reader")


class Bookkeeping(RuleBasedStateMachine):
    """
    Every value that is typed is new, and names its own document. So the log must end with exactly the typed values,
    each on its document, and each field must show one of those that were typed into it.
    """

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.files, self.copies, self.entered, self.count = {}, [], set(), 0

    def teardown(self):
        try:
            if self.files:
                self.check()
        finally:
            shutil.rmtree(self.folder)

    @initialize(suffix=st.sampled_from([".xlsx", ".csv"]))
    def start(self, suffix):
        self.output = self.folder / f"out{suffix}"
        self.arrive()
        self.arrive()
        self.run()
        self.open_table()

    def table(self):
        return FieldTable(self.output, load_schema("invoice-items"), None, "model=none")

    def new_value(self, number, name):
        self.count += 1
        return f"typed {self.count} into {name} of {number}"

    @rule()
    def arrive(self):
        number = str(1000 + len(self.files))
        self.files[number] = self.folder / f"{number}.xml"
        self.files[number].write_bytes(invoice(number))

    @rule()
    def run(self):
        job = FieldJob(Extractor(load_schema("invoice-items")), self.table())

        def read(_, tasks):
            return ((task, job.without_model(Workers(), DocumentOptions(), task.file)) for task in tasks)

        run_job(job, sorted(self.files.values()), read)

    @rule(writes=st.integers(0, 2), is_written=st.booleans())
    def killed_run(self, writes, is_written):
        replace_file, left = result_table.replace_file, iter(range(writes))

        def die(*arguments):
            is_last = next(left, None) is None
            if is_written or not is_last:
                replace_file(*arguments)
            if is_last:
                patch.side_effect = SystemExit
                raise SystemExit

        with mock.patch.object(result_table, "replace_file", side_effect=die) as patch, suppress(SystemExit):
            self.run()

    @rule(at=st.integers(0, 9))
    def rename_file(self, at):
        number = sorted(self.files)[at % len(self.files)]
        self.count += 1
        self.files[number] = self.files[number].rename(self.folder / f"moved {self.count}.xml")

    @rule(at=st.integers(0, 9), name=st.sampled_from(["issuer", "buyer", "items"]))
    def review(self, at, name):
        table = self.table()
        for document in table.documents()[at % 3 :][:1]:
            value = text = self.new_value(document.value("invoice_number"), name)
            if name == "items":
                value = [*document.value("items"), {"description": text}]
            table.correct(document, name, Parsed(value))
            self.entered.add(text)
        table.export()

    @rule()
    def open_table(self):
        with suppress(IndexError, KeyError, FileNotFoundError):
            self.copies.append((Copy(self.output), {}))

    @rule(which=st.integers(0, 9), at=st.integers(0, 9), name=st.sampled_from(["issuer", "buyer", "items"]))
    def edit(self, which, at, name):
        copy, unsaved = self.copies[which % len(self.copies)]
        sheet = "items" if name == "items" else "documents"
        for row in copy.sheets[sheet][at % 4 :][:1]:
            with sqlite3.connect(store_path(self.output)) as store:
                query = "SELECT content FROM versions JOIN rows ON rows.id = row WHERE stamp = ?"
                (content,) = store.execute(query, [row[STAMP]]).fetchone()
            number = next(each for each in self.files if hashlib.sha256(invoice(each)).hexdigest() == content)
            row["description" if name == "items" else name] = unsaved[id(row), name] = self.new_value(number, name)

    @rule(which=st.integers(0, 9))
    def sort(self, which):
        for rows in self.copies[which % len(self.copies)][0].sheets.values():
            rows.reverse()

    @rule(which=st.integers(0, 9))
    def delete_row(self, which):
        copy, unsaved = self.copies[which % len(self.copies)]
        if len(copy.sheets["documents"]) > 1:
            row = copy.sheets["documents"].pop()
            for name in ("issuer", "buyer"):
                unsaved.pop((id(row), name), None)

    @rule(which=st.integers(0, 9))
    def save(self, which):
        # What an earlier save has put into the file is gone for any program once another save replaces it.
        self.run()
        copy, unsaved = self.copies[which % len(self.copies)]
        copy.save()
        self.entered.update(unsaved.values())

    @precondition(lambda self: self.output.exists())
    @rule()
    def move_table_for_a_moment(self):
        table, away = self.table(), self.output.rename(self.folder / "away")
        with suppress(FileNotFoundError):
            table.export(may_create=False)
        away.rename(self.output)
        table.export()

    def check(self):
        self.run()
        documents, logged = self.table().documents(), set()
        assert sorted(each.value("invoice_number") for each in documents) == sorted(self.files)
        shown = {row["invoice_number"]: row for row in rows_of(str(self.output))}
        for document in documents:
            number = document.value("invoice_number")
            assert document.label == shown[number]["file"] == str(self.files[number])
            for entry in document.log:
                value = entry.cells[entry.name]
                texts = [row["description"] for row in value] if entry.name == "items" else [value]
                new = set(texts) - {"Tea", "Bun"}
                assert new and all(each.endswith(f"into {entry.name} of {number}") for each in new)
                logged |= new
            for name in ("issuer", "buyer"):
                assert shown[number][name] == document.value(name)
            lines = [row for row in Copy(self.output).sheets["items"] if row["file"] == document.label]
            descriptions = [row["description"] for row in document.value("items")]
            assert sorted(filter(None, (row["description"] for row in lines))) == sorted(descriptions)
        assert logged == self.entered


TestBookkeeping = Bookkeeping.TestCase
TestBookkeeping.settings = settings(max_examples=int(os.environ.get("EXAMPLES", 15)), stateful_step_count=14)
