"""What `inksift batch` has done, in a store beside its table: which file a row is of, and what was written in it."""

import contextlib
import glob
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from .result_table import COLUMNS, Line, Row, loosely, open_table, plain

STORE_VERSION = 1
# A label is what the table's column `file` calls a file. A path starts from the table's folder.
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS files (label TEXT PRIMARY KEY, path BLOB UNIQUE);
    CREATE TABLE IF NOT EXISTS rows (label, question, content, settings, written, PRIMARY KEY (label, question));
    PRAGMA user_version = {STORE_VERSION};
"""


class Entry(NamedTuple):
    """The digest of the file's `content`, the `settings`, and the cells as `written`, unless the row was found."""

    content: str
    settings: str
    written: str | None


class Progress:
    """The table at `path`, whose rows are all made under `settings`. Several processes may share it."""

    def __init__(self, path: Path, settings: str) -> None:
        self._table, self._settings = open_table(path), settings
        path.parent.mkdir(parents=True, exist_ok=True)
        self._folder, self._lock = path.parent.resolve(), FileLock(path.with_name(f".{path.name}.lock"))
        with self._locked():
            self._table.write([])

    def unanswered(self, file: Path, content: str, questions: list[str]) -> list[str]:
        """Those without a row, with an error, or answered from other `content`, which is empty if it is unreadable."""
        with self._locked():
            label = self._label(file, content)
            return [text for text in questions if not self._is_done(file, label, plain(text), content)]

    def record(self, file: Path, content: str, rows: list[Row]) -> None:
        """Each row takes the place of its outdated one. If a person has typed in that, it is added below instead."""
        with self._locked():
            label, changes = self._label(file, content), []
            for row in rows:
                if self._is_done(file, key := plain(label), question := plain(row["question"]), content):
                    continue
                row = row | {"file": label, "settings": self._settings}
                line, entry = self._line(key, question), self._entry(key, question)
                changes.append((row, line if line and _is_untouched(line, entry) else None))
                self._save(file, key, question, Entry(content, plain(self._settings), self._written(row)))
            self._table.write(changes)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            if is_new := self._table.refresh():
                self._check_settings()
            with _open_store(self._table.path) as self._store:
                if is_new and not self._table.lines:
                    self._store.executescript("DELETE FROM files; DELETE FROM rows;")
                yield

    def _check_settings(self) -> None:
        for found in {line.cell("settings") for line in self._table.lines}:
            if found.startswith("model=") and loosely(found) != loosely(plain(self._settings)):
                raise FileExistsError(f"{self._table.path}: was made with {found}; give another output file")

    def _is_done(self, file: Path, label: str, question: str, content: str) -> bool:
        line, entry = self._line(label := plain(label), question), self._entry(label, question)
        if line is None or (line.cell("error") and not line.cell("answer")):
            return False
        if entry is None:
            # The row is from before there was a store, or a person's own.
            self._save(file, label, question, Entry(content, plain(self._settings), None))
            return True
        return not content or entry[:2] == (content, plain(self._settings))

    def _line(self, label: str, question: str) -> Line | None:
        """The last row for this question of this file."""
        similar = [(line, (line.cell("file"), line.cell("question"))) for line in self._table.similar(label, question)]
        lines = [line for line, key in similar if key == (label, question)]
        if not lines and self._entry(label, question):
            # A legacy encoding has changed its letters.
            lines = [line for line, key in similar if not self._entry(*key)]
        return lines[-1] if lines else None

    def _label(self, file: Path, content: str) -> str:
        """What the table calls `file`: the name that it has there, or as given, or in full if that is another's."""
        if known := self._store.execute("SELECT label FROM files WHERE path = ?", [self._place(file)]).fetchone():
            return str(file) if known[0] == plain(file) else known[0]
        if (other := self._path_of(plain(file))) is not None:
            same = self._store.execute("SELECT 1 FROM rows WHERE label = ? AND content = ?", [plain(file), content])
            return str(file) if same.fetchone() and not other.exists() else os.path.realpath(file)
        names = self._table.labels.get(plain(file.name), ())
        unclaimed = sorted(label for label in names if self._path_of(label) is None)
        return next((label for label in unclaimed if self._stands_for(label, file)), str(file))

    def _stands_for(self, label: str, file: Path) -> bool:
        """Whether a row that the store does not know is of `file`. Its run may have started in any folder."""
        if os.path.realpath(file) in (os.path.realpath(label), os.path.realpath(self._folder / label)):
            return True
        parts, whole = Path(label).parts, Path(os.path.abspath(file))
        if whole.parts[-len(parts) :] != parts or os.path.lexists(label) or (self._folder / label).exists():
            return False
        # Of two folders side by side with such a file, it could have been either.
        return len(list(whole.parents[len(parts) - 1].parent.glob(f"*/{glob.escape(label)}"))) == 1

    def _path_of(self, label: str) -> Path | None:
        found = self._store.execute("SELECT path FROM files WHERE label = ?", [label]).fetchone()
        return found and self._folder / os.fsdecode(found[0])

    def _place(self, file: Path) -> bytes:
        real = Path(os.path.realpath(file))
        return os.fsencode(os.path.relpath(real, self._folder) if real.drive == self._folder.drive else real)

    def _entry(self, label: str, question: str) -> Entry | None:
        query = "SELECT content, settings, written FROM rows WHERE label = ? AND question = ?"
        return (found := self._store.execute(query, [label, question]).fetchone()) and Entry(*found)

    def _save(self, file: Path, label: str, question: str, entry: Entry) -> None:
        self._store.execute("REPLACE INTO files VALUES (?, ?)", [label, self._place(file)])
        self._store.execute("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", [label, question, *entry])

    def _written(self, row: Row) -> str:
        return _fingerprint({name: row.get(name) for name in self._table.columns})


def labelled_files(table: Path) -> dict[str, Path]:
    """Where the files in the output `table` are, by their labels, as far as its store knows."""
    if not _store_path(table).exists():
        return {}
    with _open_store(table) as store:
        found = store.execute("SELECT label, path FROM files").fetchall()
    return {label: table.parent.resolve() / os.fsdecode(path) for label, path in found}


def _store_path(table: Path) -> Path:
    return table.with_name(f".{table.name}.progress")


@contextlib.contextmanager
def _open_store(table: Path) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    path = _store_path(table)
    try:
        with contextlib.closing(sqlite3.connect(path)) as store, store:
            if not (version := store.execute("PRAGMA user_version").fetchone()[0]):
                store.executescript(_SCHEMA)
            elif version != STORE_VERSION:
                raise ValueError(f"{path}: has format {version}, which needs a newer inksift")
            yield store
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}; without this file, {table.name} is resumed from its rows alone") from error


def _fingerprint(values: Row) -> str:
    return json.dumps([plain(values.get(name)) for name in ("answer", "page", "error")], ensure_ascii=False)


def _is_untouched(line: Line, entry: Entry | None) -> bool:
    """Whether filling `line` in anew loses nothing that a person typed, nor puts a note beside another answer."""
    is_error = line.cell("error") and not line.cell("answer")
    if entry is None or entry.written is None:
        return bool(is_error)
    has_notes = any(line.cell(name) for name in line.values if name not in COLUMNS)
    if is_error:
        return loosely(_fingerprint(line.values)) == loosely(entry.written)
    return _fingerprint(line.values) == entry.written and not has_notes
