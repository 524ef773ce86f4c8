"""A job's output table as CSV or JSON Lines, in which a row that does not change keeps its exact text."""

import contextlib
import csv
import io
import json
import re
from abc import abstractmethod
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import babel
import babel.numbers

from .coercion import is_coerced
from .csv_files import as_text_cell, from_text_cell, parse_table
from .result_table import BATCH, Change, ResultTable, Row, TableLayout, TableLine, loosely, plain

_OPEN_CELL = r'"(?:[^"]|"")*'
_CELL = rf'(?:{_OPEN_CELL}"|[-+.\de]+)'


class TextTable(ResultTable):
    """Base class of the text formats, CSV and JSON Lines. Rows that do not change keep their exact text."""

    # The byte-order mark that starts a file, if any, and the line ending of a row.
    _mark: str
    _line_end: str

    def _load(self, content: bytes) -> list[TableLine]:
        whole = self._without_cut_row(content)
        self._content, self._head, self._encoding, self.is_saved = whole, "", "utf-8", bool(whole) and whole == content
        return self._parse(whole)

    def _changed(self, changes: Sequence[Change]) -> bytes | None:
        is_edited = self._widen()
        last = self.lines[-1].text if self.lines else self._head
        ending = "" if not last or last.endswith("\n") else "\n" if last.endswith("\r") else self._line_end
        added = []
        for cells, line, *_ in changes:
            if line is None:
                added.append(line := TableLine(own := self._own(cells), self._format(own)))
            elif own := self._own(cells):
                line.values |= own
                line.text, is_edited = self._format(line.values), True
        if added and not self.lines:
            self._head += ending
        elif added and not self.lines[-1].text.endswith("\n"):
            self.lines[-1].text += ending
        self.lines += added
        if is_edited or not self._content or not _can_encode(added, self._encoding):
            # A table that the user saved in another encoding keeps it, as long as that can encode all its rows.
            if self._encoding == "ascii" or not _can_encode(self.lines, self._encoding):
                self._encoding = "utf-8"
            mark = self._mark if self._encoding.startswith("utf") else ""
            self._content = (mark + self._head + "".join(line.text for line in self.lines)).encode(self._encoding)
        elif added:
            self._content += (ending + "".join(line.text for line in added)).encode(self._encoding)
        return self._content if added or is_edited or not self.is_saved else None

    def _widen(self) -> bool:
        """Add the `lacking` columns to the header, and return whether there were any."""
        return False

    @abstractmethod
    def _without_cut_row(self, content: bytes) -> bytes:
        """Return `content` without its last row if that row was only partly written."""

    @abstractmethod
    def _parse(self, content: bytes) -> list[TableLine]: ...

    @abstractmethod
    def _format(self, values: Row) -> str: ...


class CsvTable(TextTable):
    """
    An output table in CSV. An existing file keeps its delimiter.

    Args:
        path: The table's file, which need not exist yet.
        layout: The columns that inksift writes, and their roles.
        locale: The locale whose conventions Excel expects. It decides the decimal mark and a new file's delimiter.
    """

    # Without the byte-order mark, Excel reads a file in the system's legacy encoding.
    _mark, _line_end = "\ufeff", "\r\n"

    def __init__(self, path: Path, layout: TableLayout, locale: babel.Locale | None = None) -> None:
        self._has_decimal_comma = locale is not None and babel.numbers.get_decimal_symbol(locale) == ","
        self._new_delimiter = ";" if self._has_decimal_comma or (locale and locale.territory in ("CH", "LI")) else ","
        super().__init__(path, layout)

    def shows(self, value: Any, cell: Any) -> bool:
        """Return whether `cell` stands for `value`, allowing for what a spreadsheet does when it saves a CSV."""
        written, found = plain(self._spelt(value)), plain(cell)
        is_mangled = "?" in found and not written.isascii() and loosely(written) == loosely(found)
        return (
            written.split() == found.split() or is_mangled or (isinstance(value, str) and is_coerced(written, found))
        )

    def _widen(self) -> bool:
        if not (added := self.lacking):
            return False
        # Notes may stand to the right of the header's last name.
        widest = max([len(self.columns), *(len(line.values) for line in self.lines)])
        unnamed = [f"#{at}" for at in range(len(self.columns), widest)]
        self.columns += unnamed + added
        self._head = self._delimiter.join([self._head.rstrip("\r\n"), *[""] * len(unnamed), *added]) + self._line_end
        return True

    def _spelt(self, value: Any) -> Any:
        if isinstance(value, Decimal) and self._has_decimal_comma and self._delimiter != ",":
            return f"{value:f}".replace(".", ",")
        return "true" if value is True else value

    def _header(self, columns: Sequence[str], delimiter: str = ",") -> bytes:
        return (self._mark + delimiter.join(columns)).encode()

    def _without_cut_row(self, content: bytes) -> bytes:
        columns = self.layout.columns
        if (self._header(columns) + b"\r\n").startswith(content):
            return content if content.endswith(b"\n") else b""
        (whole, _, last), before = content.rpartition(b"\n"), columns.index("settings")
        is_ours = content.startswith(self._header(columns[: before + 1])) and whole.count(b'"') % 2 == 0
        # Match a row that is quoted as inksift writes it, and ends inside a cell or before the `settings` column. A
        # row of exactly three cells is kept, since the user may have typed it.
        cut = rf'(?=")(?!(?:{_CELL},){{2}}{_CELL}\Z)'
        cut += rf"(?:(?:{_CELL},)*{_OPEN_CELL}|(?:{_CELL},){{0,{before - 1}}}{_CELL},?)"
        return whole + b"\n" if is_ours and re.fullmatch(cut.encode(), last) else content

    def _parse(self, content: bytes) -> list[TableLine]:
        content = content or self._header(self.layout.columns, self._new_delimiter) + b"\r\n"
        table = parse_table(content, self.layout.is_header)
        if table is None:
            raise ValueError(self.layout.no_header)
        self._head, self._encoding, self._delimiter = table.head, table.encoding, table.delimiter
        self.columns = self.layout.own_names(table.columns)
        return [TableLine(dict(map(self._named, enumerate(each.cells))), each.text) for each in table.records]

    def _named(self, placed: tuple[int, str]) -> tuple[str, str]:
        at, cell = placed
        name = self.columns[at] if at < len(self.columns) else f"#{at}"
        return name, from_text_cell(cell) if name in self.layout.columns else cell

    def _format(self, values: Row) -> str:
        cells = []
        for name in dict.fromkeys([*self.columns, *values]):
            value = self._spelt(values.get(name))
            cells.append(
                as_text_cell(plain(value)) if name in self.layout.columns and isinstance(value, str) else value
            )
        # Quote all text, or a spreadsheet that splits at a different delimiter could start a new cell inside it.
        csv.writer(line := io.StringIO(), delimiter=self._delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
        return line.getvalue()


class JsonLinesTable(TextTable):
    """An output table in JSON Lines, with one object per row."""

    _mark, _line_end = "", "\n"

    def _without_cut_row(self, content: bytes) -> bytes:
        last = content.rpartition(b"\n")[2]
        with contextlib.suppress(ValueError):
            json.loads(last.decode(errors="replace"))
            return content
        # A flat row that ends in a closing brace is complete, so its invalid JSON is the user's typo. A nested row has
        # inner braces, so the same test cannot be used for it.
        is_whole = self.layout is BATCH and re.search(rb'[\w" \]]}\s*\Z', last)
        is_cut = b'{"file":'.startswith(last[:8]) and not is_whole
        return content.removesuffix(last) if is_cut else content

    def _parse(self, content: bytes) -> list[TableLine]:
        lines = []
        for number, line in enumerate(content.splitlines(keepends=True), start=1):
            try:
                values = json.loads(text) if (text := line.decode("utf-8-sig")).strip() else {}
            except ValueError as error:
                raise ValueError(f"line {number}: {self.layout.refusal}, or no longer JSON in UTF-8") from error
            if text.strip() and not (
                isinstance(values, dict) and {*self.layout.required} - {"error"} <= values.keys()
            ):
                raise ValueError(f"line {number}: {self.layout.refusal}")
            lines.append(TableLine(values, text))
        return lines

    def _format(self, values: Row) -> str:
        return json.dumps(values) + "\n"


def _can_encode(lines: Sequence[TableLine], encoding: str) -> bool:
    text = "".join(line.text for line in lines)
    return text.encode(encoding, "replace").decode(encoding) == text


def open_table(path: Path, layout: TableLayout = BATCH, locale: babel.Locale | None = None) -> ResultTable:
    """
    Create the CSV or JSON Lines table for `path`, chosen by its suffix. Call `refresh` on it to read the file.

    Args:
        path: The table's file, which must end in `.csv` or `.jsonl`.
        layout: The table's layout, by default that of `inksift batch`.
        locale: The locale that decides the decimal mark and the delimiter of a CSV file.
    """
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise ValueError(f"{path}: the output must end in .jsonl or .csv")
    return CsvTable(path, layout, locale) if path.suffix.lower() == ".csv" else JsonLinesTable(path, layout)
