"""The SQLite file beside a job's table, which holds what was read and what was corrected. The table is its export."""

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
# A label is what the table calls a file, and a name is its last part. A place is a URL, or a path from the store.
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
    Args:
        file: The id of its file.
        sheet: The name of its list of rows. That of the main table is empty.
        key: What tells it from its file's other rows.
        content: The digest of the file when it was read. It is empty if that is not known.
        cells: What the table should show.
        exports: What the table has shown, with the latest last. There is none until the row is first written.
        is_annotated: Whether a person has typed in a column of their own beside it.
        is_found: Whether the table had it before the store did, so that nobody can tell what in it was typed.
        is_pending: Whether `cells` have yet to be written.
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
    A person's `value` for the column or field `name`, in the row with this `key` of any file with this `content`. The
    `lesson` is what further documents can learn from it, once that has been worked out.
    """

    content: str
    key: str
    name: str
    value: Any
    lesson: Any = None


class Store:
    """One transaction, from `open_store`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.execute = connection.execute

    def one(self, query: str, *values: object) -> Any:
        """The first cell that `query` finds, or `None`."""
        found = self.execute(query, values).fetchone()
        return found and found[0]

    def meta(self, key: str) -> str | None:
        return self.one("SELECT value FROM meta WHERE key = ?", key)

    def set_meta(self, key: str, value: str) -> None:
        self.execute("REPLACE INTO meta VALUES (?, ?)", [key, value])

    def rows(self, **equal: object) -> list[StoredRow]:
        """Those whose columns have the given values, in the order in which they were added."""
        where = " AND ".join(f"{name} = :{name}" for name in equal) or "1"
        query = f"SELECT id, file, sheet, key, content, is_pending, data FROM rows WHERE {where} ORDER BY id"
        return [
            StoredRow(file, sheet, key, content, **loads(data), is_pending=bool(is_pending), id=id_)
            for id_, file, sheet, key, content, is_pending, data in self.execute(query, equal)
        ]

    def save(self, row: StoredRow) -> None:
        """A new row takes the place of any with its file, sheet and key."""
        data = dumps({name: getattr(row, name) for name in ("cells", "exports", "is_annotated", "is_found")})
        values = row.id, row.file, row.sheet, row.key, row.content, row.is_pending, data
        row.id = self.execute("REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)", values).lastrowid

    def delete(self, row: StoredRow) -> None:
        self.execute("DELETE FROM rows WHERE id = ?", [row.id])

    def delete_unused(self) -> None:
        """Files and documents that have no row. Corrections stay, for when their document is read again."""
        self.execute("DELETE FROM files WHERE id NOT IN (SELECT file FROM rows)")
        self.execute("DELETE FROM documents WHERE content NOT IN (SELECT content FROM rows)")

    def result(self, content: str) -> str | None:
        """What was read from a file with this `content`."""
        return self.one("SELECT result FROM documents WHERE content = ?", content)

    def save_result(self, content: str, result: str) -> None:
        self.execute("REPLACE INTO documents VALUES (?, ?)", [content, result])

    def corrections(self, content: str | None = None) -> list[Correction]:
        """All, or those of one `content`, with the latest last."""
        query = f"SELECT * FROM corrections {'' if content is None else 'WHERE content = :content'} ORDER BY rowid"
        found = self.execute(query, {"content": content})
        return [Correction(own, key, name, loads(value), loads(lesson)) for own, key, name, value, lesson in found]

    def save_correction(self, correction: Correction) -> None:
        *place, value, lesson = correction
        self.execute("REPLACE INTO corrections VALUES (?, ?, ?, ?, ?)", [*place, dumps(value), dumps(lesson)])

    def save_lesson(self, correction: Correction, lesson: Any) -> None:
        query = "UPDATE corrections SET lesson = ? WHERE (content, key, name) = (?, ?, ?)"
        self.execute(query, [dumps(lesson), *correction[:3]])


def store_path(table: Path) -> Path:
    return table.with_name(f".{table.name}.store")


@contextlib.contextmanager
def open_store(table: Path) -> Iterator[Store]:
    """That of the output `table`. What the block does is saved whole or not at all. Only its owner can read it."""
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
    return table.with_name(f".{table.name}.{sheet}.progress" if sheet else f".{table.name}.progress")


@contextlib.contextmanager
def open_progress(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(path)) as progress:
            # A run may have been killed before it made its tables.
            progress.execute("CREATE TABLE IF NOT EXISTS files (label, path)")
            progress.execute("CREATE TABLE IF NOT EXISTS rows (label, question, content, settings, written)")
            yield progress
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}; without this file, its table is resumed from its rows alone") from error


def file_locations(table: Path) -> dict[str, Path]:
    """Where the files in the output `table` are, by their labels, as far as its store or its progress file knows."""
    found = []
    if (path := progress_path(table)).exists():
        with open_progress(path) as progress:
            found += progress.execute("SELECT label, path FROM files").fetchall()
    if store_path(table).exists():
        with open_store(table) as store:
            found += store.execute("SELECT label, place FROM files WHERE place IS NOT NULL").fetchall()
    return {label: table.parent.resolve() / os.fsdecode(place) for label, place in found}


def dumps(value: Any) -> str:
    """JSON in which dates and amounts keep their types. Any other object, such as a time, becomes text."""
    return json.dumps(value, default=lambda each: {tag: str(each)} if (tag := _tag(each)) in _TYPES else str(each))


def loads(text: str) -> Any:
    """The reverse of `dumps`."""
    return json.loads(text, object_hook=_typed)


def _tag(value: object) -> str:
    return f"${type(value).__name__}"


def _typed(entry: dict[str, Any]) -> Any:
    return _TYPES[tag](entry[tag]) if len(entry) == 1 and (tag := next(iter(entry))) in _TYPES else entry
