"""Reading JSON and JSON Lines, with errors that name the file and the place."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ..documents.files import errors_named

Item = TypeVar("Item")


def read_json_lines(path: Path, parse: Callable[[dict[str, Any]], Item], max_bytes: int) -> list[Item]:
    """
    Parse a JSON Lines file that has one object on each non-blank line.

    Numbers are passed on as strings, exactly as written, because 8.20 must not become 8.2.

    Args:
        path: The file, in UTF-8.
        parse: Converts one line's object to a result.
        max_bytes: The largest file size to accept.

    Returns:
        The result of `parse` for each object.

    Raises:
        ValueError: If the file is too large, or a line is invalid. The message names the file and any line at fault.
    """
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
    """
    Return the JSON value in the file `path`, or `None` if more data follows it, as in JSON Lines.

    Numbers are returned as strings, exactly as written. Invalid JSON or a file over `max_bytes` raises `ValueError`.
    """
    check_file_size(path, max_bytes)
    try:
        return json.loads(path.read_bytes(), parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return None
        raise ValueError(f"{path}: not JSON: {error}") from error


def parse_entries(entries: Iterable[Any], parse: Callable[[Any], Item], source: object) -> list[Item]:
    """Return the result of `parse` for each of `entries`. An error names `source` and the number of the entry."""
    parsed = []
    for number, entry in enumerate(entries, start=1):
        with errors_named(f"{source}, entry {number}"):
            parsed.append(parse(entry))
    return parsed


def check_file_size(path: Path, max_bytes: int) -> None:
    """Raise `ValueError` if the file `path` is larger than `max_bytes`."""
    if path.stat().st_size > max_bytes:
        raise ValueError(f"{path}: is larger than the limit of {max_bytes:,} bytes")


def text_at(row: Any, key: str) -> str:
    """Return the string `row[key]`, or raise `ValueError` if it is missing or is not a string."""
    if not isinstance(row, Mapping) or key not in row:
        raise ValueError(f'"{key}" is missing')
    if not isinstance(row[key], str):
        raise ValueError(f'"{key}" must be text')
    return row[key]


def list_at(row: Any, key: str) -> list[Any]:
    """Return the list `row[key]`, or raise `ValueError` if it is missing or is not a list."""
    if not isinstance(row, Mapping) or not isinstance(row.get(key), list):
        raise ValueError(f'"{key}" must be a list')
    return row[key]
