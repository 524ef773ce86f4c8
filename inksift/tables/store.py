"""The store: an SQLite file beside a job's table that holds the results and corrections. The table is its export."""

import contextlib
import datetime
import json
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from ..documents.files import errors_named
from .result_table import Row

STORE_VERSION = 2
# In `files`, `label` is the file's name in the table, `name` is the label's last component, and `place` is a URL or a
# path relative to the store's folder. `content` is always the digest of a file's content.
_TABLES = """
    meta (key TEXT PRIMARY KEY, value TEXT)
    files (id INTEGER PRIMARY KEY, label TEXT UNIQUE, name TEXT, place BLOB UNIQUE)
    rows (id INTEGER PRIMARY KEY AUTOINCREMENT, file, sheet, key, content, is_pending, data, UNIQUE (file, sheet, key))
    documents (content TEXT PRIMARY KEY, result TEXT)
    corrections (content, key, name, value, lesson, PRIMARY KEY (content, key, name))
"""
_INDEXES = ("by_name ON files (name)", "by_content ON rows (content)", "pending ON rows (is_pending)")
_TYPES: dict[str, Any] = {"$date": datetime.date.fromisoformat, "$Decimal": Decimal}


@dataclass
class StoredRow:
    """
    One table row as the store keeps it, with the history needed to detect the user's edits.

    Args:
        file: The id of the row's file.
        sheet: The name of the list field whose table has the row, or an empty string for the main table.
        key: The key that tells the row apart from the other rows of its file.
        content: The digest of the file when it was read, or an empty string if that is unknown.
        cells: The cells that the table should show.
        exports: The versions of the row that the table has shown, oldest first. Empty until the row is first written.
        is_annotated: Whether the user has typed something on this row in a column of their own.
        is_found: Whether the row was in the table before it was in the store, so that there is no telling which of its
            cells the user typed.
        is_pending: Whether `cells` have yet to be written to the table.
        id: The row's id in the store, or `None` until it is saved.
    """

    file: int
    sheet: str
    key: str
    content: str
    cells: Row
    exports: list[Row] = field(default_factory=list)
    is_annotated: bool = False
    is_found: bool = False
    is_pending: bool = True
    id: int | None = None


class Correction(NamedTuple):
    """
    A value that the user entered. It applies to every file with the same content.

    Args:
        content: The digest of the file.
        key: The key of the corrected row.
        name: The corrected column or field.
        value: The user's value.
        lesson: The `LearnedRule` that the correction gives for further documents, as a dict. It is empty if there is
            no such rule, and `None` until that has been worked out.
    """

    content: str
    key: str
    name: str
    value: Any
    lesson: Any = None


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
        """Return the rows that match the keyword arguments, as in `rows(file=1)`, in the order they were added."""
        where = " AND ".join(f"{name} = :{name}" for name in equal) or "1"
        query = f"SELECT id, file, sheet, key, content, is_pending, data FROM rows WHERE {where} ORDER BY id"
        return [
            StoredRow(file, sheet, key, content, **loads(data), is_pending=bool(is_pending), id=id_)
            for id_, file, sheet, key, content, is_pending, data in self.execute(query, equal)
        ]

    def save(self, row: StoredRow) -> None:
        """Insert or update `row` and set its `id`. It replaces any other row with the same file, sheet and key."""
        data = dumps({name: getattr(row, name) for name in ("cells", "exports", "is_annotated", "is_found")})
        values = row.id, row.file, row.sheet, row.key, row.content, row.is_pending, data
        row.id = self.execute("REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)", values).lastrowid

    def delete(self, row: StoredRow) -> None:
        """Delete `row` from the store. Its corrections are kept."""
        self.execute("DELETE FROM rows WHERE id = ?", [row.id])

    def delete_unused(self) -> None:
        """Delete the files and results that no row uses. Corrections are kept in case the document is read again."""
        self.execute("DELETE FROM files WHERE id NOT IN (SELECT file FROM rows)")
        self.execute("DELETE FROM documents WHERE content NOT IN (SELECT content FROM rows)")

    def result(self, content: str) -> str | None:
        """Return the serialised result for the file whose digest is `content`, or `None` if there is none."""
        return self.one("SELECT result FROM documents WHERE content = ?", content)

    def save_result(self, content: str, result: str) -> None:
        """Save the serialised `result` for the file whose digest is `content`."""
        self.execute("REPLACE INTO documents VALUES (?, ?)", [content, result])

    def corrections(self, content: str | None = None) -> list[Correction]:
        """Return the corrections of the file whose digest is `content`, or by default of all files, oldest first."""
        query = f"SELECT * FROM corrections {'' if content is None else 'WHERE content = :content'} ORDER BY rowid"
        found = self.execute(query, {"content": content})
        return [Correction(own, key, name, loads(value), loads(lesson)) for own, key, name, value, lesson in found]

    def save_correction(self, correction: Correction) -> None:
        """Save `correction`, replacing any earlier one with the same content, key and name."""
        *place, value, lesson = correction
        self.execute("REPLACE INTO corrections VALUES (?, ?, ?, ?, ?)", [*place, dumps(value), dumps(lesson)])

    def save_lesson(self, correction: Correction, lesson: Any) -> None:
        """Attach `lesson`, a `LearnedRule` as a dict or an empty dict for none, to the saved `correction`."""
        query = "UPDATE corrections SET lesson = ? WHERE (content, key, name) = (?, ?, ?)"
        self.execute(query, [dumps(lesson), *correction[:3]])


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
            if not (version := connection.execute("PRAGMA user_version").fetchone()[0]):
                tables = (f"TABLE {each}" for each in _TABLES.strip().splitlines())
                for statement in (*tables, *(f"INDEX {each}" for each in _INDEXES)):
                    connection.execute(f"CREATE {statement}")
                connection.execute(f"PRAGMA user_version = {STORE_VERSION}")
            elif version != STORE_VERSION:
                raise ValueError(f"{path}: has format {version}, which needs a newer inksift")
            yield Store(connection)
    except sqlite3.OperationalError as error:
        raise OSError(f"{path}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise OSError(f"{path}: {error}; without this file, {table.name} is resumed from its rows alone") from error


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


def loads(text: str) -> Any:
    """Parse JSON `text` that `dumps` wrote, restoring its dates and decimals."""
    return json.loads(text, object_hook=_typed)


def _tag(value: object) -> str:
    return f"${type(value).__name__}"


def _typed(entry: dict[str, Any]) -> Any:
    return _TYPES[tag](entry[tag]) if len(entry) == 1 and (tag := next(iter(entry))) in _TYPES else entry
