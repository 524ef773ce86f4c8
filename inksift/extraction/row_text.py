"""The text format in which a model writes rows: one line for each, with `|` between the cells in column order."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import babel

from ..documents.words import normalized
from .amounts import PrintedAmount, find_amounts, usual_decimal_mark
from .rules import Rule
from .schema import FieldSpec
from .values import parse

MAX_ROW_TOKENS = 400

Row = dict[str, Any]


def rows_question(name: str, spec: FieldSpec) -> str:
    """Return the question that asks a model to list the rows of the field `name`, which `spec` defines."""
    if spec.question:
        return spec.question[0]
    columns = " | ".join(each.caption(column) for column, each in spec.fields.items())
    return f"List the {spec.caption(name)}, one on each line, as: {columns}"


def rows_as_text(rows: Sequence[Mapping[str, Any]], spec: FieldSpec) -> str:
    """Format `rows`, in the column order of `spec`, as the answer that `parse_rows` reads back."""
    cells = ([str(cell) if (cell := row.get(name)) is not None else "" for name in spec.fields] for row in rows)
    return "\n".join(" | ".join(" ".join(cell.replace("|", "/").split()) for cell in row) for row in cells)


def parse_rows(text: str, is_cut: bool, spec: FieldSpec, locale: babel.Locale | None) -> list[Row]:
    """
    Parse a model's answer into rows, skipping the lines that hold none.

    Args:
        text: The answer.
        is_cut: Whether it reached the token limit. The model has then usually run into a loop, so repeated lines and
            the unfinished last one are dropped.
        spec: The `rows` field, which defines the columns.
        locale: The document's locale, if it is known.

    Returns:
        A dict for each row, by column name. A cell that could not be read is `None`.
    """
    lines = re.split("\n" if "\n" in text or "|" in text else ";", text)
    lines = list(dict.fromkeys(lines[:-1])) if is_cut else lines
    mark = usual_decimal_mark(map(normalized, lines)) or "."
    rows = (_row(re.sub(r"^\s*(?:[-*•]|\d+[.)])\s+", "", line).strip(), spec, locale, mark) for line in lines)
    return [row for row in rows if row]


def _row(line: str, spec: FieldSpec, locale: babel.Locale | None, mark: str) -> Row | None:
    cells, (first, *_, last) = line.split("|"), [*spec.fields, *list(spec.fields)[-1:]]
    cells = cells[1:-1] if len(cells) == len(spec.fields) + 2 and not cells[0].strip() else cells
    row: Row = dict.fromkeys(spec.fields)
    if len(cells) == len(spec.fields):
        for (name, column), cell in zip(spec.fields.items(), cells, strict=True):
            parsed = parse(column.type, cell, locale, column.choices, column.pattern, mark)
            row[name] = parsed and parsed.value
        is_priced = spec.fields[last].type != "amount" or _prices(cells[-1], locale, mark)
        if is_priced and not any(Rule.parse(rule).holds(row) is False for rule in spec.rules):
            return row if row[first] is not None else None
    # A small model often copies the printed table's columns instead of those asked for. So take the first cell as the
    # name, and the last price as the amount.
    line = normalized(line)
    if spec.fields[last].type != "amount" or not (prices := _prices(line, locale, mark)):
        return row if row[first] is not None and row[last] is not None else None
    title = parse("text", line[: prices[0].span[0]].strip(" |").partition("|")[0].strip(" :,-."))
    return dict.fromkeys(spec.fields) | {first: title.value, last: prices[-1].value} if title else None


def _prices(text: str, locale: babel.Locale | None, mark: str) -> list[PrintedAmount]:
    return [each for each in find_amounts(normalized(text), locale, mark) if each.is_money]
