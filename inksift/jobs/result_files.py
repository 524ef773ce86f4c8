"""The files that `inksift batch` and `inksift eval` append their rows to, and resume from."""

import csv
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from filelock import FileLock

COLUMNS = ("file", "question", "answer", "score", "page", "error", "settings")
PREDICTIONS_VERSION = 1
# Without the byte-order mark, Excel takes a file for its own legacy encoding.
_CSV_HEADER = "\ufeff" + ",".join(COLUMNS) + "\r\n"
# What a spreadsheet would take for a formula, and the quote that marks text. A negative number is neither.
_NEEDS_QUOTE = re.compile(r"(?!-\d+(\.\d+)?\Z)\s*[-=+@'\uff0d\uff1d\uff0b\uff20]")

Row = dict[str, Any]


class RowFile(ABC):
    """A row to a line, and one row to a key. Several processes may append, and any may be killed in mid-line."""

    header = ""
    refusal: str

    def __init__(self, path: Path) -> None:
        self.path, self._lines, self._bytes = path, 0, 0
        self._rows: dict[Hashable, Row] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path.with_name(f".{path.name}.lock"))
        self.add([])

    def __contains__(self, request: Row) -> bool:
        return self._key(request) in self._rows

    def __getitem__(self, request: Row) -> Row:
        return self._rows[self._key(request)]

    def add(self, rows: list[Row]) -> None:
        with self._lock, self.path.open("a+b") as file:
            file.seek(self._bytes)
            text = ""
            for line in file:
                if not self._take_in(line):
                    file.truncate(self._bytes)
                elif not line.endswith(b"\n"):
                    text = "\n"
            text += "" if self._bytes else self.header
            for row in (row for row in rows if row not in self):
                self._rows[self._key(row)] = row
                text += self._format(row)
            file.write(text.encode(errors="surrogateescape"))

    def _take_in(self, line: bytes) -> bool:
        """False for the start of a row that a killed run left."""
        try:
            if not line.endswith(b"\n") and self._is_cut_short(line):
                return False
            if (row := self._parse(line)) is not None:
                self._rows[self._key(row)] = row
        except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
            raise ValueError(f"{self.path}, line {self._lines + 1}: {self.refusal}") from error
        self._lines, self._bytes = self._lines + line.endswith(b"\n"), self._bytes + len(line)
        return True

    def _is_cut_short(self, last_line: bytes) -> bool:
        return False

    @abstractmethod
    def _key(self, row: Row) -> Hashable: ...

    @abstractmethod
    def _parse(self, line: bytes) -> Row | None: ...

    @abstractmethod
    def _format(self, row: Row) -> str: ...


class ResultFile(RowFile):
    """The output of `inksift batch`, as JSON Lines or CSV. All its rows were made under one `settings`."""

    refusal = "not written by inksift batch"

    def __init__(self, path: Path, settings: str) -> None:
        if path.suffix.lower() not in (".csv", ".jsonl"):
            raise ValueError(f"{path}: the output must end in .jsonl or .csv")
        self.settings, self._is_csv = settings, path.suffix.lower() == ".csv"
        self.header = _CSV_HEADER if self._is_csv else ""
        super().__init__(path)

    def _key(self, row: Row) -> Hashable:
        return Path(_one_line(str(row["file"]))).resolve(), _one_line(row["question"])

    def _is_cut_short(self, last_line: bytes) -> bool:
        start = self.header.encode() or b'{"file":'
        if self._rows or (self._is_csv and self._lines) or start.startswith(last_line[: len(start)]):
            return True
        raise ValueError

    def _parse(self, line: bytes) -> Row | None:
        text = line.decode("utf-8-sig", errors="surrogateescape").strip()
        if self._is_csv and not self._lines:
            if next(csv.reader([text])) != list(COLUMNS):
                raise ValueError
            return None
        if not text.strip(","):
            return None
        cells = (cell.removeprefix("'") for cell in next(csv.reader([text]))) if self._is_csv else ()
        row = dict(zip(COLUMNS, cells, strict=True)) if self._is_csv else json.loads(text)
        if row["settings"] != self.settings:
            raise FileExistsError(f"{self.path}: was made with {row['settings']}; give another output file")
        return row

    def _format(self, row: Row) -> str:
        values = {name: (row | {"settings": self.settings}).get(name) for name in COLUMNS}
        return _csv_line(values.values()) if self._is_csv else json.dumps(values) + "\n"


class PredictionFile(RowFile):
    """Rows are found by their settings, page content and question, so one file serves any number of evaluations."""

    refusal = "not a prediction saved by inksift eval"

    def _key(self, row: Row) -> Hashable:
        return json.dumps([row[field] for field in ("settings", "image_sha256", "question")], sort_keys=True)

    def _parse(self, line: bytes) -> Row | None:
        line, start = line.removeprefix(b"\xef\xbb\xbf").strip(), b'{"inksift_predictions":'
        try:
            row = json.loads(line)
        except ValueError:
            # Part of a row stays where it is. Its question is simply asked again.
            if start.startswith(line[: len(start)]):
                return None
            raise
        if (version := row["inksift_predictions"]) != PREDICTIONS_VERSION:
            raise OSError(f"{self.path}, line {self._lines + 1}: has format {version}, which needs a newer inksift")
        return row | {name: row[name] for name in ("answer", "compression")}

    def _format(self, row: Row) -> str:
        return json.dumps({"inksift_predictions": PREDICTIONS_VERSION} | row) + "\n"


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _csv_line(values: Any) -> str:
    cells = [_one_line(value) if isinstance(value, str) else value for value in values]
    cells = [f"'{cell}" if isinstance(cell, str) and _NEEDS_QUOTE.match(cell) else cell for cell in cells]
    # Quoted throughout, since a spreadsheet that splits at semicolons would find a new cell inside a bare one.
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue()
