"""The file that `inksift eval` appends its answers to, and resumes from."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

PREDICTIONS_VERSION = 1
_ROW_START = b'{"inksift_predictions":'

Row = dict[str, Any]


class PredictionFile:
    """
    An append-only JSON Lines file of predictions, which is created at `path` if it does not exist.

    A row is looked up by its `settings`, `image_sha256` and `question`, so one file can serve any number of
    evaluations. Several processes may append to it, and it stays readable if one is killed in the middle of a line.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._lines, self._bytes = path, 0, 0
        self._rows: dict[str, Row] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path.with_name(f".{path.name}.lock"))
        self.add([])

    def __contains__(self, request: Row) -> bool:
        return _key(request) in self._rows

    def __getitem__(self, request: Row) -> Row:
        return self._rows[_key(request)]

    def add(self, rows: list[Row]) -> None:
        """Load any rows that other processes have appended, and then append those of `rows` that are still missing."""
        with self._lock, self.path.open("a+b") as file:
            file.seek(self._bytes)
            text = ""
            for line in file:
                self._take_in(line.removeprefix(b"\xef\xbb\xbf").strip())
                self._lines, self._bytes = self._lines + line.endswith(b"\n"), self._bytes + len(line)
                text = "" if line.endswith(b"\n") else "\n"
            for row in (row for row in rows if row not in self):
                self._rows[_key(row)] = row
                text += json.dumps({"inksift_predictions": PREDICTIONS_VERSION} | row) + "\n"
            file.write(text.encode())

    def _take_in(self, line: bytes) -> None:
        place = f"{self.path}, line {self._lines + 1}"
        try:
            row = json.loads(line)
            if (version := row["inksift_predictions"]) != PREDICTIONS_VERSION:
                raise OSError(f"{place}: has format {version}, which needs a newer inksift")
            self._rows[_key(row)] = row | {name: row[name] for name in ("answer", "compression")}
        except (ValueError, KeyError, TypeError) as error:
            # Skip a row that was only partly written. Its question will be asked again.
            if not (isinstance(error, ValueError) and _ROW_START.startswith(line[: len(_ROW_START)])):
                raise ValueError(f"{place}: not a prediction saved by inksift eval") from error


def _key(row: Row) -> str:
    return json.dumps([row[field] for field in ("settings", "image_sha256", "question")], sort_keys=True)
