"""Support for the output of earlier releases: format 1 progress files, and format 1 tables of `inksift extract`."""

import ast
import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from ..extraction.schema import BUILT_IN, Schema, load_schema, written_digest
from ..tables.field_cells import PART, flat_layout, nested_layout
from ..tables.result_table import ResultTable, Row
from ..tables.store import Store, StoredRow, open_progress, open_store, progress_path, store_path
from ..tables.workbook import open_any_table
from .file_names import FileNames
from .remote import RemoteFile, as_file


def shown_schema(source: str, output: Path) -> tuple[Schema, str]:
    """
    Load a schema in the version that matches a table. A format 1 table keeps the fields it was created with.

    Args:
        source: The schema's name or file.
        output: The table, which need not exist yet.

    Returns:
        The schema, and the `schema=... format=...` ending of the table's settings.
    """
    settings = None
    if store_path(output).exists() and output.exists():
        with open_store(output) as store:
            settings = store.meta("settings")
    with contextlib.suppress(ValueError):
        earlier = load_schema(source, BUILT_IN / "format-1")
        if settings.endswith("format=1") if settings else _has_format_1(output, earlier):
            return earlier, f"schema={earlier.digest()} format=1"
    return load_schema(source), f"schema={written_digest(source)} format=2"


def _has_format_1(output: Path, schema: Schema) -> bool:
    is_nested = output.suffix.lower() == ".jsonl"
    (table := open_any_table(output, (nested_layout if is_nested else flat_layout)(schema))).refresh()
    formats = {line.cell("settings").rpartition(" format=")[2] for line in table.lines} & {"1", "2"}
    # If no row's settings give the format, tell it by the columns.
    return formats == {"1"} or (not formats and table.is_saved and not is_nested and PART not in table.columns)


def earlier_progress(tables: Mapping[str, ResultTable]) -> dict[Path, str]:
    """Return the format 1 progress files that exist beside `tables`, each mapped to the name of its sheet."""
    paths = {progress_path(table.path, table.layout.sheet): sheet for sheet, table in tables.items()}
    return {path: sheet for path, sheet in paths.items() if path.exists()}


def migrate(store: Store, tables: Mapping[str, ResultTable]) -> None:
    """
    Fill a new `store` from the progress files of `tables`.

    Each row is stored as it was originally written, so that the user's edits since then are detected as corrections.
    """
    for path, sheet in earlier_progress(tables).items():
        (table := tables[sheet]).refresh()
        names = FileNames(store, table.path.parent)
        with open_progress(path) as progress:
            has_notes = progress.execute("SELECT 1 FROM sqlite_master WHERE name = 'notes'").fetchone()
            notes = dict(progress.execute("SELECT label, note FROM notes")) if has_notes else {}
            query = (
                "SELECT label, path, question, content, written FROM rows JOIN files USING (label) ORDER BY rows.rowid"
            )
            rows = progress.execute(query).fetchall()
        for label, place, key, content, written in rows:
            if not (lines := table.lines_of(label, key)):
                continue
            file = store.one("SELECT id FROM files WHERE label = ? OR place = ?", label, place) or names.add(
                label, place
            )
            # In format 1, the digest of a remote file does not include its URL.
            content = (
                f"{remote} {content}" if isinstance(remote := as_file(os.fsdecode(place)), RemoteFile) else content
            )
            cells = {name: lines[-1].values.get(name) for name in table.layout.columns} | {"file": label}
            export = cells if written is None else _as_written(table, cells, json.loads(written))
            store.save(StoredRow(file, sheet, key, content, cells | export, [export], is_found=written is None))
            if notes.get(label) is not None:
                store.save_result(content, notes[label])


def _as_written(table: ResultTable, cells: Row, written: list[str]) -> Row:
    """
    Reconstruct a row as it was originally written.

    A progress file has the text of only the first few result columns. The others are left out as unknown.
    """
    layout = table.layout
    if layout.is_nested:
        return cells | {"fields": ast.literal_eval(written[0] or "{}"), "error": written[1] or None}
    unknown = set(layout.results[len(written) :]) - {"doubts"}
    known = {name: value for name, value in cells.items() if name not in unknown}
    return known | {name: text or None for name, text in zip(layout.results, written, strict=False)}
