"""`inksift extract`: a row for each document, and a further table for each list of rows."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..answering.answer import Query
from ..documents.document import DocumentOptions
from ..documents.sources import PageSource
from ..documents.workers import Workers
from ..extraction.comparing import Filed, compared
from ..extraction.extract import Extractor
from ..extraction.record import Extraction, Record, as_dict, first_of, from_text, jsonable, to_text
from ..extraction.schema import BUILT_IN, FieldSpec, Schema, load_schema, written_digest
from ..pipeline.document_qa import InksiftPipeline
from .batch import Failure, Task, Work
from .progress import Note, Progress
from .remote import File
from .result_table import Layout, Row
from .workbook import open_any_table

FORMAT = 2
# Which of its file's documents a row is of, counted from 1, and that document's pages. Format 1 has neither.
PART, PAGES = "file (part)", "file (pages)"
_NESTED = Layout(
    "extract",
    ("file", "fields", "review", "part", "pages", "error", "settings"),
    required=("file", "fields"),
    key="part",
    answers=("fields",),
    results=("fields", "error"),
    first_key="1",
)


class FieldJob:
    """
    Args:
        extractor: That of `source`.
        source: The schema's name or file.
        output: The table. One of format 1 keeps its format, and the fields that its schema had then.
        settings: What a resumed run must repeat.
    """

    def __init__(self, extractor: Extractor, source: str, output: Path, settings: str) -> None:
        self._extractor, self._is_nested = extractor, output.suffix.lower() == ".jsonl"
        earlier = _schema_of_format_1(source, output)
        self._schema, has_parts = earlier or extractor.schema, earlier is None
        digest, self._version = (earlier.digest(), 1) if earlier else (written_digest(source), FORMAT)
        settings += f" schema={digest} format={self._version}"
        table = open_any_table(output, _layout(self._schema, output, has_parts))
        self._progress, self._lists = Progress(table, settings), {}
        self._has_parts = table.layout.key in table.columns
        for name, spec in self._schema.fields.items():
            if spec.fields and not self._is_nested:
                layout = list_layout(name, spec, has_parts)
                self._lists[name] = Progress(open_any_table(list_path(output, name), layout), settings)

    def missing(self, file: File, content: str) -> list[str]:
        further = self._progress.keys(file) if self._has_parts else []
        return self._progress.unanswered(file, content, list(dict.fromkeys(["", *further])))

    @property
    def work(self) -> Work:
        return functools.partial(extract_fields, self._extractor)

    def without_model(self, workers: Workers, options: DocumentOptions, source: PageSource) -> str | None:
        """What `work` gives, if the file needs no model."""
        found = self._extractor.extract_without_model(workers, source, options)
        return None if found is None else to_text(found)

    def record(self, task: Task, result: str | Failure) -> Iterable[str]:
        empty: Row = {"fields": {}, "review": []} if self._is_nested else {}
        if isinstance(result, Failure):
            self._progress.record(task.file, task.content, [{"error": result.error} | empty])
            return ["failed"]
        found = self._shown(result)
        # The lists come first, since a document counts as done once it has its own row.
        for name, progress in self._lists.items():
            rows = [{"row": at} | row for at, row in enumerate(self._list_rows(name, found), start=1)]
            gone = [{"row": int(key)} for key in progress.keys(task.file) if int(key) > len(rows)]
            progress.record(task.file, task.content, rows + gone)
        records = compared([Filed(each.record, str(task.file)) for each in found], self._extractor.schema)
        rows = [self._row(at, replace(each, record=records[at - 1])) for at, each in enumerate(found, start=1)]
        column = "part" if self._is_nested else PART
        gone = [{column: int(key)} | empty for key in self._progress.keys(task.file) if int(key or 1) > len(rows)]
        self._progress.record(task.file, task.content, rows + gone, result)
        return ["answered"]

    def finish(self) -> list[tuple[Note, Record]]:
        """Settles dates by issuer and flags duplicates, among new records and earlier ones. Returns them all."""
        found = [
            (note, part, each)
            for note in self._progress.notes()
            for part, each in enumerate(self._shown(note.text), start=1)
        ]
        records = compared(
            [Filed(each.record, note.label, note.content) for note, _, each in found], self._extractor.schema
        )
        pairs = list(zip(found, records, strict=True))
        self._progress.revise(
            [(note, self._row(part, replace(each, record=new))) for (note, part, each), new in pairs]
        )
        return [(note, record) for (note, *_), record in pairs]

    def _shown(self, text: str) -> list[Extraction]:
        """A file's records, as far as this table has columns and rows for them."""
        found = [
            replace(each, record={name: each.record[name] for name in self._schema.fields}) for each in from_text(text)
        ]
        return found if self._has_parts else [Extraction(first_of([each.record for each in found]))]

    def _list_rows(self, name: str, found: Sequence[Extraction]) -> Iterable[Row]:
        for part, each in enumerate(found, start=1):
            field = each.record[name]
            review = ", ".join(self._schema.fields[name].fields) if field.doubts else None
            yield from (_cells(entry) | {"review": review, PART: part} for entry in field.value or ())

    def _row(self, part: int, found: Extraction) -> Row:
        if not self._is_nested:
            return flat_row(found.record) | part_cells(part, found)
        row = jsonable(as_dict(found.record))
        for field in row["fields"].values() if self._version == 1 else ():
            del field["source"]
        return row | {"part": part, "pages": list(found.pages)}


def _schema_of_format_1(source: str, output: Path) -> Schema | None:
    """The schema as it was when `output` was made, if that has format 1."""
    with contextlib.suppress(ValueError):
        schema = load_schema(source, BUILT_IN / "format-1")
        (table := open_any_table(output, _layout(schema, output, has_parts=False))).refresh()
        formats = {line.cell("settings").rpartition(" format=")[2] for line in table.lines} & {"1", "2"}
        # A table without our rows or their settings is known by its columns.
        is_flat = output.suffix.lower() != ".jsonl" and output.exists() and output.stat().st_size
        is_bare = not formats and is_flat and PART not in table.columns
        return schema if formats == {"1"} or is_bare else None
    return None


def _layout(schema: Schema, output: Path, has_parts: bool) -> Layout:
    layout = _NESTED if output.suffix.lower() == ".jsonl" else flat_layout(schema)
    columns = tuple(
        name for name in layout.columns if name not in (layout.key, "pages" if layout is _NESTED else PAGES)
    )
    return layout if has_parts else replace(layout, columns=columns, key=None)


def part_cells(part: int, found: Extraction) -> Row:
    """A spreadsheet would take `1-2` for a date, so a range is spelt out."""
    return {PART: part, PAGES: " to ".join(dict.fromkeys(map(str, found.pages[:1] + found.pages[-1:])))}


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
    columns = ("file", *names, *currencies, "review", "doubts", *printed, PART, PAGES, "error", "settings")
    results = (*names, "review", "error")
    return Layout("extract with this schema", columns, ("file", *names), PART, names, results, first_key="1")


def list_path(output: Path, name: str) -> Path:
    """The file that has the rows of the field `name`."""
    return output if output.suffix.lower() == ".xlsx" else output.with_stem(f"{output.stem}.{name}")


def list_layout(name: str, spec: FieldSpec, has_parts: bool = True) -> Layout:
    names = tuple(spec.fields)
    return Layout(
        "extract with this schema",
        ("file", "row", *names, "review", *[PART] * has_parts, "settings"),
        ("file", "row"),
        "row",
        names,
        names,
        name,
    )


def extract_fields(extractor: Extractor, qa: InksiftPipeline, query: Query, _: list[str]) -> str:
    return to_text(qa.read_records(extractor, query))
