"""What a job has done, in a store beside its table: which file a row is of, and what was written in it."""

import contextlib
import glob
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from .remote import File, RemoteFile, as_file
from .result_table import Line, ResultTable, Row, loosely, plain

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


class Note(NamedTuple):
    """The `text` that the store keeps of a `file`, and the digest of the `content` that it was made from."""

    label: str
    file: File
    text: str
    content: str


class Progress:
    """A `table`, whose rows are all made under `settings`. Several processes may share it."""

    def __init__(self, table: ResultTable, settings: str) -> None:
        self._table, self._layout, self._settings, path = table, table.layout, settings, table.path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._folder, self._lock = path.parent.resolve(), FileLock(path.with_name(f".{path.name}.lock"))
        with self._locked():
            self._table.write([])

    def unanswered(self, file: File, content: str, questions: list[str]) -> list[str]:
        """Those without a row, with an error, or answered from other `content`, which is empty if it is unreadable."""
        with self._locked():
            label = self._label(file, content)
            return [text for text in questions if not self._is_done(file, label, plain(text), content)]

    def record(self, file: File, content: str, rows: list[Row], note: str | None = None) -> None:
        """
        Each row takes the place of its outdated one. If a person has typed in that, it is added below instead. The
        `note` is what the store keeps of the file beyond its rows.
        """
        with self._locked():
            label, changes = self._label(file, content), []
            for row in rows:
                if self._is_done(file, key := plain(label), question := self._layout.key_of(row), content):
                    continue
                row = row | {"file": label, "settings": self._settings, "path": file}
                line, entry = self._line(key, question), self._entry(key, question)
                changes.append((row, line if line and self._is_untouched(line, entry) else None))
                self._save(file, key, question, Entry(content, plain(self._settings), self._written(row)))
            if changes:
                self._store.execute("REPLACE INTO notes VALUES (?, ?)", [plain(label), note])
            self._table.write(changes)

    def keys(self, file: File) -> list[str]:
        """Those of the rows that `file` was given."""
        with self._locked():
            query = "SELECT question FROM rows JOIN files USING (label) WHERE path = ?"
            return [key for (key,) in self._store.execute(query, [self._place(file)])]

    def notes(self) -> list[Note]:
        """Those of the files that still have a row, in the table's order."""
        with self._locked():
            query = """
                SELECT label, path, note, content FROM notes JOIN files USING (label) JOIN rows USING (label)
                WHERE note IS NOT NULL AND question = ''
            """
            found = {
                label: Note(label, _located(self._folder, path), note, content)
                for label, path, note, content in self._store.execute(query)
            }
            return [
                found[label]
                for label in dict.fromkeys(line.cell("file") for line in self._table.lines)
                if label in found
            ]

    def revise(self, rows: list[tuple[Note, Row]]) -> None:
        """Rewrites those of the files' rows that differ, unless a person has typed in them."""
        with self._locked():
            changes: list[tuple[Row, Line | None]] = []
            for note, row in rows:
                line, entry = self._line(note.label, key := self._layout.key_of(row)), self._entry(note.label, key)
                if line and entry and entry.written != self._written(row) and self._is_untouched(line, entry):
                    changes.append(
                        (row | {"file": line.values["file"], "settings": self._settings, "path": note.file}, line)
                    )
                    self._save(note.file, note.label, key, entry._replace(written=self._written(row)))
            self._table.write(changes)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            if is_new := self._table.refresh():
                self._check_settings()
            with _open_store(self._table.path, self._layout.sheet) as self._store:
                if is_new and not self._table.lines:
                    self._store.executescript("DELETE FROM files; DELETE FROM rows; DELETE FROM notes;")
                yield

    def _check_settings(self) -> None:
        for found in {line.cell("settings") for line in self._table.lines}:
            if found.startswith("model=") and loosely(found) != loosely(plain(self._settings)):
                raise FileExistsError(f"{self._table.path}: was made with {found}; give another output file")

    def _is_done(self, file: File, label: str, question: str, content: str) -> bool:
        line, entry = self._line(label := plain(label), question), self._entry(label, question)
        if line is None or self._layout.is_error(line):
            return False
        if entry is None:
            # The row is from before there was a store, or a person's own.
            self._save(file, label, question, Entry(content, plain(self._settings), None))
            return True
        return not content or entry[:2] == (content, plain(self._settings))

    def _line(self, label: str, question: str) -> Line | None:
        """The last row for this question of this file."""
        similar = [
            (line, (line.cell("file"), self._layout.key_of(line.values)))
            for line in self._table.similar(label, question)
        ]
        lines = [line for line, key in similar if key == (label, question)]
        if not lines and self._entry(label, question):
            # A legacy encoding has changed its letters.
            lines = [line for line, key in similar if not self._entry(*key)]
        return lines[-1] if lines else None

    def _label(self, file: File, content: str) -> str:
        """What the table calls `file`: the name that it has there, or as given, or in full if that is another's."""
        if isinstance(file, RemoteFile):
            return file.url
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

    def _place(self, file: File) -> bytes:
        if isinstance(file, RemoteFile):
            return os.fsencode(file.url)
        real = Path(os.path.realpath(file))
        return os.fsencode(os.path.relpath(real, self._folder) if real.drive == self._folder.drive else real)

    def _entry(self, label: str, question: str) -> Entry | None:
        query = "SELECT content, settings, written FROM rows WHERE label = ? AND question = ?"
        return (found := self._store.execute(query, [label, question]).fetchone()) and Entry(*found)

    def _save(self, file: File, label: str, question: str, entry: Entry) -> None:
        self._store.execute("REPLACE INTO files VALUES (?, ?)", [label, self._place(file)])
        self._store.execute("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", [label, question, *entry])

    def _written(self, row: Row) -> str:
        return self._table.fingerprint({name: row.get(name) for name in self._table.columns})

    def _is_untouched(self, line: Line, entry: Entry | None) -> bool:
        """Whether filling `line` in anew loses nothing that a person typed, nor puts a note beside another answer."""
        is_error, found = self._layout.is_error(line), self._table.fingerprint(line.values)
        if entry is None or entry.written is None:
            return is_error
        if is_error:
            return loosely(found) == loosely(entry.written)
        return found == entry.written and not any(
            line.cell(name) for name in line.values if name not in self._layout.columns
        )


def _located(folder: Path, place: bytes) -> File:
    file = as_file(os.fsdecode(place))
    return file if isinstance(file, RemoteFile) else folder / file


def labelled_files(table: Path) -> dict[str, Path]:
    """Where the files in the output `table` are, by their labels, as far as its store knows."""
    if not _store_path(table).exists():
        return {}
    with _open_store(table) as store:
        found = store.execute("SELECT label, path FROM files").fetchall()
    return {label: table.parent.resolve() / os.fsdecode(path) for label, path in found}


def _store_path(table: Path, sheet: str | None = None) -> Path:
    return table.with_name(f".{table.name}.{sheet}.progress" if sheet else f".{table.name}.progress")


@contextlib.contextmanager
def _open_store(table: Path, sheet: str | None = None) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    path = _store_path(table, sheet)
    try:
        with contextlib.closing(sqlite3.connect(path)) as store, store:
            if not (version := store.execute("PRAGMA user_version").fetchone()[0]):
                store.executescript(_SCHEMA)
            elif version != STORE_VERSION:
                raise ValueError(f"{path}: has format {version}, which needs a newer inksift")
            # A store without this table is whole, and a release that does not know it leaves it alone.
            store.execute("CREATE TABLE IF NOT EXISTS notes (label TEXT PRIMARY KEY, note)")
            yield store
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}; without this file, {table.name} is resumed from its rows alone") from error
