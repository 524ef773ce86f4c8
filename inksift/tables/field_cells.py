"""The layouts of the tables of `inksift extract`, and conversion between extracted records and table cells."""

import datetime
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import babel
import babel.numbers

from ..extraction.record import Extraction, Record, as_dict, jsonable
from ..extraction.schema import FieldSpec, Schema, Term
from ..extraction.values import Parsed, parse
from .result_table import Row, TableLayout, plain

# A file may hold several documents. These columns give a row's document number, counted from 1, and its pages.
PART, PAGES = "file (part)", "file (pages)"
_COMMAND = "extract with this schema"


def printed_column(name: str) -> str:
    """Return the name of the column that holds the field `name` as it is printed on the document."""
    return f"{name} (printed)"


def currency_column(name: str) -> str:
    """Return the name of the column that holds the currency of the amount field `name`."""
    return f"{name} (currency)"


def flat_layout(schema: Schema) -> TableLayout:
    """
    Return the layout of an XLSX or CSV table for `schema`, which has one column per field.

    The values come first, because they are what people read. The cell of a list field, such as line items, holds only
    the number of its rows.
    """
    names, types = tuple(schema.fields), {name: spec.type for name, spec in schema.fields.items()}
    printed = [printed_column(name) for name in names if types[name] in ("amount", "date", "integer")]
    currencies = [currency_column(name) for name in names if types[name] == "amount"]
    columns = ("file", *names, *currencies, "review", "doubts", *printed, PART, PAGES, "error", "settings")
    results = (*names, "review", "error", "doubts", *currencies)
    return TableLayout(_COMMAND, columns, ("file", *names), PART, names, results, first_key="1")


def nested_layout(schema: Schema) -> TableLayout:
    """Return the layout of a JSON Lines table for `schema`, which nests all fields under the key `fields`."""
    columns, names = ("file", "fields", "review", "part", "pages", "error", "settings"), tuple(schema.fields)
    results, later = (*names, "review", "error"), ("part", "pages")
    return TableLayout(
        "extract", columns, ("file", "fields"), "part", names, results, None, "1", later, is_nested=True
    )


def list_layout(name: str, spec: FieldSpec) -> TableLayout:
    """Return the layout of the separate table that holds the rows of the list field `name`, defined by `spec`."""
    names = tuple(spec.fields)
    columns = ("file", "row", *names, "review", PART, "settings")
    return TableLayout(_COMMAND, columns, ("file", "row"), "row", names, (*names, "review"), name)


def list_path(output: Path, name: str) -> Path:
    """Return the file that holds the rows of the list field `name`: `output` itself for XLSX, else a sibling file."""
    return output if output.suffix.lower() == ".xlsx" else output.with_stem(f"{output.stem}.{name}")


def flat_row(part: int, found: Extraction) -> Row:
    """
    Return the XLSX or CSV row for `found`, which is document number `part` of its file.

    A page range is written as `1 to 2`, because a spreadsheet would take `1-2` for a date.
    """
    record: Record = found.record
    row: Row = {name: len(each.value) if isinstance(each.value, list) else each.value for name, each in record.items()}
    flagged = {name: each.doubts for name, each in record.items() if each.doubts}
    row["review"] = ", ".join(flagged)
    row["doubts"] = "; ".join(f"{name}: {', '.join(each)}" for name, each in flagged.items())
    row |= {printed_column(name): each.text for name, each in record.items()}
    row |= {currency_column(name): each.parsed and each.parsed.currency for name, each in record.items()}
    return as_cells(row) | {
        PART: part,
        PAGES: " to ".join(dict.fromkeys(map(str, found.pages[:1] + found.pages[-1:]))),
    }


def nested_row(part: int, found: Extraction) -> Row:
    """Return the JSON Lines row for `found`, which is document number `part` of its file."""
    return jsonable(as_dict(found.record)) | {"part": part, "pages": list(found.pages)}


def as_cells(values: Row) -> Row:
    """Return `values` with each boolean replaced by `yes` or `no`."""
    return {name: ("yes" if each else "no") if isinstance(each, bool) else each for name, each in values.items()}


def typed_cell(name: str, spec: FieldSpec, cell: Any, locale: babel.Locale | None) -> Parsed | None:
    """
    Parse a table cell as a value of its field's type.

    Args:
        name: The field's name, for error messages.
        spec: The field's definition.
        cell: The cell's content. For a list field, this is a list of dicts.
        locale: The locale in which to read numbers and dates, if known.

    Returns:
        The parsed value, or `None` if the cell is empty.

    Raises:
        ValueError: If the cell is not a valid amount, integer, date, choice, yes/no or list, as the field requires.
            For any other type, a cell that cannot be parsed is returned as text.
    """
    if not (text := plain(cell)):
        return None
    if spec.fields:
        if not (isinstance(cell, list) and all(isinstance(row, dict) for row in cell)):
            raise ValueError(f"{name} must be a list of rows")
        typed = ({key: typed_cell(key, own, row.get(key), locale) for key, own in spec.fields.items()} for row in cell)
        return Parsed([{key: each and each.value for key, each in row.items()} for row in typed])
    if spec.type == "amount" and type(cell) in (int, float):
        return Parsed(Decimal(text))
    if (spec.type, type(cell)) in (("amount", Decimal), ("date", datetime.date)):
        return Parsed(cell)
    if spec.type in ("amount", "integer"):
        # Unlike a document, a spreadsheet may write a number with an exponent, or an error such as #DIV/0!.
        if re.fullmatch(r"-?\d([.,]\d+)?[eE][-+]?\d\d?", text):
            return Parsed(Decimal(text.replace(",", ".")))
        if text.startswith(("#", "=")) or re.search(r"\d[^\d]*[^\W\d][^\d]*\d", text):
            raise ValueError(f"{name} is {text!r}, which is not a number")
    if spec.type in ("amount", "integer") and _may_be_thousands(text, spec, locale):
        raise ValueError(f"{name} is {text!r}; write {text.replace('.', '')} or {text.replace('.', ',')}")
    # A CSV that is separated by commas has decimal points in any locale.
    mark = "." if re.fullmatch(r"-?\d+\.\d+", text) else None
    found = (
        None
        if spec.type in ("text", "identifier")
        else parse(spec.type, text, locale, spec.choices, decimal_mark=mark)
    )
    if found is None and spec.type in ("amount", "integer", "date", "choice", "yes_no"):
        raise ValueError(f"{name} is {text!r}, which is not of the type {spec.type}")
    return found or Parsed(text)


def _may_be_thousands(text: str, spec: FieldSpec, locale: babel.Locale | None) -> bool:
    """
    Return whether `text` is like 1.234 where a point groups thousands. Unit prices and quantities may
    have three decimals, so there it is a decimal point.
    """
    is_grouped = locale is not None and babel.numbers.get_group_symbol(locale) == "."
    has_decimals = spec.term in (Term.QUANTITY, Term.PRICE)
    return is_grouped and not has_decimals and bool(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text))
