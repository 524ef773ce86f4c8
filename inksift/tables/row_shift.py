"""Adjusting a workbook's references to rows that have been inserted into one of its sheets."""

import re
from dataclasses import dataclass

from openpyxl.formula import Tokenizer

_RANGE = re.compile(r"(\$?[A-Z]{1,3}\$?)(\d+)(?:(:\$?[A-Z]{1,3}\$?)(\d+))?")


@dataclass(frozen=True)
class RowShift:
    """The insertion of `count` rows above the row `at` of the sheet `title`, into a table that starts at `header`."""

    title: str
    header: int
    at: int
    count: int

    def row(self, number: int) -> int:
        """Return the new number of the row that had this `number`."""
        return number + self.count * (number >= self.at)

    def ranges(self, text: str) -> str:
        """Return `text`, which has cells and ranges of the sheet with spaces between them, after the insertion."""
        return _RANGE.sub(self._shifted, text)

    def formula(self, text: str, is_on_sheet: bool) -> str:
        """Return the formula `text` after the insertion. It needs no sheet's name if it `is_on_sheet` itself."""
        tokens = Tokenizer(f"={text}").items
        for token in tokens:
            sheet, mark, cells = token.value.rpartition("!")
            is_own = sheet.strip("'").replace("''", "'") == self.title if mark else is_on_sheet
            if is_own and token.subtype == token.RANGE and _RANGE.fullmatch(cells):
                token.value = sheet + mark + self.ranges(cells)
        return "".join(token.value for token in tokens)

    def _shifted(self, match: re.Match[str]) -> str:
        left, top, right, bottom = match.groups()
        if bottom is None:
            return f"{left}{self.row(int(top))}"
        is_whole_column = int(top) <= self.header + 1 and int(bottom) == self.at - 1
        return f"{left}{self.row(int(top))}{right}{self.row(int(bottom)) + self.count * is_whole_column}"
