"""The output of `inksift batch`: JSON Lines or CSV, a row to a line, which several processes may append to."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from filelock import FileLock

COLUMNS = ("file", "question", "answer", "score", "page", "error", "settings")
# Without the byte-order mark, Excel takes a file for its own legacy encoding.
_CSV_HEADER = "\ufeff" + ",".join(COLUMNS) + "\r\n"
# What a spreadsheet would take for a formula, and the quote that marks text. A negative number is neither.
_NEEDS_QUOTE = re.compile(r"(?!-\d+(\.\d+)?\Z)\s*[-=+@'\uff0d\uff1d\uff0b\uff20]")

Row = dict[str, Any]


class ResultFile:
    """The rows made under one `settings`. A file and a question get one row, however often they are added."""

    def __init__(self, path: Path, settings: str) -> None:
        if path.suffix.lower() not in (".csv", ".jsonl"):
            raise ValueError(f"{path}: the output must end in .jsonl or .csv")
        self.path, self.settings, self._is_csv = path, settings, path.suffix.lower() == ".csv"
        self._done: set[tuple[Path, str]] = set()
        self._lines = self._bytes = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path.with_name(f".{path.name}.lock"))
        self.add([])

    def has(self, file: str | Path, question: str) -> bool:
        return _key(file, question) in self._done

    def add(self, rows: list[Row]) -> None:
        with self._lock, self.path.open("a+b") as file:
            file.seek(self._bytes)
            for line in file:
                if not self._read(line):
                    file.truncate(self._bytes)
            text = _CSV_HEADER if self._is_csv and not self._bytes else ""
            for row in rows:
                if not self.has(row["file"], row["question"]):
                    self._done.add(_key(row["file"], row["question"]))
                    values = {name: (row | {"settings": self.settings}).get(name) for name in COLUMNS}
                    text += _csv_line(values.values()) if self._is_csv else json.dumps(values) + "\n"
            file.write(text.encode(errors="surrogateescape"))

    def _read(self, line: bytes) -> bool:
        """Takes note of a row. False for the start of one that a killed run left."""
        text = line.decode("utf-8-sig", errors="surrogateescape").strip()
        try:
            if not line.endswith(b"\n"):
                start = _CSV_HEADER.encode() if self._is_csv else b'{"file":'
                if self._done or (self._is_csv and self._lines) or start.startswith(line[: len(start)]):
                    return False
                raise ValueError
            if self._is_csv and not self._lines:
                if next(csv.reader([text])) != list(COLUMNS):
                    raise ValueError
            elif text.strip(","):
                row = self._parse(text)
                self._done.add(_key(row["file"], row["question"]))
                if row["settings"] != self.settings:
                    raise FileExistsError(f"{self.path}: was made with {row['settings']}; give another output file")
        except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
            raise ValueError(f"{self.path}, line {self._lines + 1}: not written by inksift batch") from error
        self._lines, self._bytes = self._lines + 1, self._bytes + len(line)
        return True

    def _parse(self, text: str) -> Row:
        if not self._is_csv:
            return json.loads(text)
        return {name: cell.removeprefix("'") for name, cell in zip(COLUMNS, next(csv.reader([text])), strict=True)}


def _key(file: str | Path, question: str) -> tuple[Path, str]:
    return Path(_one_line(str(file))).resolve(), _one_line(question)


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _csv_line(values: Any) -> str:
    cells = [_one_line(value) if isinstance(value, str) else value for value in values]
    cells = [f"'{cell}" if isinstance(cell, str) and _NEEDS_QUOTE.match(cell) else cell for cell in cells]
    # Quoted throughout, since a spreadsheet that splits at semicolons would find a new cell inside a bare one.
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue()
