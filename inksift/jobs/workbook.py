"""A job's output as a sheet of an XLSX workbook, in which dates and amounts are real cells."""

import datetime
import io
import os
import urllib.parse
import zipfile
from decimal import Decimal
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Font, PatternFill

from .result_table import Layout, Line, ResultTable, Row, open_table, plain, replace_file

MAX_WORKBOOK_BYTES = 200_000_000
FLAGGED = PatternFill("solid", fgColor="FFE699")
_HEADER_ROWS, _LONGEST_CELL, _WIDEST_COLUMN = 30, 32_767, 40


class WorkbookTable(ResultTable):
    """A line's `text` is the number of its row. A row's `path` becomes a link, and `review` says what to colour."""

    _sheet: Any

    def _load(self, content: bytes) -> list[Line]:
        self._book: Any = _read_book(content) if content else openpyxl.Workbook()
        others = [
            each for each in self._book.worksheets if self.layout.sheet is None or each.title == self.layout.sheet
        ]
        if not content or not others:
            self._sheet = self._book.create_sheet(self.layout.sheet) if self.layout.sheet else self._book.active
            self._sheet.title, self._sheet.freeze_panes, self._is_saved = self.layout.sheet or "documents", "B2", False
            self._sheet.append(self.layout.columns)
            for cell in self._sheet[1]:
                cell.font = Font(bold=True)
            return []
        for self._sheet in others:
            rows = list(self._sheet.iter_rows(values_only=True))
            headers = ([plain(cell).lower() for cell in row] for row in rows[:_HEADER_ROWS])
            if found := next(((at, each) for at, each in enumerate(headers, 1) if self.layout.is_header(each)), None):
                self.columns, self._is_saved = self.layout.own_names(found[1]), True
                numbered = enumerate(rows[found[0] :], start=found[0] + 1)
                return [
                    Line(dict(zip(self.columns, map(_from_cell, row), strict=True)), str(at)) for at, row in numbered
                ]
        raise ValueError(self.layout.no_header)

    def fingerprint(self, values: Row) -> str:
        return super().fingerprint({name: _from_cell(_to_cell(value)) for name, value in values.items()})

    def write(self, rows: list[tuple[Row, Line | None]]) -> None:
        if not rows and self._is_saved:
            return
        self._seen = ()
        for row, line in rows:
            own = {name: _to_cell(value) for name, value in self._own(row).items()}
            if line is None:
                # Rows that are only formatted do not count.
                filled = (int(each.text) for each in self.lines if any(map(each.cell, each.values)))
                self.lines.append(line := Line(dict(own), str(max(filled, default=self._header_row()) + 1)))
                self._remember(line)
            line.values |= {name: _from_cell(value) for name, value in own.items()}
            for name, value in own.items():
                self._fill(self._sheet.cell(int(line.text), self.columns.index(name) + 1), name, value, row)
        self._book.save(content := io.BytesIO())
        replace_file(self.path, content.getvalue())
        self._seen, self._is_saved = self._stamp(), True

    def _header_row(self) -> int:
        return int(self.lines[0].text) - 1 if self.lines else self._sheet.max_row

    def _fill(self, cell: Any, name: str, value: Any, row: Row) -> None:
        cell.value = value
        if isinstance(value, str):
            # Whatever it starts with, text is no formula, and keeps its leading zeros when it is typed over.
            cell.data_type, cell.number_format = "s", "@"
        elif isinstance(value, Decimal | datetime.date):
            cell.number_format = "#,##0.00" if isinstance(value, Decimal) else "yyyy-mm-dd"
        cell.fill = FLAGGED if name in (row.get("review") or "").split(", ") else PatternFill()
        if name == "file" and isinstance(row["path"], Path):
            cell.hyperlink, cell.font = _link(row["path"], self.path), Font(color="0563C1", underline="single")
        column = self._sheet.column_dimensions[cell.column_letter]
        column.width = max(column.width, min(max(len(plain(value)), len(name)) + 2, _WIDEST_COLUMN))


def open_any_table(path: Path, layout: Layout) -> ResultTable:
    if path.suffix.lower() not in (".xlsx", ".csv", ".jsonl"):
        raise ValueError(f"{path}: must end in .xlsx, .csv or .jsonl")
    return WorkbookTable(path, layout) if path.suffix.lower() == ".xlsx" else open_table(path, layout)


def _read_book(content: bytes) -> openpyxl.Workbook:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            is_small = sum(each.file_size for each in archive.infolist()) <= MAX_WORKBOOK_BYTES
        if is_small:
            return openpyxl.load_workbook(io.BytesIO(content), rich_text=True)
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, TypeError) as error:
        raise ValueError("its content: is not an XLSX workbook, or is locked with a password") from error
    raise ValueError(f"its content: is larger than the limit of {MAX_WORKBOOK_BYTES:,} bytes once it is unpacked")


def _to_cell(value: Any) -> Any:
    return (
        ILLEGAL_CHARACTERS_RE.sub(" ", plain(value))[:_LONGEST_CELL].strip() or None
        if isinstance(value, str)
        else value
    )


def _from_cell(value: Any) -> Any:
    if isinstance(value, datetime.datetime):
        return value.date()
    # A workbook holds 15 digits, and does not tell 8 from 8.00.
    return Decimal(f"{float(value):.15g}") if type(value) in (int, float, Decimal) else value


def _link(file: Path, table: Path) -> str:
    """Relative where it can be, so that the folder may move."""
    file, folder = file.resolve(), table.resolve().parent
    if file.drive != folder.drive:
        return file.as_uri()
    return urllib.parse.quote(os.fsencode(Path(os.path.relpath(file, folder)).as_posix()))
