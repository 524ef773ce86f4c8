"""Candidates for rows, such as line items, from the columns of a table in a text layer."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import regex

from ...documents.lines import Line, TextSpan, block_under
from ..amounts import find_amounts
from ..captions import Captions
from ..choosing import Candidate
from ..row_text import Row, completed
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
    numeric = [name for name, column in spec.fields.items() if column.type in ("amount", "integer")]
    if not numeric:
        return []
    ends = {each.place.line for each in text.captions if each.name in totals and _ends_table(each.place)}
    table = _Table(text, spec, numeric, _headers(text, field_captions(spec.fields)), ends)
    found = [each for from_right in range(2) for each in itertools.islice(table.lists(from_right), _MOST_ENDS)]
    candidates = (
        text.candidate(Parsed(rows), first, _AT_FIRST_END * _LATER**at) for at, (rows, first) in enumerate(found)
    )
    return [
        each if table.headers else replace(each, doubts=("the table has no known heading",)) for each in candidates
    ]


def _headers(text: PrintedText, captions: Captions[tuple[str, bool]]) -> dict[Line, _Header]:
    """Map each line of a table header to that header. A header has no prices, and captions of two columns or more."""
    priced, headers = text.priced_lines, dict[Line, _Header]()
    for line in text.lines:
        if line in priced or line in headers or len(line.cells()) < 2 or not any(captions.in_line(line)):
            continue
        # A narrow column's caption takes two lines, and the others stand beside either, or between them.
        near = (each for each in text.lines_around(line, 1) if each not in priced and line.touches(each))
        lines = [each for each in near if all(len(cell.words) <= _HEADING_WORDS for cell in each.cells())] or [line]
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

    def lists(self, from_right: int) -> Iterator[tuple[list[Row], TextSpan]]:
        """
        Yield the rows up to each possible end of the table, with the span of the first row.

        Several printed columns may have the last numeric column's caption. `from_right` picks one, counted from 0.
        """
        lines, rows, given = list[Line](), list[Row](), 0
        header = None if self.headers else _Header([], {})
        for line in [*self.text.lines, None]:
            if (line is None or line in self.ends) and len(rows) > given:
                yield rows[: (given := len(rows))], TextSpan(lines[0], 0, len(lines[0].text))
            elif line and line in self.headers:
                header = self.headers[line]
            elif line and header and line not in self.ends and not _is_carried_over(line):
                heads = sorted(header.columns.get(self.numeric[-1], ()), key=lambda cell: -cell.box[2])
                if from_right < max(len(heads), 1) and (row := self._row(line, header, heads[from_right:][:1])):
                    lines.append(line)
                    rows.append(row)

    def _row(self, line: Line, header: _Header, last_heads: list[TextSpan]) -> Row | None:
        amounts = find_amounts(line.text, self.text.locale, self.text.decimal_mark)
        numbers = [(each, TextSpan(line, *each.span)) for each in amounts if not each.is_percent]
        prices = [
            each for each, place in numbers if each.is_money and (not last_heads or header.is_over(last_heads, place))
        ]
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
        return completed(row, [each.value for each, _ in others], self.spec)

    def _text(self, line: Line, header: _Header, heads: Sequence[TextSpan]) -> str:
        """
        Return a row's text in the column under `heads`. It may start a line higher or lower, and wrap.

        Without a heading, the row's longest cell with words is taken.
        """

        def cells(own: Line) -> list[TextSpan]:
            worded = [cell for cell in own.cells() if regex.search(r"\p{L}{2}", cell.text)]
            if not heads:
                return sorted(worded, key=lambda cell: len(cell.text))[-1:]
            return [cell for cell in worded if header.is_over(heads, cell) or cell.overlap(heads[0]) > 0]

        free = (each for each in self.text.lines_around(line, 1) if not self._is_taken(each))
        if not (found := cells(line) or next(filter(None, map(cells, free)), [])):
            return ""
        # A further line with a colon is a detail, such as an article number.
        block = itertools.pairwise([found[0], *block_under(found[0], self.text.lines)])
        wrapped = itertools.takewhile(
            lambda pair: (
                pair[0].line.touches(pair[1].line) and not (":" in pair[1].text or self._is_taken(pair[1].line))
            ),
            block,
        )
        return " ".join(cell.text for cell in [*found, *(under for _, under in wrapped)])

    def _is_taken(self, line: Line) -> bool:
        return line in self.headers or line in self.ends or line in self.text.priced_lines
