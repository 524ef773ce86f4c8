"""Reading the true values of documents' fields from a corrected output of `inksift extract`, or a similar file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import babel

from ..documents.document import DocumentOptions, open_document
from ..documents.files import errors_named
from ..extraction.record import Field, date_order, settled
from ..extraction.schema import FieldSpec, Schema
from .field_cells import PAGES, PART, list_layout, list_path, printed_column
from .json_lines import check_file_size, read_json_lines, text_at
from .labels import find_file
from .result_table import STAMP, Row, TableLayout, plain
from .store import file_locations
from .typed_cells import typed_cell
from .workbook import open_any_table

MAX_FILE_BYTES = 200_000_000


@dataclass(frozen=True)
class LabelledDocument:
    """
    A document with the true values of its fields.

    Args:
        path: The file that holds the document.
        values: The true value of each labelled field. `None` means that the document lacks the field.
        printed: The printed text of each value. It may be out of date if the value was corrected.
        part: The document's number within its file, counted from 1.
        pages: The document's pages, in the form that `DocumentOptions` takes, or `None` for the whole file.
    """

    path: Path
    values: dict[str, Any]
    printed: dict[str, str]
    part: int = 1
    pages: str | None = None


def read_field_labels(path: Path, schema: Schema, locale: babel.Locale | None) -> list[LabelledDocument]:
    """
    Read field labels from an XLSX, CSV or JSON Lines file, and check that each document can be opened.

    If a document has several rows, the last one is used. An empty list field counts as unlabelled.

    Args:
        path: The label file, or a folder that contains `fields.jsonl`.
        schema: The fields to read.
        locale: The locale in which to read numbers and dates, if known.

    Returns:
        The documents that have at least one label.

    Raises:
        ValueError: If a cell has the wrong type, a date could be day first or month first, or no row has a label.
    """
    path, specs = path / "fields.jsonl" if path.is_dir() else path, schema.fields
    is_nested = path.suffix.lower() == ".jsonl"
    rows = read_json_lines(path, _flattened, MAX_FILE_BYTES) if is_nested else _table_rows(path, specs)
    # Skip rows that are empty only because reading failed, or because the file no longer holds that document.
    is_void = [
        (plain(row.get("error")) or _part(row) > 1) and not any(plain(row.get(name)) for name in specs) for row in rows
    ]
    rows = [row for row, void in zip(rows, is_void, strict=True) if plain(row.get("file")) and not void]
    known, records = file_locations(path), []
    for row in rows:
        with errors_named(f"{path}, the row of {plain(row['file'])}"):
            given = {name: spec for name, spec in specs.items() if name in row and (row[name] or not spec.fields)}
            records.append({name: Field(typed_cell(name, spec, row[name], locale)) for name, spec in given.items()})
    # Assume that the whole table puts day and month in the same order.
    documents, order = {}, date_order(records)
    for row, record in zip(rows, records, strict=True):
        record, file = settled(record, order), find_file(str(row["file"]).strip(), path.parent, known)
        if open_dates := [name for name, each in record.items() if each.doubts]:
            raise ValueError(f"{path}: {plain(row[open_dates[0]])} could be day or month first; give --locale")
        pages = plain(row.get(PAGES)).replace(" to ", "-") or None
        with open_document(file, DocumentOptions(pages, allow_xml=True)) as document:
            document.check()
        values = {name: each.value for name, each in record.items()}
        printed = {name: plain(row.get(printed_column(name))) for name in record}
        documents[file, _part(row)] = LabelledDocument(file, values, printed, _part(row), pages)
    if not any(each.values for each in documents.values()):
        raise ValueError(f"{path}: has no row with any of the fields {', '.join(specs)}")
    return [each for each in documents.values() if each.values]


def _part(row: Row) -> int:
    return int(text) if (text := plain(row.get(PART))).isdecimal() else 1


def _id(row: Row) -> str:
    return plain(row.get(STAMP)).partition("-")[0]


def _table_rows(path: Path, specs: Mapping[str, FieldSpec]) -> list[Row]:
    """Read an XLSX or CSV table. Its list fields hold only a count, so take their rows from their own tables."""
    rows = _lines(
        path, TableLayout("extract", ("file", *specs, *map(printed_column, specs), PART, PAGES, "settings"), ("file",))
    )
    for name, spec in ((name, spec) for name, spec in specs.items() if spec.fields):
        lists: dict[tuple[str, int], list[Row]] = {}
        for line in _lines(own, list_layout(name, spec)) if (own := list_path(path, name)).exists() else ():
            if any(plain(line.get(column)) for column in spec.fields):
                lists.setdefault((plain(line["file"]), _part(line)), []).append(line)
        for row in rows:
            # Two files may have had the same name. A line that the user has added has no id yet.
            lines = lists.get((plain(row["file"]), _part(row)), ())
            row[name] = [line for line in lines if _id(line) == _id(row) or not (_id(line) and _id(row))]
    return rows


def _lines(path: Path, layout: TableLayout) -> list[Row]:
    check_file_size(path, MAX_FILE_BYTES)
    (table := open_any_table(path, layout)).refresh()
    return [dict.fromkeys(table.columns) | line.values for line in table.lines]


def _flattened(entry: dict[str, Any]) -> Row:
    """
    Convert a JSON Lines entry to a flat row.

    The entry is either a row of `inksift extract`, or has an `image`, plain values under `fields`, and optionally
    their text under `printed`.
    """
    if not isinstance(fields := entry.get("fields"), dict) or not isinstance(
        printed := entry.get("printed", {}), dict
    ):
        raise ValueError('"fields" must be an object')
    row = {"file": text_at(entry, "file" if "file" in entry else "image"), "error": entry.get("error")}
    if "part" in entry and isinstance(pages := entry.get("pages"), list):
        row |= {PART: entry["part"], PAGES: ",".join(map(str, pages))}
    for name, given in fields.items():
        whole = given if isinstance(given, dict) else {"value": given, "text": printed.get(name)}
        row |= {name: whole.get("value"), printed_column(name): whole.get("text")}
    return row
