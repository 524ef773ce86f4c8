"""A job's output table as a sheet of an XLSX workbook, in which dates and amounts are typed cells."""

import datetime
import functools
import io
import itertools
import os
import re
import urllib.parse
import warnings
import zipfile
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import babel
import openpyxl

from .result_table import STAMP, Change, ResultTable, TableLayout, TableLine, plain
from .text_tables import open_table
from .xlsx import SheetEditor

MAX_WORKBOOK_BYTES = 200_000_000
FLAGGED = "FFE699"
_HEADER_ROWS, _LONGEST_CELL, _WIDEST_COLUMN = 30, 32_767, 40
_MAIN_SHEET = "documents"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class WorkbookTable(ResultTable):
    """
    An output table in one sheet of an XLSX workbook.

    File names become links, and flagged values are highlighted. The `text` of each line is its row number.
    """

    def _load(self, content: bytes) -> list[TableLine]:
        self._content, self._title, self._header = content, self.layout.sheet or _MAIN_SHEET, 1
        # Rows that a new line must not overwrite: they have a value, or a formula in one of inksift's columns.
        self._taken: set[int] = set()
        sheets = _read_sheets(content) if content else {}
        headers = {title: self._header_of(rows) for title, rows in sheets.items()}
        titles = [title for title in sheets if title.casefold() == self._title.casefold()]
        if not (titles or self.layout.sheet):
            # The main sheet may have been renamed, but nothing tells it from a copy then.
            titles = [title for title, header in headers.items() if header] or list(sheets)[:1]
        if len(titles) > 1:
            raise ValueError(f"its sheets: {' and '.join(titles)} look alike; name the real one {self._title}")
        self.is_saved = bool(titles)
        if not titles:
            return []
        self._title, rows = titles[0], sheets[titles[0]]
        if (header := headers[self._title]) is None:
            raise ValueError(self.layout.no_header)
        self._header, names = header
        self.columns = self.layout.own_names(names + [""] * (max(map(len, rows)) - len(names)))
        lines = (self._line(number, row) for number, row in enumerate(rows[self._header :], start=self._header + 1))
        return [line for line in lines if line]

    def _header_of(self, rows: Sequence[Sequence[tuple[Any, bool]]]) -> tuple[int, list[str]] | None:
        """Return the number of the header among a sheet's `rows`, and its names in lower case, if there is one."""
        for number, row in enumerate(rows[:_HEADER_ROWS], start=1):
            names = [plain(value).lower() for value, _ in row]
            if self.layout.is_header(names):
                return number, names
        return None

    def _line(self, number: int, row: Sequence[tuple[Any, bool]]) -> TableLine | None:
        """
        Convert a sheet row to a line, or return `None` if it is empty or a row of sums.

        Formulas in the user's own columns are ignored, since one that was filled down does not occupy a row.
        """
        cells = dict(zip(self.columns, row, strict=False))
        formulas = {name for name, (_, is_formula) in cells.items() if is_formula}
        theirs = formulas - set(self.layout.columns)
        line = TableLine({name: _from_cell(cells[name][0]) for name in cells if name not in theirs}, str(number))
        if not any(map(plain, line.values.values())):
            return None
        self._taken.add(number)
        return None if formulas and not (line.cell(STAMP) or line.cell("settings")) and formulas != theirs else line

    def shows(self, value: Any, cell: Any) -> bool:
        """Return whether `cell` stands for `value`, allowing for a workbook's limits on digits and text."""
        return value == cell or super().shows(_from_cell(_to_cell(value)), cell)

    def _changed(self, changes: Sequence[Change]) -> bytes | None:
        sheet = SheetEditor(self._content or _empty_book(), self._title)
        named = self.lacking if self.is_saved else self.columns
        if self.is_saved and named:
            sheet.add_table_columns(self._header, len(self.columns), named)
            self.columns += named
        for name in named:
            sheet.set_value(self._header, self.columns.index(name) + 1, name, "bold")
        if changes and not self.lines:
            texts = ([name, *(plain(each.cells.get(name)) for each in changes)] for name in self.columns)
            sheet.set_widths([min(max(12, *map(len, each)) + 2, _WIDEST_COLUMN) for each in texts])
        numbers = self._free_rows(sheet, sum(change.line is None for change in changes))
        free, is_changed = iter(numbers), bool(named)
        for change in changes:
            line = change.line or self._add(TableLine({}, str(next(free))))
            is_changed |= self._fill(sheet, line, change)
        if not is_changed:
            return None
        sheet.extend_ranges(self._header, max(numbers, default=0))
        self._content = sheet.content()
        return self._content

    def _free_rows(self, sheet: SheetEditor, count: int) -> list[int]:
        """Return the numbers of `count` rows for new lines: above an Excel table's totals, or else after the last."""
        if count and (totals := sheet.totals_row(self._header)):
            sheet.insert_rows(self._header, totals, count)
            self._taken = {number + count * (number >= totals) for number in self._taken}
            for line in self.lines:
                line.text = str(int(line.text) + count * (int(line.text) >= totals))
            return list(range(totals, totals + count))
        last = max((int(each.text) for each in self.lines if each.cell("file")), default=self._header)
        free = (number for number in itertools.count(last + 1) if number not in self._taken)
        return list(itertools.islice(free, count))

    def _fill(self, sheet: SheetEditor, line: TableLine, change: Change) -> bool:
        """Write the values, link and highlights of `change` to `line`, and return whether the sheet changed."""
        own, row = {name: _to_cell(value) for name, value in self._own(change.cells).items()}, int(line.text)
        line.values |= {name: _from_cell(value) for name, value in own.items()}
        is_linked, is_changed = "file" in own and isinstance(change.path, Path), bool(own)
        for column, name in enumerate(self.columns, start=1):
            if name in own and (own[name] is not None or change.line):
                sheet.set_value(row, column, own[name], "link" if name == "file" and is_linked else None)
            if name == "file" and is_linked and isinstance(change.path, Path):
                sheet.set_link(row, column, _link(change.path, self.path))
            if name in self.layout.answers and (change.line or name in change.flagged):
                is_changed |= sheet.set_colour(row, column, FLAGGED, name in change.flagged)
        return is_changed


def open_any_table(path: Path, layout: TableLayout, locale: babel.Locale | None = None) -> ResultTable:
    """
    Create the XLSX, CSV or JSON Lines table for `path`, chosen by its suffix. Call `refresh` on it to read the file.

    Args:
        path: The table's file, which must end in `.xlsx`, `.csv` or `.jsonl`.
        layout: The columns that inksift writes, and their roles.
        locale: The locale that decides the decimal mark and the delimiter of a CSV file.
    """
    if path.suffix.lower() not in (".xlsx", ".csv", ".jsonl"):
        raise ValueError(f"{path}: must end in .xlsx, .csv or .jsonl")
    return WorkbookTable(path, layout) if path.suffix.lower() == ".xlsx" else open_table(path, layout, locale)


def _empty_book() -> bytes:
    book: Any = openpyxl.Workbook()
    book.active.title, book.active.freeze_panes = _MAIN_SHEET, "B2"
    book.save(content := io.BytesIO())
    return content.getvalue()


# The tables of one workbook read the same content in turn.
@functools.lru_cache(maxsize=1)
def _read_sheets(content: bytes) -> dict[str, list[list[tuple[Any, bool]]]]:
    """Return the rows of every sheet by title. Each cell is `(value, is_formula)`."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            is_small = sum(each.file_size for each in archive.infolist()) <= MAX_WORKBOOK_BYTES
        if is_small:
            # openpyxl warns about everything it would drop on saving, but it never saves this workbook.
            with warnings.catch_warnings(action="ignore"):
                sheets = openpyxl.load_workbook(io.BytesIO(content), read_only=True).worksheets
                return {sheet.title: _cells(sheet) for sheet in sheets}
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, TypeError) as error:
        raise ValueError("its content: is not an XLSX workbook, or is locked with a password") from error
    raise ValueError(f"its content: is larger than the limit of {MAX_WORKBOOK_BYTES:,} bytes once it is unpacked")


def _cells(sheet: Any) -> list[list[tuple[Any, bool]]]:
    # Some programs record the wrong dimensions for a sheet.
    sheet.reset_dimensions()
    return [[(cell.value, cell.data_type == "f") for cell in row] for row in sheet.rows]


def _to_cell(value: Any) -> Any:
    return _NOT_IN_XML.sub(" ", plain(value))[:_LONGEST_CELL].strip() or None if isinstance(value, str) else value


def _from_cell(value: Any) -> Any:
    if isinstance(value, datetime.datetime):
        return value.date()
    # A workbook holds 15 digits, and does not tell 8 from 8.00.
    return Decimal(f"{float(value):.15g}") if type(value) in (int, float, Decimal) else value


def _link(file: Path, table: Path) -> str:
    """Return the link from `table` to `file`. It is relative if possible, so that their folder can be moved."""
    file, folder = file.resolve(), table.resolve().parent
    if file.drive != folder.drive:
        return file.as_uri()
    return urllib.parse.quote(os.fsencode(Path(os.path.relpath(file, folder)).as_posix()))
