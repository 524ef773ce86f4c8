"""A job's output, which is the user's, who may edit it and save it again. Here it is CSV or JSON Lines."""

import contextlib
import csv
import io
import json
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..documents.tables import as_text_cell, from_text_cell, parse_table

_OPEN_CELL = r'"(?:[^"]|"")*'
_CELL = rf'(?:{_OPEN_CELL}"|[-+.\de]+)'

Row = dict[str, Any]


@dataclass(eq=False)
class Line:
    """A row's `values` by column, and its `text` in the file, which is written back as it is."""

    values: Row
    text: str

    def cell(self, column: str) -> str:
        return plain(self.values.get(column))


@dataclass(frozen=True)
class Layout:
    """
    Args:
        command: The one that writes such a table.
        columns: Ours, in order. An output keeps those that it has, and any of the user's.
        required: Those by which a file is known as such a table.
        key: The column that tells the rows of one file apart, if it has several.
        answers: The columns of which a row that has not failed fills at least one.
        results: Those in which a change is a person's correction.
        sheet: The name of a workbook's sheet, unless it is the first.
        first_key: The key that a row without one is taken to have.
    """

    command: str
    columns: tuple[str, ...]
    required: tuple[str, ...]
    key: str | None = None
    answers: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    sheet: str | None = None
    first_key: str = ""

    def key_of(self, values: Row) -> str:
        key = plain(values.get(self.key)) if self.key else ""
        return "" if key == self.first_key else key

    def is_error(self, line: Line) -> bool:
        return bool(line.cell("error")) and all(line.cell(name) in ("", "{}") for name in self.answers)

    def is_header(self, names: list[str]) -> bool:
        return {name.lower() for name in self.required} <= set(names)

    def own_names(self, header: list[str]) -> list[str]:
        """Of a `header` in lower case. Columns without a name of their own are known by their place."""
        ours = {name.lower(): name for name in self.columns}
        return [ours.get(name, name) if header.index(name) == at else f"#{at}" for at, name in enumerate(header)]

    @property
    def refusal(self) -> str:
        return f"not written by inksift {self.command}"

    @property
    def no_header(self) -> str:
        return f"line 1: {self.refusal}, or it has lost one of the columns {', '.join(self.required)}"


# Format 1 ends with `settings`, and format 2 with `truncated`.
BATCH = Layout(
    "batch",
    ("file", "question", "answer", "score", "page", "error", "settings", "truncated"),
    required=("file", "question", "answer", "error"),
    key="question",
    answers=("answer",),
    results=("answer", "page", "error"),
)


def plain(value: object) -> str:
    """A value as any table would give it back."""
    text = "" if value is None else str(value)
    return " ".join(text.splitlines()).strip().encode(errors="backslashreplace").decode()


def loosely(text: str) -> str:
    """What is left of `text` in any legacy encoding."""
    return re.sub(r"[^ -~]+|\?+", "", text)


class ResultTable(ABC):
    """Rows are appended, or replaced in one step. No other row ever changes. The caller holds a lock."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout = path, layout
        self._seen: object = ()
        self._take_in(b"")

    def refresh(self) -> bool:
        """Reads the file if anyone else has written it, and says whether so."""
        if (stamp := self._stamp()) == self._seen:
            return False
        try:
            self._take_in(self.path.read_bytes() if stamp else b"")
        except ValueError as error:
            raise ValueError(f"{self.path}, {error}") from error
        self._seen = stamp
        return True

    def _take_in(self, content: bytes) -> None:
        self.columns: list[str] = list(self.layout.columns)
        self.lines: list[Line] = self._load(content)
        self._index: dict[tuple[str, str], list[Line]] = defaultdict(list)
        self.labels: dict[str, set[str]] = defaultdict(set)
        for line in self.lines:
            self._remember(line)

    def _remember(self, line: Line) -> None:
        self._index[loosely(line.cell("file")), loosely(self.layout.key_of(line.values))].append(line)
        self.labels[os.path.basename(line.cell("file"))].add(line.cell("file"))

    def similar(self, label: str, question: str) -> list[Line]:
        """The rows of this file and question, and those that differ only in letters that an encoding may lack."""
        return self._index.get((loosely(label), loosely(question)), [])

    def fingerprint(self, values: Row) -> str:
        """Equal for a row's results as they were written and as they are read."""
        return json.dumps([plain(values.get(name)) for name in self.layout.results], ensure_ascii=False)

    def _own(self, row: Row) -> Row:
        return {name: row.get(name) for name in self.layout.columns if name in self.columns}

    def _stamp(self) -> object:
        found = self.path.stat() if self.path.exists() else None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns)

    @abstractmethod
    def write(self, rows: list[tuple[Row, Line | None]]) -> None:
        """Each row fills in the line that it comes with, or else is appended."""

    @abstractmethod
    def _load(self, content: bytes) -> list[Line]: ...


class TextTable(ResultTable):
    # What a file starts with, and what a row ends with.
    _mark: str
    _line_end: str

    def _load(self, content: bytes) -> list[Line]:
        whole = self._without_cut_row(content)
        self._size, self._head, self._encoding = len(whole), "", "utf-8"
        return self._parse(whole)

    def write(self, rows: list[tuple[Row, Line | None]]) -> None:
        self._seen, needs_rewrite, added = (), False, []
        for row, line in rows:
            own = self._own(row)
            if line is None:
                added.append(Line(own, self._format(own)))
            elif any(line.cell(name) != plain(value) for name, value in own.items()):
                line.values |= own
                line.text, needs_rewrite = self._format(line.values), True
        last = self.lines[-1].text if self.lines else self._head
        ending = "" if not last or last.endswith("\n") else "\n" if last.endswith("\r") else self._line_end
        if added and self.lines:
            self.lines[-1].text += ending
        elif added:
            self._head += ending
        for line in added:
            self.lines.append(line)
            self._remember(line)
        text = ending + "".join(line.text for line in added) if added else ""
        if needs_rewrite or not self._size or text.encode(self._encoding, "replace").decode(self._encoding) != text:
            self._rewrite()
        elif text:
            self._append(text.encode(self._encoding))
        self._seen = self._stamp()

    def _append(self, content: bytes) -> None:
        os.truncate(self.path, self._size)
        try:
            with self.path.open("ab") as file:
                file.write(content)
        except OSError:
            os.truncate(self.path, self._size)
            raise
        self._size += len(content)

    def _rewrite(self) -> None:
        content = (self._mark + self._head + "".join(line.text for line in self.lines)).encode()
        replace_file(self.path, content)
        self._size, self._encoding = len(content), "utf-8"

    @abstractmethod
    def _without_cut_row(self, content: bytes) -> bytes:
        """`content` without the start of a row that a killed run left."""

    @abstractmethod
    def _parse(self, content: bytes) -> list[Line]: ...

    @abstractmethod
    def _format(self, values: Row) -> str: ...


class CsvTable(TextTable):
    # Without the byte-order mark, Excel takes a file for its own legacy encoding.
    _mark, _line_end = "\ufeff", "\r\n"

    def _header(self, columns: Sequence[str]) -> bytes:
        return (self._mark + ",".join(columns)).encode()

    def _without_cut_row(self, content: bytes) -> bytes:
        columns = self.layout.columns
        if (self._header(columns) + b"\r\n").startswith(content):
            return content if content.endswith(b"\n") else b""
        (whole, _, last), before = content.rpartition(b"\n"), columns.index("settings")
        is_ours = content.startswith(self._header(columns[: before + 1])) and whole.count(b'"') % 2 == 0
        # A row in our own spelling that stops inside a cell or before its settings. Three cells may be a person's.
        cut = rf'(?=")(?!(?:{_CELL},){{2}}{_CELL}\Z)'
        cut += rf"(?:(?:{_CELL},)*{_OPEN_CELL}|(?:{_CELL},){{0,{before - 1}}}{_CELL},?)"
        return whole + b"\n" if is_ours and re.fullmatch(cut.encode(), last) else content

    def _parse(self, content: bytes) -> list[Line]:
        table = parse_table(content or self._header(self.layout.columns) + b"\r\n", self.layout.is_header)
        if table is None:
            raise ValueError(self.layout.no_header)
        self._head, self._encoding, self._delimiter = table.head, table.encoding, table.delimiter
        self.columns = self.layout.own_names(table.columns)
        return [Line(dict(map(self._named, enumerate(each.cells))), each.text) for each in table.records]

    def _named(self, placed: tuple[int, str]) -> tuple[str, str]:
        at, cell = placed
        name = self.columns[at] if at < len(self.columns) else f"#{at}"
        return name, from_text_cell(cell) if name in self.layout.columns else cell

    def _format(self, values: Row) -> str:
        cells = []
        for name in dict.fromkeys([*self.columns, *values]):
            value = "true" if values.get(name) is True else values.get(name)
            cells.append(
                as_text_cell(plain(value)) if name in self.layout.columns and isinstance(value, str) else value
            )
        # Quoted throughout, since a spreadsheet that splits at another delimiter would find a cell inside a bare one.
        csv.writer(line := io.StringIO(), delimiter=self._delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
        return line.getvalue()


class JsonLinesTable(TextTable):
    _mark, _line_end = "", "\n"

    def _without_cut_row(self, content: bytes) -> bytes:
        last = content.rpartition(b"\n")[2]
        with contextlib.suppress(ValueError):
            json.loads(last.decode(errors="replace"))
            return content
        # A flat row that ends in its brace is whole, and a person's slip. A nested one has braces within.
        is_whole = self.layout is BATCH and re.search(rb'[\w" \]]}\s*\Z', last)
        is_cut = b'{"file":'.startswith(last[:8]) and not is_whole
        return content.removesuffix(last) if is_cut else content

    def _parse(self, content: bytes) -> list[Line]:
        lines = []
        for number, line in enumerate(content.splitlines(keepends=True), start=1):
            try:
                values = json.loads(text) if (text := line.decode("utf-8-sig")).strip() else {}
            except ValueError as error:
                raise ValueError(f"line {number}: {self.layout.refusal}, or no longer JSON in UTF-8") from error
            if text.strip() and not (
                isinstance(values, dict) and {*self.layout.required} - {"error"} <= values.keys()
            ):
                raise ValueError(f"line {number}: {self.layout.refusal}")
            lines.append(Line(values, text))
        if "truncated" in self.columns and lines and not any("truncated" in line.values for line in lines):
            self.columns.remove("truncated")
        return lines

    def _format(self, values: Row) -> str:
        return json.dumps(values) + "\n"


def replace_file(path: Path, content: bytes) -> None:
    """In one step, so that a full disk or a crash leaves the old one whole."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.partial")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def open_table(path: Path, layout: Layout = BATCH) -> ResultTable:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise ValueError(f"{path}: the output must end in .jsonl or .csv")
    return CsvTable(path, layout) if path.suffix.lower() == ".csv" else JsonLinesTable(path, layout)
