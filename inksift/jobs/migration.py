"""Converting the output of earlier releases, once: progress files, stores of format 2, and their tables' settings."""

import ast
import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..extraction.schema import BUILT_IN, load_schema, written_digest
from ..tables.field_cells import PART, accepted_key
from ..tables.result_table import ResultTable, Row, plain
from ..tables.store import Correction, Store, StoredRow, loads, open_progress, progress_path
from .file_names import FileNames
from .matching import whole_number
from .remote import RemoteFile, as_file


class _EarlierRow(NamedTuple):
    """A line of any sheet in an earlier format, with its `cells` and the `exports` of it that a table has shown."""

    file: int
    sheet: str
    key: str
    content: str
    cells: Row
    exports: list[Row]


def schema_settings(source: str) -> list[str]:
    """Return how the settings of an `extract` table name the schema `source`: today, and then in earlier formats."""
    endings = [f"schema={written_digest(source)} format={number}" for number in (3, 2)]
    # A schema that uses a later field was never in a table of format 1.
    with contextlib.suppress(ValueError):
        endings.append(f"schema={load_schema(source, BUILT_IN / 'format-1').digest()} format=1")
    return endings


def earlier_progress(tables: Mapping[str, ResultTable]) -> dict[Path, str]:
    """Return the format 1 progress files that exist beside `tables`, each mapped to the name of its sheet."""
    paths = {progress_path(table.path, table.layout.sheet): sheet for sheet, table in tables.items()}
    return {path: sheet for path, sheet in paths.items() if path.exists()}


def migrate(store: Store, tables: Mapping[str, ResultTable]) -> None:
    """
    Fill `store` from its earlier format, or a new one from the progress files of `tables`.

    What the tables have shown becomes the first versions of the rows, so that the user's edits since then are found.
    """
    if store.one("SELECT 1 FROM sqlite_master WHERE name = 'earlier_rows'"):
        _add_rows(store, tables, list(_stored_rows(store)))
        _add_corrections(store, tables[""].layout.answers)
        for name in ("rows", "corrections"):
            store.execute(f"DROP TABLE earlier_{name}")
    elif store.meta("settings") is None:
        progress = earlier_progress(tables).items()
        _add_rows(
            store, tables, [row for path, sheet in progress for row in _progress_rows(store, path, tables[sheet])]
        )


def _add_rows(store: Store, tables: Mapping[str, ResultTable], earlier: Sequence[_EarlierRow]) -> None:
    lines = defaultdict[tuple[int, str], list[Row]](list)
    for each in earlier:
        lines[each.file, each.sheet] += each.exports[-1:]
    for each in (each for each in earlier if not each.sheet):
        row = StoredRow(each.file, each.key, each.content, each.cells, since=0 if each.exports else None)
        store.save(row)
        for number, cells in enumerate(each.exports):
            store.add_version(row, "", number, 0, cells)
        for sheet, table in tables.items():
            if sheet and each.exports:
                cells = list_version(lines[each.file, sheet], whole_number(each.key) or 1, table.layout.answers)
                store.add_version(row, sheet, 0, 0, cells | {"file": each.exports[-1]["file"]})


def list_version(lines: Sequence[Row], part: int, columns: Sequence[str]) -> Row:
    """Return the cells of a list's version for the document `part`, from the `lines` that its whole file had."""
    by_number, owner, first = {whole_number(plain(line.get("row"))): line for line in lines}, 1, 1
    rows: list[Row | None] = []
    for number in range(1, min(max(by_number, default=0), 2 * len(lines) + 100) + 1):
        line = by_number.get(number, {})
        # A deleted line has lost its part, and is counted with the line above.
        owner = whole_number(plain(line.get(PART))) or owner
        first += owner < part
        if owner == part:
            rows.append(
                {name: line.get(name) for name in columns} if any(plain(line.get(name)) for name in columns) else None
            )
    return {"part": part, "first": first, "rows": rows}


def _stored_rows(store: Store) -> Iterator[_EarlierRow]:
    for *place, text in store.execute("SELECT file, sheet, key, content, data FROM earlier_rows ORDER BY id"):
        data = loads(text)
        # A found row is all in its line, and will be found again.
        if place[1] or not data["is_found"]:
            yield _EarlierRow._make([*place, data["cells"], data["exports"]])


def _add_corrections(store: Store, fields: Sequence[str]) -> None:
    for content, key, name, value, lesson in store.execute("SELECT * FROM earlier_corrections").fetchall():
        names = map(accepted_key, fields) if name == "(dismissed)" else [name]
        store.append(Correction(0, content, key, name, None, dict.fromkeys(names, loads(value)), lesson=loads(lesson)))


def _progress_rows(store: Store, path: Path, table: ResultTable) -> Iterator[_EarlierRow]:
    table.refresh()
    names = FileNames(store, table.path.parent)
    with open_progress(path) as progress:
        has_notes = progress.execute("SELECT 1 FROM sqlite_master WHERE name = 'notes'").fetchone()
        notes = dict(progress.execute("SELECT label, note FROM notes")) if has_notes else {}
        query = "SELECT label, path, question, content, written FROM rows JOIN files USING (label) ORDER BY rows.rowid"
        rows = progress.execute(query).fetchall()
    for label, place, key, content, written in rows:
        file = store.one("SELECT id FROM files WHERE label = ? OR place = ?", label, place) or names.add(label, place)
        if not (lines := table.lines_of(label, key)) or written is None:
            continue
        if isinstance(remote := as_file(os.fsdecode(place)), RemoteFile):
            # In format 1, the digest of a remote file does not include its URL.
            content = f"{remote} {content}"
        if notes.get(label) is not None:
            store.save_result(content, notes[label])
        cells = {name: lines[-1].values.get(name) for name in table.layout.columns} | {"file": label}
        export = _as_written(table, cells, json.loads(written))
        yield _EarlierRow(file, table.layout.sheet or "", key, content, cells | export, [export])


def _as_written(table: ResultTable, cells: Row, written: list[str]) -> Row:
    """
    Reconstruct a row as it was originally written.

    A progress file has the text of only the first few result columns. The others are left out as unknown.
    """
    layout = table.layout
    if layout.is_nested:
        return cells | {"fields": ast.literal_eval(written[0] or "{}"), "error": written[1] or None}
    results = [name for name in layout.results if name in table.columns]
    unknown = set(results[len(written) :]) - {"doubts"}
    known = {name: value for name, value in cells.items() if name not in unknown}
    return known | {name: text or None for name, text in zip(results, written, strict=False)}
