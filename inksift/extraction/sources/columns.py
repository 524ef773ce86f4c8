"""Candidates for rows, such as line items, from the columns of a table in a text layer."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import regex

from ...documents.lines import Line, TextSpan
from ..amounts import PrintedAmount, find_amounts
from ..captions import Captions
from ..choosing import Candidate
from ..row_text import Row
from ..rules import Rule
from ..schema import FieldSpec
from ..values import Parsed, parse
from .printed_text import PrintedText, field_captions

# A table may end at any line of totals, and the rules choose where. Each later end is a little less likely.
_AT_FIRST_END, _LATER = 0.4, 0.9
_MOST_ENDS, _HEADING_WORDS = 30, 5
_CARRIED_OVER = Captions(
    {0: ["carried/brought forward/over", "übertrag", "report", "à reporter", "transport", "suma y sigue", "riporto"]}
)


@dataclass(frozen=True)
class _Header:
    """A table's header: all its `cells`, and for each of the schema's `columns` the cells that may head it."""

    cells: list[TextSpan]
    columns: dict[str, list[TextSpan]]

    def is_over(self, heads: Sequence[TextSpan], value: TextSpan) -> bool:
        """Return whether `value` is in the column of one of `heads`, whose heading may take up a further line."""
        nearest = max(self.cells, key=value.overlap, default=None)
        return nearest is not None and any(nearest.overlap(head) > 0 for head in heads)


@dataclass(frozen=True)
class _RowLine:
    """A `row` with its `line`, and the text of a rule that it has `broken`, if any."""

    line: Line
    row: Row
    broken: str = ""


def column_candidates(text: PrintedText, spec: FieldSpec, totals: Sequence[str]) -> list[Candidate]:
    """
    Read the rows of a table in a text layer.

    Args:
        text: The document's text layer.
        spec: The `rows` field. Without an amount or integer column, nothing is found.
        totals: The names of the fields whose captions may end the table.

    Returns:
        Alternative lists of rows for the rules to choose from: one for each line at which the table may end, and each
        printed column that may hold the rows' last number.
    """
    numeric = spec.numeric_columns
    if not numeric:
        return []
    ends = {each.place.line for each in text.captions if each.name in totals and _ends_table(each.place)}
    table = _Table(text, spec, numeric, _headers(text, field_captions(spec.fields)), ends)
    found = [each for from_right in range(3) for each in itertools.islice(table.lists(from_right), _MOST_ENDS)]
    candidates = []
    for at, lines in enumerate(found):
        first = TextSpan(lines[0].line, 0, len(lines[0].line.text))
        candidate = text.candidate(Parsed([each.row for each in lines]), first, _AT_FIRST_END * _LATER**at)
        doubts = [
            f"row {number} breaks the rule {each.broken}" for number, each in enumerate(lines, 1) if each.broken
        ][:1]
        doubts += [] if table.headers else ["the table has no known heading"]
        candidates.append(replace(candidate, doubts=tuple(doubts)))
    return candidates


def _headers(text: PrintedText, captions: Captions[tuple[str, bool]]) -> dict[Line, _Header]:
    """Map each line of a table header to that header. A header has no prices, and captions of two columns or more."""
    priced, headers = text.priced_lines, dict[Line, _Header]()
    for line in text.lines:
        if line in priced or line in headers or len(line.cells()) < 2 or not any(captions.in_line(line)):
            continue
        # A narrow column's caption takes two lines, and the others stand beside either, or between them.
        near = (each for each in text.lines_around(line, 1) if each not in priced and line.touches(each))
        short = (each for each in near if all(len(cell.words) <= _HEADING_WORDS for cell in each.cells()))
        # A lone cell without a caption is the start of the first row.
        lines = [each for each in short if len(each.cells()) > 1 or any(captions.in_line(each))] or [line]
        header = _Header([], {})
        for cell in (cell for each in lines for cell in each.cells()):
            found = {meanings[0][0]: cell.part(span) for span, meanings in captions.in_text(cell.text)}
            # Narrow columns' captions also run together into one cell.
            header.cells.extend(found.values() if len(found) > 1 else [cell])
            for name, place in found.items():
                header.columns.setdefault(name, []).append(place if len(found) > 1 else cell)
        headers |= dict.fromkeys(lines, header) if len(header.columns) > 1 else {}
    return headers


def _ends_table(caption: TextSpan) -> bool:
    """Return whether `caption` starts a line of totals. A description with the same word has more words around it."""
    return not caption.before and len(regex.findall(r"\p{L}{3,}", caption.rest_of_cell.partition("(")[0])) <= 1


def _is_carried_over(line: Line) -> bool:
    found = _CARRIED_OVER.in_line(line)
    return any(not regex.search(r"\p{L}", place.before + place.rest_of_cell) for place, _ in found)


@dataclass(frozen=True)
class _Table:
    """Reads the rows of `spec` from `text`. A line is a row if it has a price in the last `numeric` column."""

    text: PrintedText
    spec: FieldSpec
    numeric: list[str]
    headers: Mapping[Line, _Header]
    ends: set[Line]

    def lists(self, from_right: int) -> Iterator[list[_RowLine]]:
        """
        Yield the rows up to each possible end of the table.

        Several printed columns may have the last numeric column's caption. `from_right` picks one, counted from 0.
        """
        rows, given = list[_RowLine](), 0
        header = None if self.headers else _Header([], {})
        for line in self.text.lines:
            row = None
            if header and not _is_carried_over(line):
                heads = sorted(header.columns.get(self.numeric[-1], ()), key=lambda cell: -cell.box[2])
                if from_right < max(len(heads), 1):
                    row = self._row(line, header, heads[from_right:][:1])
            # A row may name its rate of tax, which does not make it a line of totals.
            is_end = line in self.ends and not (row and self._multiplies_out(row))
            may_be_end = row is not None and len(rows) > 1 and self._is_sum_of(row, rows)
            if (is_end or may_be_end) and len(rows) > given:
                given = len(rows)
                yield rows[:]
            if line in self.headers:
                header = self.headers[line]
            elif row and not is_end:
                rows.append(row)
        if len(rows) > given:
            yield rows

    def _multiplies_out(self, line: _RowLine) -> bool:
        """Return whether `line` has a figure in each numeric column, and they satisfy the rules of a row."""
        is_full = all(line.row[name] for name in self.numeric)
        return is_full and bool(self.spec.rules) and not line.broken

    def _is_sum_of(self, line: _RowLine, above: Sequence[_RowLine]) -> bool:
        """Return whether `line` may be a line of totals without a known caption, since it adds up those `above`."""
        last = self.numeric[-1]
        return line.row[last] == sum(each.row[last] or 0 for each in above)

    def _row(self, line: Line, header: _Header, last_heads: list[TextSpan]) -> _RowLine | None:
        amounts = list(find_amounts(line.text, self.text.locale, self.text.decimal_mark))
        numbers = [(each, TextSpan(line, *each.span)) for each in amounts if not each.is_percent]
        placed = [(each, place) for each, place in numbers if not last_heads or header.is_over(last_heads, place)]
        prices = [each for each, _ in placed if each.is_money]
        if last_heads and len(numbers) > 1 and line not in self.text.priced_lines:
            # Some tables print no cents.
            prices = [each for each, place in placed if place.text == place.cell.text]
        if not prices:
            return None
        row, others = Row(), [pair for pair in numbers if pair[0] is not prices[-1]]
        for name, column in self.spec.fields.items():
            heads = [each for each in header.columns.get(name, ()) if each not in last_heads]
            if name in self.numeric:
                own = (
                    prices
                    if name == self.numeric[-1]
                    else [each for each, place in others if header.is_over(heads, place)]
                )
                row[name] = value = own[-1].value if own else None
                if value is not None and column.type == "integer":
                    row[name] = None if value % 1 else int(value)
            else:
                parsed = parse(
                    column.type, self._text(line, header, heads), self.text.locale, column.choices, column.pattern
                )
                row[name] = parsed and parsed.value
        unheaded = [name for name in self.numeric[:-1] if name not in header.columns]
        if len(unheaded) == len(self.numeric) - 1 or None not in (
            row[name] for name in self.numeric if name not in unheaded
        ):
            row = self._by_arithmetic(
                row, unheaded, [each.value for each, place in others if place.text == place.cell.text]
            )
        return _RowLine(
            line, row, self._broken_rule(row, [each for each in amounts if each.value not in row.values()])
        )

    def _by_arithmetic(self, row: Row, unheaded: Sequence[str], numbers: Sequence[Decimal]) -> Row:
        """Fill the `unheaded` columns of `row` with `numbers` from its line, in order, if that satisfies its rules."""
        rules = [Rule.parse(each) for each in self.spec.rules]
        choices = itertools.combinations(numbers, len(unheaded)) if rules else ()
        filled = (row | dict(zip(unheaded, values, strict=True)) for values in choices)
        return next((each for each in filled if all(rule.holds(each) for rule in rules)), row)

    def _broken_rule(self, row: Row, others: Sequence[PrintedAmount]) -> str:
        """Return a rule that `row` breaks even if one of the `others` in its line is a discount or a charge on it."""
        last = self.numeric[-1]
        bases = [row[last]]
        for change in (sign * each.value for each in others for sign in (1, -1)):
            bases += [row[last] - change, row[last] / (1 + change / 100) if change != -100 else row[last]]
        rules = map(Rule.parse, self.spec.rules)
        return next(
            (rule.text for rule in rules if all(rule.holds(row | {last: each}) is False for each in bases)), ""
        )

    def _text(self, line: Line, header: _Header, heads: Sequence[TextSpan]) -> str:
        """
        Return a row's text in the column under `heads`, with the lines that it wraps into.

        Without a heading, the longest cell with words is taken.
        """

        def text_in(own: Line) -> str:
            worded = [cell for cell in own.cells() if regex.search(r"\p{L}{2}", cell.text)]
            if not heads:
                return max((cell.text for cell in worded), key=len, default="")
            return " ".join(cell.text for cell in worded if header.is_over(heads, cell) or cell.overlap(heads[0]) > 0)

        above, below = self._free_lines(line, -1), self._free_lines(line, 1)
        # If the first row's text starts above its figures, so does every row's, and the widest gap parts two rows.
        if not text_in(line) or any(map(text_in, self._over_first_row(header))):
            above, below = self._before_widest_gap(line, above, -1), self._before_widest_gap(line, below, 1)
        else:
            above = []
        # A further line with a colon is a detail, such as an article number.
        after = itertools.takewhile(lambda text: text and ":" not in text, map(text_in, below))
        return " ".join(filter(None, [*map(text_in, reversed(above)), text_in(line), *after]))

    def _over_first_row(self, header: _Header) -> list[Line]:
        if not header.cells:
            return []
        after = self.text.lines[self.text.lines.index(header.cells[0].line) :]
        first = next((line for line in after if line in self.text.priced_lines), None)
        return self._free_lines(first, -1) if first else []

    def _free_lines(self, row: Line, step: int) -> list[Line]:
        """Return the lines without figures that follow `row` closely, upwards if `step` is -1 and downwards if 1."""
        at = self.text.lines.index(row)
        pairs = itertools.pairwise(self.text.lines[at::step])
        close = itertools.takewhile(lambda pair: pair[0].touches(pair[1]) and not self._is_taken(pair[1]), pairs)
        return [line for _, line in close]

    def _before_widest_gap(self, row: Line, free: list[Line], step: int) -> list[Line]:
        """Return those of the `free` lines beside `row` that are its own, if another row follows them closely."""
        chain = self.text.lines[self.text.lines.index(row) :: step][: len(free) + 2]
        is_row = chain[-1] in self.text.priced_lines and chain[-1] not in self.ends
        if not (free and is_row and chain[-2].touches(chain[-1])):
            return free
        gaps = [abs(one.words[0].middle - other.words[0].middle) for one, other in itertools.pairwise(chain)]
        return free[: gaps.index(max(gaps))]

    def _is_taken(self, line: Line) -> bool:
        return line in self.headers or line in self.ends or line in self.text.priced_lines
