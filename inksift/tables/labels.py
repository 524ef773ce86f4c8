"""Labelled rows for training and evaluation, from JSON Lines, from CSV, or from a corrected output of `batch`."""

import ast
import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ..documents.files import errors_named
from ..documents.sources import PageOf
from .csv_files import from_text_cell, parse_table
from .json_lines import Item, check_file_size, read_json_lines
from .result_table import Row, plain
from .store import file_locations

_OTHER_NAMES = {"file": "image", "file_name": "image", "answer": "answers"}


def is_table(path: Path) -> bool:
    """Return whether `path` names a CSV or TSV file."""
    return path.suffix.lower() in (".csv", ".tsv")


def read_labels(
    path: Path,
    parse: Callable[[Row], Item],
    max_bytes: int,
    images: Path | None = None,
    columns: Mapping[str, str] = {},
) -> list[Item]:
    """
    Read labelled questions from a CSV, TSV or JSON Lines file.

    In an output of `inksift batch`, rows that have an error and no answer are skipped.

    Args:
        path: The label file.
        parse: Converts one row to a result. The row's `image` is already resolved to a `Path` or a `PageOf`, and its
            labels are strings, exactly as they were typed.
        max_bytes: The largest file size to accept.
        images: The folder that image paths are relative to. By default it is the label file's folder.
        columns: Maps a row key, such as `question`, to the name of its column in a CSV or TSV file.

    Returns:
        The result of `parse` for each row.
    """
    known = {} if images else file_locations(path)
    parsed: dict[object, Item] = {}

    def take(row: Row) -> None:
        is_result = {"file", "answer", "error"} <= row.keys()
        if is_result and row["error"] and not row["answer"]:
            return
        # An output of `batch` may have several rows for one file and question. The last is the current one.
        key = (plain(row["file"]), plain(row.get("question"))) if is_result else len(parsed)
        row = {_OTHER_NAMES[name]: row[name] for name in _OTHER_NAMES if name in row} | row
        row |= {"answers": ""} if is_result and row["answers"] is None else {}
        parsed[key] = parse(row | {"image": _page(row, images or path.parent, known)})

    if is_table(path):
        check_file_size(path, max_bytes)
        for line, row in _table_rows(path, columns):
            with errors_named(f"{path}, line {line}"):
                take(row)
    else:
        read_json_lines(path, take, max_bytes)
    return list(parsed.values())


def _table_rows(path: Path, columns: Mapping[str, str]) -> Iterator[tuple[int, Row]]:
    roles = {name.strip().lower(): role for role, name in columns.items()}

    def is_header(names: list[str]) -> bool:
        found = {roles.get(name) or _OTHER_NAMES.get(name, name) for name in names}
        return {"image", "question", "answers"} <= found and roles.keys() <= set(names)

    with errors_named(path):
        if (table := parse_table(path.read_bytes(), is_header)) is None:
            needed = ({"image": "image", "question": "question", "answers": "answers"} | dict(columns)).values()
            raise ValueError(f"has no header with the columns {', '.join(needed)}")
    for record in (each for each in table.records if "".join(each.cells).strip()):
        if "".join(record.cells[len(table.columns) :]).strip() and "settings" not in table.columns:
            cause = f"has more cells than the header; put quotation marks round any with a {table.delimiter!r}"
            raise ValueError(f"{path}, line {record.line}: {cause}")
        row: Row = dict(zip(table.columns, (from_text_cell(cell.strip()) for cell in record.cells), strict=False))
        row |= {role: row[name] for name, role in roles.items() if name in row}
        yield record.line, row | {name: _texts(row[name]) for name in ("answers", "choices") if name in row}


def _texts(cell: str) -> str | list[str]:
    """Return the list that a cell spells out, as in `["8", "eight"]`, or else the cell itself."""
    with contextlib.suppress(ValueError, SyntaxError):
        if re.fullmatch(r"""\[['"].*['"]\]""", cell):
            return ast.literal_eval(cell)
    return cell


def find_file(name: str, folder: Path, known: Mapping[str, Path]) -> Path:
    """
    Locate a file that a table refers to.

    A job records paths relative to the folder it was started in, which need not be the table's folder.

    Args:
        name: The path as it is written in the table.
        folder: The folder in which to look for a relative path.
        known: The locations that the job's store has recorded, from `file_locations`.

    Returns:
        The first path that exists, trying the known location, `folder` and the working directory. If none does,
        `folder / name`.
    """
    places = [*([known[plain(name)]] if plain(name) in known else []), folder / name, Path(name)]
    return next((place for place in places if place.exists()), folder / name)


def _page(row: Row, folder: Path, known: Mapping[str, Path]) -> Path | PageOf:
    if not (image := row.get("image")):
        raise ValueError('"image" is missing')
    if not isinstance(image := image[0] if isinstance(image, list) else image, str):
        raise ValueError('"image" must be a path')
    path = find_file(image, folder, known)
    number = re.fullmatch(r"(\d+)([.,]0*)?", plain(row.get("page")))
    turn = re.search(r" rotate=(\d+)", plain(row.get("settings")))
    # If the document has no answer, neither has its first page, so that page can stand for the document.
    is_absent = row.get("answers") in ("", [], [""]) and "evidence_pages" not in row
    if not (number or turn or is_absent):
        return path
    return PageOf(path, int(number[1]) if number else 1 if is_absent else None, int(turn[1]) if turn else None)
