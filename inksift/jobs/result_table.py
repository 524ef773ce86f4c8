"""The output of `inksift batch`, as CSV or JSON Lines. It is the user's, who may edit it and save it again."""

import csv
import io
import json
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..documents.tables import as_text_cell, from_text_cell, parse_table

# Format 1 ends with `settings`, and format 2 with `truncated`. An output keeps the columns that it has.
COLUMNS = ("file", "question", "answer", "score", "page", "error", "settings", "truncated")
_REFUSAL = "not written by inksift batch"
# Without the byte-order mark, Excel takes a file for its own legacy encoding.
_CSV_HEADER = "\ufeff" + ",".join(COLUMNS) + "\r\n"
_OPEN_CELL = r'"(?:[^"]|"")*'
_CELL = rf'(?:{_OPEN_CELL}"|[-+.\de]+)'
# A row in our own spelling that stops inside a cell or before its settings. Three whole cells may be a person's.
_CUT_CSV_ROW = re.compile(
    rf'(?=")(?!(?:{_CELL},){{2}}{_CELL}\Z)(?:(?:{_CELL},)*{_OPEN_CELL}|(?:{_CELL},){{0,5}}{_CELL},?)'.encode()
)

Row = dict[str, Any]


@dataclass(eq=False)
class Line:
    """A row's `values` by column, and its `text` in the file, which is written back as it is."""

    values: Row
    text: str

    def cell(self, column: str) -> str:
        return plain(self.values.get(column))


def plain(value: object) -> str:
    """A value as any table would give it back."""
    text = "" if value is None else str(value)
    return " ".join(text.splitlines()).strip().encode(errors="backslashreplace").decode()


def loosely(text: str) -> str:
    """What is left of `text` in any legacy encoding."""
    return re.sub(r"[^ -~]+|\?+", "", text)


class ResultTable(ABC):
    """Rows are appended, or replaced in one step. No other row's text ever changes. The caller holds a lock."""

    # What a file starts with, and what a row ends with.
    _mark: str
    _line_end: str

    def __init__(self, path: Path) -> None:
        self.path = path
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
        whole = self._without_cut_row(content)
        self._size, self._head, self._encoding = len(whole), "", "utf-8"
        self.columns: list[str] = list(COLUMNS)
        self.lines: list[Line] = self._parse(whole)
        self._index: dict[tuple[str, str], list[Line]] = defaultdict(list)
        self.labels: dict[str, set[str]] = defaultdict(set)
        for line in self.lines:
            self._remember(line)

    def _remember(self, line: Line) -> None:
        self._index[loosely(line.cell("file")), loosely(line.cell("question"))].append(line)
        self.labels[os.path.basename(line.cell("file"))].add(line.cell("file"))

    def similar(self, label: str, question: str) -> list[Line]:
        """The rows of this file and question, and those that differ only in letters that an encoding may lack."""
        return self._index.get((loosely(label), loosely(question)), [])

    def write(self, rows: list[tuple[Row, Line | None]]) -> None:
        """Each row fills in the line that it comes with, or else is appended."""
        self._seen, needs_rewrite, added = (), False, []
        for row, line in rows:
            own = {name: row.get(name) for name in COLUMNS if name in self.columns}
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
        target = Path(os.path.realpath(self.path))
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
        self._size, self._encoding = len(content), "utf-8"

    def _stamp(self) -> object:
        found = self.path.stat() if self.path.exists() else None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns)

    @abstractmethod
    def _without_cut_row(self, content: bytes) -> bytes:
        """`content` without the start of a row that a killed run left."""

    @abstractmethod
    def _parse(self, content: bytes) -> list[Line]: ...

    @abstractmethod
    def _format(self, values: Row) -> str: ...


class CsvTable(ResultTable):
    _mark, _line_end = "\ufeff", "\r\n"

    def _without_cut_row(self, content: bytes) -> bytes:
        if _CSV_HEADER.encode().startswith(content):
            return content if content.endswith(b"\n") else b""
        whole, _, last = content.rpartition(b"\n")
        is_ours = content.startswith(_CSV_HEADER.encode()[:-12]) and whole.count(b'"') % 2 == 0
        return whole + b"\n" if is_ours and _CUT_CSV_ROW.fullmatch(last) else content

    def _parse(self, content: bytes) -> list[Line]:
        table = parse_table(content or _CSV_HEADER.encode(), is_result_header)
        if table is None:
            raise ValueError(f"line 1: {_REFUSAL}, or it has lost the column file, question, answer or error")
        self._head, self._encoding, self._delimiter = table.head, table.encoding, table.delimiter
        # Columns without a name of their own, and cells past the header's end, are known by their place.
        self.columns = [name if table.columns.index(name) == at else f"#{at}" for at, name in enumerate(table.columns)]
        return [Line(dict(map(self._named, enumerate(each.cells))), each.text) for each in table.records]

    def _named(self, placed: tuple[int, str]) -> tuple[str, str]:
        at, cell = placed
        name = self.columns[at] if at < len(self.columns) else f"#{at}"
        return name, from_text_cell(cell) if name in COLUMNS else cell

    def _format(self, values: Row) -> str:
        cells = []
        for name in dict.fromkeys([*self.columns, *values]):
            value = "true" if values.get(name) is True else values.get(name)
            cells.append(as_text_cell(plain(value)) if name in COLUMNS and isinstance(value, str) else value)
        # Quoted throughout, since a spreadsheet that splits at another delimiter would find a cell inside a bare one.
        csv.writer(line := io.StringIO(), delimiter=self._delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
        return line.getvalue()


class JsonLinesTable(ResultTable):
    _mark, _line_end = "", "\n"

    def _without_cut_row(self, content: bytes) -> bytes:
        last = content.rpartition(b"\n")[2]
        is_cut = b'{"file":'.startswith(last[:8]) and not re.search(rb'[\w" \]]}\s*\Z', last)
        return content.removesuffix(last) if is_cut else content

    def _parse(self, content: bytes) -> list[Line]:
        lines = []
        for number, line in enumerate(content.splitlines(keepends=True), start=1):
            try:
                values = json.loads(text) if (text := line.decode("utf-8-sig")).strip() else {}
            except ValueError as error:
                raise ValueError(f"line {number}: {_REFUSAL}, or no longer JSON in UTF-8") from error
            if text.strip() and not (isinstance(values, dict) and {"file", "question", "answer"} <= values.keys()):
                raise ValueError(f"line {number}: {_REFUSAL}")
            lines.append(Line(values, text))
        if lines and not any("truncated" in line.values for line in lines):
            self.columns.remove("truncated")
        return lines

    def _format(self, values: Row) -> str:
        return json.dumps(values) + "\n"


def is_result_header(columns: list[str]) -> bool:
    return {"file", "question", "answer", "error"} <= set(columns)


def open_table(path: Path) -> ResultTable:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise ValueError(f"{path}: the output must end in .jsonl or .csv")
    return CsvTable(path) if path.suffix.lower() == ".csv" else JsonLinesTable(path)
