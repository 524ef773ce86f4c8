"""The file of saved predictions: JSON Lines that are only ever appended to."""

import json
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
_KEY_FIELDS = ("settings", "image_sha256", "question")
_ROW_START = b'{"inksift_predictions":'

Row = dict[str, Any]


class PredictionFile:
    """Rows are found by their settings, page content and question, so one file serves any number of runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[str, Row] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            line = b"\n"
            for number, line in enumerate(file, start=1):
                self._read(line.removeprefix(b"\xef\xbb\xbf").strip(), number)
            if not line.endswith(b"\n"):
                file.write(b"\n")

    def _read(self, line: bytes, number: int) -> None:
        try:
            row = json.loads(line)
            version, key = row["inksift_predictions"], _key(row)
            row["answer"], row["compression"]
        except (ValueError, KeyError, TypeError) as error:
            # A run that is killed may leave part of a row. Its question is simply asked again.
            if isinstance(error, ValueError) and _ROW_START.startswith(line[: len(_ROW_START)]):
                return
            raise ValueError(f"{self.path}, line {number}: not a prediction saved by inksift eval") from error
        if version != FORMAT_VERSION:
            raise ValueError(f"{self.path}, line {number}: has format {version}, which needs a newer inksift")
        self._rows[key] = row

    def get(self, request: Row) -> Row | None:
        return self._rows.get(_key(request))

    def __getitem__(self, request: Row) -> Row:
        return self._rows[_key(request)]

    def add(self, row: Row) -> None:
        row = {"inksift_predictions": FORMAT_VERSION} | row
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self._rows[_key(row)] = row


def _key(row: Row) -> str:
    return json.dumps([row[field] for field in _KEY_FIELDS], sort_keys=True)
