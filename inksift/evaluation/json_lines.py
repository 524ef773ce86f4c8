"""Reading JSON Lines, with errors that name the file and the line."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Parsed = TypeVar("Parsed")


def read_json_lines(path: Path, parse: Callable[[dict[str, Any]], Parsed], max_bytes: int) -> list[Parsed]:
    """What `parse` makes of each line's object. Numbers stay as they were written: 8.20 must not become 8.2."""
    if path.stat().st_size > max_bytes:
        raise ValueError(f"{path}: is larger than the limit of {max_bytes:,} bytes")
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
