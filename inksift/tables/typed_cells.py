"""Reading what a person has typed as a field's value. Unlike a document's text, all of it must be that value."""

import datetime
import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

import babel
import babel.numbers

from ..documents.words import normalized
from ..extraction.schema import FieldSpec, Term
from ..extraction.values import Parsed, find_values
from .result_table import plain

_DAY_ZERO = datetime.date(1899, 12, 30)
_YES_NO = {"yes": True, "true": True, "no": False, "false": False}


def typed_cell(name: str, spec: FieldSpec, cell: Any, locale: babel.Locale | None) -> Parsed | None:
    """
    Parse a table's cell, or an entry on the review page, as a value of its field's type.

    Args:
        name: The field's name, for error messages.
        spec: The field's definition.
        cell: The cell's content. For a list field, this is a list of dicts.
        locale: The locale in which to read numbers and dates, if known.

    Returns:
        The parsed value, or `None` if the cell is empty. An entry that could mean two things has a `doubt`, or is a
        date that can be `swapped`.

    Raises:
        ValueError: If the cell is not a valid amount, integer, date, choice, yes/no or list, as the field requires.
            A code that cannot be parsed, such as an IBAN, is returned as text with a doubt.
    """
    text = plain(cell)
    if not text:
        return None
    if spec.fields:
        return _rows(name, spec, cell, locale)
    if spec.type in ("text", "identifier"):
        return Parsed(text)
    if spec.type in ("currency", "iban", "vat_number"):
        code = _whole(spec.type, text, locale) or _whole(spec.type, text.upper(), locale)
        return code or Parsed(text, doubt=f"what was typed is no {spec.type.replace('_', ' ')}")
    if spec.type == "date":
        found = Parsed(cell) if isinstance(cell, datetime.date) else _date(text, locale)
    elif spec.type == "yes_no":
        found = Parsed(_YES_NO[text.lower()]) if text.lower() in _YES_NO else None
    elif spec.type == "choice":
        found = next((Parsed(each) for each in spec.choices if each.casefold() == text.casefold()), None)
    else:
        found = _number(name, spec, cell, locale)
    if found is None:
        expected = "a number" if spec.type in ("amount", "integer") else f"of the type {spec.type}"
        raise ValueError(f"{name} is {text!r}, which is not {expected}")
    return found


def _rows(name: str, spec: FieldSpec, cell: Any, locale: babel.Locale | None) -> Parsed:
    if not (isinstance(cell, list) and all(isinstance(row, dict) for row in cell)):
        raise ValueError(f"{name} must be a list of rows")
    typed = [{key: typed_cell(key, own, row.get(key), locale) for key, own in spec.fields.items()} for row in cell]
    doubts = (each.doubt for row in typed for each in row.values() if each and each.doubt)
    return Parsed([{key: each and each.value for key, each in row.items()} for row in typed], doubt=next(doubts, None))


def _whole(kind: str, text: str, locale: babel.Locale | None, mark: str | None = None) -> Parsed | None:
    """Return the value of the type `kind` that takes up all of `text`, if there is one."""
    text = normalized(text)
    return next((each for each, span in find_values(kind, text, locale, mark) if span == (0, len(text))), None)


def _date(text: str, locale: babel.Locale | None) -> Parsed | None:
    # Programs add midnight to a date that they save.
    text = re.sub(r"[ T]0?0:00[:.0Z]*$", "", text)
    if re.fullmatch(r"[2-6]\d{4}", text):
        # A spreadsheet saves a date that has lost its format as a count of days.
        return Parsed(_DAY_ZERO + datetime.timedelta(int(text)), doubt="it was read as a spreadsheet's count of days")
    found = _whole("date", text, locale)
    if found and re.fullmatch(r"\d\d\W+(0?[1-9]|1[0-2])\W+([0-2]\d|3[01])", text):
        return replace(found, doubt="the year may be first or last")
    return found


def _number(name: str, spec: FieldSpec, cell: Any, locale: babel.Locale | None) -> Parsed | None:
    text = plain(cell)
    # Unlike a document, a spreadsheet may write a number with an exponent.
    if type(cell) in (int, float, Decimal) or re.fullmatch(r"-?\d([.,]\d+)?[eE][-+]?\d\d?", text):
        number = Decimal(text.replace(",", "."))
        if not number.is_finite() or (spec.type == "integer" and number != number.to_integral()):
            return None
        return Parsed(int(number) if spec.type == "integer" else number)
    if _may_be_thousands(text, spec, locale):
        raise ValueError(f"{name} is {text!r}; write {text.replace('.', '')} or {text.replace('.', ',')}")
    # A CSV that is separated by commas has decimal points in any locale.
    mark = "." if re.fullmatch(r"-?\d+\.\d+", text) else None
    return None if "%" in text else _whole(spec.type, text, locale, mark)


def _may_be_thousands(text: str, spec: FieldSpec, locale: babel.Locale | None) -> bool:
    """Return whether `text` is like 1.234 where a point groups thousands. Prices and quantities may have decimals."""
    is_grouped = locale is not None and babel.numbers.get_group_symbol(locale) == "."
    has_decimals = spec.term in (Term.QUANTITY, Term.PRICE)
    return is_grouped and not has_decimals and bool(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text))
