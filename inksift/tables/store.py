"""The store: an SQLite file beside a job's table that holds the results and corrections. The table is its export."""

import contextlib
import datetime
import hashlib
import itertools
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from ..documents.files import errors_named
from .result_table import Row

STORE_VERSION = 3
# In `files`, `label` is the file's name in the table, `name` is the label's last component, and `place` is a URL or a
# path relative to the store's folder. `content` is always the digest of a file's content.
_TABLES = """
    meta (key TEXT PRIMARY KEY, value TEXT)
    files (id INTEGER PRIMARY KEY, label TEXT UNIQUE, name TEXT, place BLOB UNIQUE)
    documents (content TEXT PRIMARY KEY, result TEXT)
    rows (file, key, content, cells, is_found, is_deleted, since, id INTEGER PRIMARY KEY AUTOINCREMENT)
    versions (stamp TEXT UNIQUE, row, sheet, export, cells)
    log (row, content, key, name, old, cells, seen, entered, undoes, lesson, id INTEGER PRIMARY KEY)
"""
_INDEXES = """
    by_name ON files (name)
    rows_by_file ON rows (file)
    rows_by_content ON rows (content)
    log_by_row ON log (row)
    log_by_content ON log (content)
"""
# Format 2 has these tables in other forms. They are set aside for `migrate`.
_EARLIER_TABLES = ("rows", "corrections")
_TYPES: dict[str, Any] = {"$date": datetime.date.fromisoformat, "$Decimal": Decimal}


@dataclass
class StoredRow:
    """
    One row of the main table as it was read, without the user's corrections.

    Args:
        file: The id of the row's file.
        key: The key that tells the row apart from the other rows of its file.
        content: The digest of the file when it was read, or an empty string if that is unknown.
        cells: The row's cells. Those of extracted fields come from the stored result instead.
        is_found: Whether the row was in the table before it was in the store, so that its cells are all that is known.
        is_deleted: Whether the user has deleted the row from the table.
        since: The number of the export since which the table has had the row, or `None` if it has yet to get it.
        id: The row's id in the store, or 0 until it is saved.
    """

    file: int
    key: str
    content: str
    cells: Row
    is_found: bool = False
    is_deleted: bool = False
    since: int | None = None
    id: int = 0

    @property
    def result_name(self) -> str:
        """Return the name under which the store has the row's result. Files with the same content share theirs."""
        return f"row {self.id}" if self.is_found else self.content


class Version(NamedTuple):
    """
    What a table has shown of a row. A line's differences from the version that it names are the user's edits.

    Args:
        stamp: What the line has in the column `row (id)`: the row's id, the version's number and a checksum.
        row: The id of the row in the store.
        sheet: The name of the list field whose table has it, or an empty string for the main table.
        export: The number of the export that it was made for.
        cells: The cells of the line, or for a list those of all its lines.
    """

    stamp: str
    row: int
    sheet: str
    export: int
    cells: Row


class Correction(NamedTuple):
    """
    An entry of the log of corrections, which only grows. It applies to every file with the same content.

    Args:
        row: The id of the row in which the user made it.
        content: The digest of the row's file, or an empty string if that is unknown.
        key: The row's key.
        name: The corrected column or field.
        old: The value that it replaces.
        cells: The new value under `name`, and anything that goes with it, such as its currency.
        seen: The stamp of the version that the user edited, if that was in a table.
        entered: What the table had then, so that a copy that is saved twice counts once.
        undoes: The id of the entry that this one takes back, if any.
        lesson: The `LearnedRule` that the correction gives for further documents, as a dict. It is empty if there is
            no such rule, and `None` until that has been worked out.
        id: The entry's place in the log.
    """

    row: int
    content: str
    key: str
    name: str
    old: Any
    cells: Row
    seen: str = ""
    entered: str = ""
    undoes: int | None = None
    lesson: Any = None
    id: int | None = None


def in_force(log: Sequence[Correction]) -> list[Correction]:
    """Return the corrections in `log` that have not been undone."""
    undone = {each.undoes for each in log}
    return [each for each in log if each.undoes is None and each.id not in undone]


def is_logged(entry: Correction, log: Sequence[Correction]) -> bool:
    """Return whether `log` has the edit of a table that `entry` records, from an earlier save of the same copy."""
    earlier = [each.entered for each in log if each.entered and (each.name, each.seen) == (entry.name, entry.seen)]
    return earlier[-1:] == [entry.entered]


def typed_cells(log: Sequence[Correction]) -> Row:
    """Return the cells that a row's `log` gives it, with the most recently corrected last."""
    typed: Row = {}
    for correction in in_force(log):
        typed = {name: value for name, value in typed.items() if name not in correction.cells} | correction.cells
    return typed


class Store:
    """One transaction on a store. Get it from `open_store`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.execute = connection.execute

    def one(self, query: str, *values: object) -> Any:
        """Run `query` with the parameters `values`, and return the first cell of its first row, or `None`."""
        found = self.execute(query, values).fetchone()
        return found and found[0]

    def meta(self, key: str) -> str | None:
        """Return the metadata value for `key`, or `None` if it is not set."""
        return self.one("SELECT value FROM meta WHERE key = ?", key)

    def set_meta(self, key: str, value: str) -> None:
        """Save `value` as the metadata for `key`, replacing any earlier value."""
        self.execute("REPLACE INTO meta VALUES (?, ?)", [key, value])

    def rows(self, **equal: object) -> list[StoredRow]:
        """Return the rows that match the keyword arguments, as in `rows(file=1)`, in the order of their files."""
        where = " AND ".join(f"{name} = :{name}" for name in equal) or "1"
        found = self.execute(f"SELECT * FROM rows WHERE {where} ORDER BY file, id", equal)
        return [StoredRow(file, key, content, loads(cells), *rest) for file, key, content, cells, *rest in found]

    def save(self, row: StoredRow) -> None:
        """Insert or update `row`, and set its `id`."""
        values = asdict(row) | {"cells": dumps(row.cells), "id": row.id or None}
        row.id = self._insert("rows", values.values())

    def versions(self, sheet: str) -> dict[int, list[Version]]:
        """Return the versions of `sheet` by the id of their row, oldest first."""
        by_row = defaultdict(list)
        for *place, cells in self.execute("SELECT * FROM versions WHERE sheet = ? ORDER BY rowid", [sheet]):
            version = Version._make([*place, loads(cells)])
            by_row[version.row].append(version)
        return by_row

    def add_version(self, row: StoredRow, sheet: str, number: int, export: int, cells: Row) -> Version:
        """Save the `cells` that `export` shows in `sheet` as a version of `row`, numbered from `number` up."""
        # No spreadsheet takes this for a number or a date, and no other table's line has it by chance.
        identity, checksum = _digest(row.file, row.key, row.content)[:8], _digest(sheet, cells)[:4]
        stamps = (f"r{identity}-{each}-{checksum}" for each in itertools.count(number))
        stamp = next(each for each in stamps if not self.one("SELECT 1 FROM versions WHERE stamp = ?", each))
        self._insert("versions", [stamp, row.id, sheet, export, dumps(cells)])
        return Version(stamp, row.id, sheet, export, cells)

    def result(self, name: str) -> str | None:
        """Return the serialised result with this `name`, which is usually a file's digest, or `None`."""
        return self.one("SELECT result FROM documents WHERE content = ?", name)

    def save_result(self, name: str, result: str) -> None:
        """Save the serialised `result` under `name`."""
        self._insert("documents", [name, result])

    def log(self, row: StoredRow) -> list[Correction]:
        """Return the entries of the log that apply to `row`, oldest first."""
        query = "SELECT * FROM log WHERE row = ?1 OR (content = ?2 AND content != '' AND key = ?3) ORDER BY id"
        entries = map(Correction._make, self.execute(query, [row.id, row.content, row.key]))
        return [e._replace(old=loads(e.old), cells=loads(e.cells), lesson=loads(e.lesson)) for e in entries]

    def append(self, entry: Correction) -> None:
        """Add `entry` to the log."""
        values = entry._asdict() | {name: dumps(getattr(entry, name)) for name in ("old", "cells", "lesson")}
        self._insert("log", values.values())

    def save_lesson(self, correction: Correction, lesson: Any) -> None:
        """Attach `lesson`, a `LearnedRule` as a dict or an empty dict for none, to the saved `correction`."""
        self.execute("UPDATE log SET lesson = ? WHERE id = ?", [dumps(lesson), correction.id])

    def _insert(self, table: str, values: Collection[object]) -> int:
        marks = ", ".join("?" * len(values))
        return self.execute(f"REPLACE INTO {table} VALUES ({marks})", list(values)).lastrowid or 0


def store_path(table: Path) -> Path:
    """Return the path of the hidden store file beside the output `table`."""
    return table.with_name(f".{table.name}.store")


@contextlib.contextmanager
def open_store(table: Path) -> Iterator[Store]:
    """
    Open the store of the output `table` for one transaction, which is rolled back if the block raises.

    A missing store is created, readable only by its owner.

    Raises:
        ValueError: If the store has a format that this version does not know.
        OSError: If the store cannot be used or is damaged.
    """
    path = store_path(table)
    with errors_named(path):
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    try:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection, connection:
            connection.execute("BEGIN")
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > STORE_VERSION:
                raise ValueError(f"{path}: has format {version}, which needs a newer inksift")
            if version < STORE_VERSION:
                _create_tables(connection, _EARLIER_TABLES if version else ())
            yield Store(connection)
    except sqlite3.OperationalError as error:
        raise OSError(f"{path}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise OSError(f"{path}: {error}; without this file, {table.name} is resumed from its rows alone") from error


def _create_tables(connection: sqlite3.Connection, set_aside: Sequence[str]) -> None:
    for name in set_aside:
        connection.execute(f"ALTER TABLE {name} RENAME TO earlier_{name}")
    for kind, definitions in (("TABLE", _TABLES), ("INDEX", _INDEXES)):
        for definition in definitions.strip().splitlines():
            connection.execute(f"CREATE {kind} IF NOT EXISTS {definition}")
    connection.execute(f"PRAGMA user_version = {STORE_VERSION}")


def progress_path(table: Path, sheet: str | None = None) -> Path:
    """Return the path of the progress file, the format 1 predecessor of the store, for `table` or its `sheet`."""
    return table.with_name(f".{table.name}.{sheet}.progress" if sheet else f".{table.name}.progress")


@contextlib.contextmanager
def open_progress(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the format 1 progress file `path` and yield its SQLite connection. SQLite errors become `OSError`."""
    try:
        with contextlib.closing(sqlite3.connect(path)) as progress:
            # A run may have been killed before it made its tables.
            progress.execute("CREATE TABLE IF NOT EXISTS files (label, path)")
            progress.execute("CREATE TABLE IF NOT EXISTS rows (label, question, content, settings, written)")
            yield progress
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}; without this file, its table is resumed from its rows alone") from error


def file_locations(table: Path) -> dict[str, Path]:
    """Return the path of each file in the output `table` by its label, as recorded in the store or progress file."""
    found = []
    if (path := progress_path(table)).exists():
        with open_progress(path) as progress:
            found += progress.execute("SELECT label, path FROM files").fetchall()
    if store_path(table).exists():
        with open_store(table) as store:
            found += store.execute("SELECT label, place FROM files WHERE place IS NOT NULL").fetchall()
    return {label: table.parent.resolve() / os.fsdecode(place) for label, place in found}


def dumps(value: Any) -> str:
    """
    Serialise `value` as JSON in which dates and decimals keep their types. Other objects, like times, become text.
    """
    return json.dumps(value, default=lambda each: {tag: str(each)} if (tag := _tag(each)) in _TYPES else str(each))


def loads(text: Any) -> Any:
    """Parse JSON `text` that `dumps` wrote, restoring its dates and decimals."""
    return json.loads(text, object_hook=_typed)


def _digest(*values: object) -> str:
    return hashlib.sha256(dumps(values).encode()).hexdigest()


def _tag(value: object) -> str:
    return f"${type(value).__name__}"


def _typed(entry: dict[str, Any]) -> Any:
    return _TYPES[tag](entry[tag]) if len(entry) == 1 and (tag := next(iter(entry))) in _TYPES else entry
