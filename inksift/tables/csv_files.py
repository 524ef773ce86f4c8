"""Parsing CSV files as spreadsheets save them, and escaping text that a spreadsheet would run as a formula."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass

from bs4 import UnicodeDammit

_DELIMITERS = ",;\t|"
# A title and notes may stand above the header.
_HEADER_LINES = 30
_FORMULA_START = r"\s*[-=+@'\uff0d\uff1d\uff0b\uff20]"
_NEGATIVE_AMOUNT = r"-[$€£¥]? ?\.?\d[\d.,' \xa0]*[%€]?\Z"


@dataclass(frozen=True)
class CsvRecord:
    """
    One row of a CSV file.

    Args:
        line: The line on which the row starts, counted from 1.
        text: The row exactly as it is in the file, with its line ending.
        cells: The parsed cells.
    """

    line: int
    text: str
    cells: list[str]


@dataclass(frozen=True)
class ParsedCsv:
    """
    A parsed CSV file, with the details needed to write it back unchanged.

    Args:
        encoding: The detected encoding, which is `ascii` if the file has only ASCII characters.
        delimiter: The detected delimiter.
        head: The text from the start of the file to the end of the header line.
        columns: The column names, in lower case.
        records: The rows below the header.
    """

    encoding: str
    delimiter: str
    head: str
    columns: list[str]
    records: list[CsvRecord]


def parse_table(content: bytes, is_header: Callable[[list[str]], bool]) -> ParsedCsv | None:
    """
    Parse a CSV file, detecting its encoding, its delimiter and the line that holds its header.

    Args:
        content: The bytes of the file.
        is_header: Tells whether a line is the header, given its cells in lower case.

    Returns:
        The parsed file, or `None` if none of the first 30 lines is the header under any delimiter.

    Raises:
        ValueError: If a quotation mark is misplaced or not closed.
    """
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    lines = io.StringIO(decoded.unicode_markup if content else "", newline="").readlines()
    for number, line in enumerate(lines[:_HEADER_LINES], start=1):
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(columns := [name.strip().lower() for name in names]):
                encoding = "ascii" if content.isascii() else str(decoded.original_encoding)
                return ParsedCsv(
                    encoding, delimiter, "".join(lines[:number]), columns, _records(lines, number, delimiter)
                )
    return None


def _records(lines: list[str], skipped: int, delimiter: str) -> list[CsvRecord]:
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    records, start = [], skipped
    try:
        for cells in reader:
            end = skipped + reader.line_num
            records.append(CsvRecord(start + 1, "".join(lines[start:end]), cells))
            start = end
    except csv.Error as error:
        raise ValueError(f"line {start + 1}: a quotation mark is misplaced or not closed") from error
    return records


def as_text_cell(text: str) -> str:
    """
    Return `text` with a leading `'` if a spreadsheet would take it for a formula, unless it is a negative amount.
    """
    return f"'{text}" if re.match(_FORMULA_START, text) and not re.match(_NEGATIVE_AMOUNT, text) else text


def from_text_cell(cell: str) -> str:
    """Return `cell` without the `'` that `as_text_cell` may have added."""
    return cell[1:] if re.match(f"'{_FORMULA_START}", cell) else cell
