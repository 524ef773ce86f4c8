"""Rows as a model writes them: a line for each, with its cells in the order of the columns."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import babel

from .amounts import find_amounts, usual_decimal_mark
from .schema import FieldSpec
from .values import normalized, parse

MAX_ROW_TOKENS = 400

Row = dict[str, Any]


def rows_question(name: str, spec: FieldSpec) -> str:
    """What a model is asked for the field of rows `name`."""
    if spec.question:
        return spec.question[0]
    columns = " | ".join(each.caption(column) for column, each in spec.fields.items())
    return f"List the {spec.caption(name)}, one on each line, as: {columns}"


def rows_as_text(rows: Sequence[Mapping[str, Any]], spec: FieldSpec) -> str:
    """The answer that `parse_rows` reads back as `rows`."""
    cells = ([str(cell) if (cell := row.get(name)) is not None else "" for name in spec.fields] for row in rows)
    return "\n".join(" | ".join(" ".join(cell.replace("|", "/").split()) for cell in row) for row in cells)


def parse_rows(text: str, is_cut: bool, spec: FieldSpec, locale: babel.Locale | None) -> list[Row]:
    """The rows in an answer. Of one that `is_cut` short by the limit on its length, the last is incomplete."""
    lines = re.split("\n" if "\n" in text or "|" in text else ";", text)[: -1 if is_cut else None]
    mark = usual_decimal_mark(map(normalized, lines)) or "."
    rows = (_row(re.sub(r"^\s*(?:[-*•]|\d+[.)])\s+", "", line).strip(), spec, locale, mark) for line in lines)
    return [row for row in rows if row]


def _row(line: str, spec: FieldSpec, locale: babel.Locale | None, mark: str) -> Row | None:
    cells = [cell.strip() for cell in line.split("|")]
    cells = cells[1:-1] if len(cells) == len(spec.fields) + 2 else cells
    if len(cells) != len(spec.fields):
        # A small model copies a line as it is printed, where the name comes first and the last column last.
        line = normalized(line.replace("|", " "))
        prices = [each.span for each in find_amounts(line, locale) if each.is_money] if len(spec.fields) > 1 else []
        cells = [line[: prices[0][0] if prices else None].strip(" :,-."), *[""] * (len(spec.fields) - 1)]
        cells[-1] = line[slice(*prices[-1])] if prices else cells[-1]
    parsed = (
        parse(each.type, cell, locale, each.choices, each.pattern, mark)
        for each, cell in zip(spec.fields.values(), cells, strict=True)
    )
    row = {name: each and each.value for name, each in zip(spec.fields, parsed, strict=True)}
    _, *others = values = [value is not None for value in row.values()]
    return row if values[0] and (any(others) or not others) else None
