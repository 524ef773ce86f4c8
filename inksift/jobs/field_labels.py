"""The right values of documents' fields: a corrected output of `inksift extract`, or a table or file like it."""

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..documents.document import open_document
from ..documents.files import errors_named
from ..documents.json_lines import check_file_size, read_json_lines, text_at
from ..extraction.extract import Extractor
from ..extraction.record import Field, date_order, settled
from ..extraction.schema import FieldSpec
from ..extraction.values import Parsed, parse
from .field_table import printed_column
from .labels import find_file
from .progress import labelled_files
from .result_table import Layout, Row, plain
from .workbook import open_any_table

MAX_FILE_BYTES = 200_000_000


@dataclass(frozen=True)
class LabelledDocument:
    """A value of `None` says that the document lacks the field. `printed` may be from before a correction."""

    path: Path
    values: dict[str, Any]
    printed: dict[str, str]


def read_field_labels(path: Path, extractor: Extractor) -> list[LabelledDocument]:
    """Lists of rows are left out. A folder stands for its `fields.jsonl`. Of a file's rows the last one counts."""
    path = path / "fields.jsonl" if path.is_dir() else path
    specs = {name: spec for name, spec in extractor.schema.fields.items() if not spec.fields}
    rows = (
        read_json_lines(path, _flattened, MAX_FILE_BYTES)
        if path.suffix.lower() == ".jsonl"
        else _table_rows(path, specs)
    )
    rows = [
        row
        for row in rows
        if plain(row.get("file")) and not (plain(row.get("error")) and not any(plain(row.get(name)) for name in specs))
    ]
    known, records = labelled_files(path), []
    for row in rows:
        with errors_named(f"{path}, the row of {plain(row['file'])}"):
            records.append(
                {name: Field(_typed(name, spec, row[name], extractor)) for name, spec in specs.items() if name in row}
            )
    documents, order = {}, date_order(records)
    for row, record in zip(rows, records, strict=True):
        record, file = settled(record, order), find_file(str(row["file"]).strip(), path.parent, known)
        if open_dates := [name for name, each in record.items() if each.doubts]:
            raise ValueError(f"{path}: {plain(row[open_dates[0]])} could be day or month first; give --locale")
        with open_document(file) as document:
            document.check()
        printed = {name: plain(row.get(printed_column(name))) for name in record}
        documents[file] = LabelledDocument(file, {name: each.value for name, each in record.items()}, printed)
    if not any(each.values for each in documents.values()):
        raise ValueError(f"{path}: has no row with any of the fields {', '.join(specs)}")
    return [each for each in documents.values() if each.values]


def _table_rows(path: Path, specs: Mapping[str, FieldSpec]) -> list[Row]:
    check_file_size(path, MAX_FILE_BYTES)
    table = open_any_table(
        path, Layout("extract", ("file", *specs, *map(printed_column, specs), "settings"), ("file",))
    )
    table.refresh()
    return [dict.fromkeys(table.columns) | line.values for line in table.lines]


def _flattened(entry: dict[str, Any]) -> Row:
    """Of a row of ours, or of one with an `image`, plain `fields` and perhaps their `printed` forms."""
    if not isinstance(fields := entry.get("fields"), dict) or not isinstance(
        printed := entry.get("printed", {}), dict
    ):
        raise ValueError('"fields" must be an object')
    row = {"file": text_at(entry, "file" if "file" in entry else "image"), "error": entry.get("error")}
    for name, given in fields.items():
        whole = given if isinstance(given, dict) else {"value": given, "text": printed.get(name)}
        row |= {name: whole.get("value"), printed_column(name): whole.get("text")}
    return row


def _typed(name: str, spec: FieldSpec, cell: Any, extractor: Extractor) -> Parsed | None:
    if not (text := plain(cell)):
        return None
    if (spec.type, type(cell)) in (("amount", Decimal), ("date", datetime.date)):
        return Parsed(cell)
    if spec.type in ("amount", "integer"):
        # A spreadsheet may write an exponent, or an error such as #DIV/0!, where a document never does.
        if re.fullmatch(r"-?\d([.,]\d+)?[eE][-+]?\d\d?", text):
            return Parsed(Decimal(text.replace(",", ".")))
        if text.startswith(("#", "=")) or re.search(r"\d[^\d]*[^\W\d][^\d]*\d", text):
            raise ValueError(f"{name} is {text!r}, which is not a number")
    if (found := parse(spec.type, text, extractor.locale, spec.choices)) is None and spec.type not in (
        "text",
        "identifier",
    ):
        raise ValueError(f"{name} is {text!r}, which is not of the type {spec.type}")
    return found
