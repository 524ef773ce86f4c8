"""A job's output table, which the user may edit and save at any time: its layout, and the base class."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..documents.files import errors_named
from .coercion import is_coerced

Row = dict[str, Any]
# The column in which each line has the stamp of the version that it was written from.
STAMP = "row (id)"


@dataclass(eq=False)
class TableLine:
    """
    One row as it is in a table file.

    Args:
        values: The row's cells by column.
        text: The row's text in the file, which is written back verbatim unless a cell changes. In a workbook, this is
            the row number instead.
    """

    values: Row
    text: str

    def cell(self, column: str) -> str:
        """Return the cell in `column` as plain text, which is empty if there is no such cell."""
        return plain(self.values.get(column))


class Change(NamedTuple):
    """
    A request to update one line of a table, or to add one.

    Args:
        cells: The values to write, by column.
        line: The line to update, or `None` to add a new one.
        path: The location of the row's file. A workbook links to it if it is a `Path`.
        flagged: The columns with doubtful values, which a workbook highlights.
    """

    cells: Row
    line: TableLine | None = None
    path: object = None
    flagged: Sequence[str] = ()


class TableChanged(Exception):
    """Raised when a table cannot be written because someone else has saved it since it was read."""


@dataclass(frozen=True)
class TableLayout:
    """
    The columns of one kind of output table, and the role that each plays.

    Args:
        command: The inksift command that writes such a table, for error messages.
        columns: The columns that inksift writes, in order. An existing table keeps the columns it has, including any
            that the user added, and gets those that it cannot do without.
        required: The columns by which a file is recognised as such a table.
        key: The column that tells apart the rows of one file, if a file can have several.
        answers: The columns that hold answers. A row with an error counts as failed only if all of them are empty.
        results: The columns in which an edit counts as a user's correction.
        sheet: The name of the workbook sheet, or `None` for the main table.
        first_key: The key assumed for a row that has none.
        is_nested: Whether the `answers` are entries of a single column, `fields`, each with its own `value`.
    """

    command: str
    columns: tuple[str, ...]
    required: tuple[str, ...]
    key: str | None = None
    answers: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    sheet: str | None = None
    first_key: str = ""
    is_nested: bool = False

    def key_of(self, values: Row) -> str:
        """Return the key of the row `values`. It is empty if the row has no key, or if its key is `first_key`."""
        key = plain(values.get(self.key)) if self.key else ""
        # pandas saves a column of counts with gaps as 1.0, 2.0 and so on.
        key = re.sub(r"^(\d+)[.,]0+$", r"\1", key) if self.key != "question" else key
        return "" if key == self.first_key else key

    def is_error(self, values: Row) -> bool:
        """Return whether the row `values` records a failure, that is, has an error and no answer."""
        return bool(plain(values.get("error"))) and not any(
            plain(self.flat(values).get(name)) for name in self.answers
        )

    def flat(self, values: Row) -> Row:
        """Return the row `values` with each nested answer copied to the top level, under its own name."""
        if not (self.is_nested and isinstance(fields := values.get("fields"), dict)):
            return values
        return values | {name: each.get("value") if isinstance(each, dict) else each for name, each in fields.items()}

    def edited(self, values: Row, typed: Row) -> Row:
        """Return a copy of the row `values` with the cells in `typed` replaced. `typed` is in the form of `flat`."""
        if not self.is_nested:
            return values | typed
        fields = dict(values.get("fields") or {})
        for name in typed.keys() & self.answers:
            fields[name] = (fields[name] if isinstance(fields.get(name), dict) else {}) | {"value": typed[name]}
        return values | {name: value for name, value in typed.items() if name not in self.answers} | {"fields": fields}

    def is_header(self, names: list[str]) -> bool:
        """Return whether the lower-case `names` include every required column."""
        return {name.lower() for name in self.required} <= set(names)

    def own_names(self, header: list[str]) -> list[str]:
        """
        Return the column names for a lower-case `header`, with inksift's own columns in their original case.

        A column that repeats an earlier name, even an empty one, is named by its position, as in `#3`.
        """
        ours = {name.lower(): name for name in self.columns}
        return [ours.get(name, name) if header.index(name) == at else f"#{at}" for at, name in enumerate(header)]

    @property
    def refusal(self) -> str:
        """Return the error message for a file that is not this kind of table."""
        return f"not written by inksift {self.command}"

    @property
    def no_header(self) -> str:
        """Return the error message for a file in which no header with the required columns was found."""
        return f"line 1: {self.refusal}, or it has lost one of the columns {', '.join(self.required)}"


BATCH = TableLayout(
    "batch",
    ("file", "question", "answer", "score", "page", "error", "settings", "truncated", STAMP),
    required=("file", "question", "answer", "error"),
    key="question",
    answers=("answer",),
    results=("answer", "page", "error"),
)


def plain(value: object) -> str:
    """
    Return `value` as text that every table format preserves: one stripped line of valid Unicode.

    `None` becomes the empty string.
    """
    text = "" if value is None else str(value)
    return " ".join(text.splitlines()).strip().encode(errors="backslashreplace").decode()


def loosely(text: str) -> str:
    """
    Return the part of `text` that survives any legacy encoding, for comparing texts that may have been re-encoded.

    That is its printable ASCII, without the `?` that such an encoding puts in place of other characters.
    """
    return re.sub(r"[^ -~]+|\?+", "", text)


class ResultTable(ABC):
    """
    Base class of an output table that both inksift and the user edit.

    A write changes only the cells it is given, and replaces the file atomically. The caller must hold a lock. The
    table is empty until `refresh` fills its `columns` and `lines` from the file.

    Args:
        path: The table's file, which need not exist yet.
        layout: The columns that inksift writes, and their roles.
    """

    def __init__(self, path: Path, layout: TableLayout) -> None:
        self.path, self.layout, self.is_saved = path, layout, False
        self._seen: object = ()
        self._index: dict[tuple[str, str | None], list[TableLine]] | None = None
        self._read(b"")

    def refresh(self) -> bool:
        """Read the file if it has changed since this object last read or wrote it, and return whether it was read."""
        if (state := self._state()) == self._seen:
            return False
        with errors_named(self.path):
            content = self.path.read_bytes() if state else b""
        try:
            self._read(content)
        except ValueError as error:
            raise ValueError(f"{self.path}, {error}") from error
        self._seen = state
        return True

    @property
    def lacking(self) -> list[str]:
        """The columns that the next write adds. A table of an earlier format, which has no stamps, gets them all."""
        needed = (*self.layout.answers, self.layout.key) if STAMP in self.columns else self.layout.columns
        return [name for name in self.layout.columns if name in needed and name not in self.columns]

    def write(self, changes: Sequence[Change]) -> None:
        """
        Apply `changes`, and save the file.

        Raises:
            TableChanged: If someone has saved the file since it was read. Nothing is written, so their edits are kept.
        """
        if self.is_saved and not (changes or self.lacking):
            return
        seen, self._seen = self._seen, ()
        with errors_named(self.path):
            content = self._changed(changes)
            if self._state() != seen:
                raise TableChanged
            if content is not None:
                replace_file(self.path, content)
        self._seen, self.is_saved, self._index = self._state(), True, None

    def lines_of(self, label: str, key: str | None) -> list[TableLine]:
        """
        Return the lines whose `file` cell is `label`, and whose key is `key` unless that is `None`.

        If none matches exactly, return those that match once the changes of a legacy encoding are allowed for.
        """
        if self._index is None:
            self._index = defaultdict(list)
            for line in self.lines:
                for own in (None, loosely(self.layout.key_of(line.values))):
                    self._index[loosely(line.cell("file")), own].append(line)
        similar = self._index.get((loosely(label), key and loosely(key)), [])
        keys = [(line, line.cell("file"), key and self.layout.key_of(line.values)) for line in similar]
        exact = [line for line, *own in keys if own == [label, key]]
        return exact or [line for line, *own in keys if self.shows(label, own[0]) and self.shows(key, own[1])]

    def shows(self, value: Any, cell: Any) -> bool:
        """Return whether `cell` is what `value` becomes when it is saved in this kind of table and read back."""
        # Only a program that guesses types, such as pandas, turns a text into a number or a date in these tables.
        is_retyped = isinstance(value, str) and not isinstance(cell, str) and is_coerced(value, plain(cell))
        return value == cell or plain(value) == plain(cell) or is_retyped

    def _read(self, content: bytes) -> None:
        self.columns: list[str] = list(self.layout.columns)
        self.lines: list[TableLine] = self._load(content)
        self._index = None

    def _add(self, line: TableLine) -> TableLine:
        self.lines.append(line)
        return line

    def _own(self, row: Row) -> Row:
        return {name: row[name] for name in self.layout.columns if name in self.columns and name in row}

    def _state(self) -> object:
        found = self.path.stat() if self.path.exists() else None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns)

    @abstractmethod
    def _changed(self, changes: Sequence[Change]) -> bytes | None:
        """Apply `changes`, and return the file's new content, or `None` if it needs no saving."""

    @abstractmethod
    def _load(self, content: bytes) -> list[TableLine]: ...


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, so that a full disk or a crash leaves the old file intact."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.partial")
    try:
        draft.unlink(missing_ok=True)
        # Keep the draft private to its owner until it is given the old file's permissions.
        draft.touch(0o600 if target.exists() else 0o666)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
