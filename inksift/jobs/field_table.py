"""`inksift extract`: a row for each document, and a further table for each list of rows."""

import functools
from collections.abc import Iterable
from pathlib import Path

from ..answering.answer import Query
from ..extraction.extract import Extractor
from ..extraction.record import Record, as_dict, date_order, from_text, jsonable, settled, to_text
from ..extraction.schema import FieldSpec, Schema
from ..pipeline.document_qa import InksiftPipeline
from .batch import Failure, Task, Work
from .progress import Note, Progress
from .remote import File
from .result_table import Layout, Row
from .workbook import open_any_table

FORMAT = 1
_NESTED = Layout(
    "extract",
    ("file", "fields", "review", "error", "settings"),
    ("file", "fields"),
    None,
    ("fields",),
    ("fields", "error"),
)


class FieldJob:
    def __init__(self, extractor: Extractor, output: Path, settings: str) -> None:
        self._extractor, self._kind, schema = extractor, output.suffix.lower(), extractor.schema
        settings += f" schema={schema.digest()} format={FORMAT}"
        self._progress = Progress(
            open_any_table(output, _NESTED if self._kind == ".jsonl" else flat_layout(schema)), settings
        )
        self._lists = {}
        for name, spec in (
            (name, spec) for name, spec in schema.fields.items() if spec.fields and self._kind != ".jsonl"
        ):
            path = output if self._kind == ".xlsx" else output.with_stem(f"{output.stem}.{name}")
            self._lists[name] = Progress(open_any_table(path, _list_layout(name, spec)), settings)

    def missing(self, file: File, content: str) -> list[str]:
        return self._progress.unanswered(file, content, [""])

    @property
    def work(self) -> Work:
        return functools.partial(extract_fields, self._extractor)

    def record(self, task: Task, result: str | Failure) -> Iterable[str]:
        if isinstance(result, Failure):
            empty: Row = {"fields": {}, "review": []} if self._kind == ".jsonl" else {}
            self._progress.record(task.file, task.content, [{"error": result.error} | empty])
            return ["failed"]
        record = from_text(result)
        # The lists come first, since a document counts as done once it has its own row.
        for name, progress in self._lists.items():
            doubts, entries = record[name].doubts, record[name].value or []
            review = {"review": ", ".join(self._extractor.schema.fields[name].fields) if doubts else None}
            rows = [{"row": at} | _cells(entry) | review for at, entry in enumerate(entries, start=1)]
            gone = [{"row": int(key)} for key in progress.keys(task.file) if int(key) > len(rows)]
            progress.record(task.file, task.content, rows + gone)
        self._progress.record(task.file, task.content, [self._row(settled(record, date_order([record])))], result)
        return ["answered"]

    def finish(self) -> dict[Note, Record]:
        """Settles dates by the others in their document, or else their folder. Returns earlier runs' records too."""
        records = {note: from_text(note.text) for note in self._progress.notes()}
        by_folder: dict[object, list[Record]] = {}
        for note, record in records.items():
            by_folder.setdefault(note.file.parent, []).append(record)
        orders = {folder: date_order(each) for folder, each in by_folder.items()}
        for note, record in records.items():
            own = date_order([record])
            records[note] = settled(record, orders[note.file.parent] if own is None else own)
        self._progress.revise({note: self._row(record) for note, record in records.items()})
        return records

    def _row(self, record: Record) -> Row:
        return jsonable(as_dict(record)) if self._kind == ".jsonl" else flat_row(record)


def flat_row(record: Record) -> Row:
    row: Row = {name: len(each.value) if isinstance(each.value, list) else each.value for name, each in record.items()}
    flagged = {name: each.doubts for name, each in record.items() if each.doubts}
    row["review"], row["doubts"] = (
        ", ".join(flagged),
        "; ".join(f"{name}: {', '.join(each)}" for name, each in flagged.items()),
    )
    row |= {printed_column(name): each.text for name, each in record.items()}
    return _cells(row | {f"{name} (currency)": each.parsed and each.parsed.currency for name, each in record.items()})


def _cells(values: Row) -> Row:
    return {name: ("yes" if each else "no") if isinstance(each, bool) else each for name, each in values.items()}


def printed_column(name: str) -> str:
    return f"{name} (printed)"


def flat_layout(schema: Schema) -> Layout:
    """The values come first, for people. A list of rows has their count."""
    names = tuple(schema.fields)
    printed = [
        printed_column(name) for name, spec in schema.fields.items() if spec.type in ("amount", "date", "integer")
    ]
    currencies = [f"{name} (currency)" for name, spec in schema.fields.items() if spec.type == "amount"]
    columns = ("file", *names, *currencies, "review", "doubts", *printed, "error", "settings")
    return Layout("extract with this schema", columns, ("file", *names), None, names, (*names, "review", "error"))


def _list_layout(name: str, spec: FieldSpec) -> Layout:
    names = tuple(spec.fields)
    return Layout(
        "extract with this schema",
        ("file", "row", *names, "review", "settings"),
        ("file", "row"),
        "row",
        names,
        names,
        name,
    )


def extract_fields(extractor: Extractor, qa: InksiftPipeline, query: Query, _: list[str]) -> str:
    return to_text(qa.read_record(extractor, query))
