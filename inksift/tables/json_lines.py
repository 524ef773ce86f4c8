"""Reading JSON and JSON Lines, with errors that name the file and the place."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ..documents.files import errors_named

Parsed = TypeVar("Parsed")


def read_json_lines(path: Path, parse: Callable[[dict[str, Any]], Parsed], max_bytes: int) -> list[Parsed]:
    """What `parse` makes of each line's object. Numbers stay as they were written: 8.20 must not become 8.2."""
    check_file_size(path, max_bytes)
    parsed = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        try:
            if text := line.decode("utf-8-sig").strip():
                if not isinstance(row := json.loads(text, parse_float=str, parse_int=str), dict):
                    raise ValueError("not a JSON object")
                parsed.append(parse(row))
        except UnicodeDecodeError as error:
            raise ValueError(f"{path}, line {number}: not UTF-8 text") from error
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}, line {number}: not a line of JSON: {error.msg}") from error
        except (OSError, ValueError, RecursionError) as error:
            raise ValueError(f"{path}, line {number}: {error}") from error
    return parsed


def read_json(path: Path, max_bytes: int) -> Any:
    """The one value in a file, with numbers as they were written, or `None` if more follow it."""
    check_file_size(path, max_bytes)
    try:
        return json.loads(path.read_bytes(), parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return None
        raise ValueError(f"{path}: not JSON: {error}") from error


def parse_entries(entries: Iterable[Any], parse: Callable[[Any], Parsed], source: object) -> list[Parsed]:
    parsed = []
    for number, entry in enumerate(entries, start=1):
        with errors_named(f"{source}, entry {number}"):
            parsed.append(parse(entry))
    return parsed


def check_file_size(path: Path, max_bytes: int) -> None:
    if path.stat().st_size > max_bytes:
        raise ValueError(f"{path}: is larger than the limit of {max_bytes:,} bytes")


def text_at(row: Any, key: str) -> str:
    if not isinstance(row, Mapping) or key not in row:
        raise ValueError(f'"{key}" is missing')
    if not isinstance(row[key], str):
        raise ValueError(f'"{key}" must be text')
    return row[key]


def list_at(row: Any, key: str) -> list[Any]:
    if not isinstance(row, Mapping) or not isinstance(row.get(key), list):
        raise ValueError(f'"{key}" must be a list')
    return row[key]
