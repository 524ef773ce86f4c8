"""Recognising what a spreadsheet makes of a text that looks like a number or a date, which nobody has typed."""

import re
from decimal import Decimal

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:E[-+]?\d{1,3})?", re.IGNORECASE)
_DATE = re.compile(r"(\d{1,4}|[^\W\d]{3,9})(?:[-/. ]{1,2}(?:\d{1,4}|[^\W\d]{3,9})){1,2}")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
# A spreadsheet keeps this many digits of a number.
_DIGITS = 15


def is_coerced(text: str, cell: str) -> bool:
    """Return whether `cell` is what a spreadsheet saves for `text`: 100000 for `1E5`, or `4-Mar` for `03-04`."""
    if text.lower() in ("true", "false"):
        return text.lower() == cell.lower()
    return _is_same_number(text, cell) or _is_same_date(text, cell)


def _is_same_number(text: str, cell: str) -> bool:
    written, saved = (each.replace(",", ".") for each in (text, cell))
    if not (_NUMBER.fullmatch(written) and _NUMBER.fullmatch(saved)):
        return False
    value, found = Decimal(written), Decimal(saved)
    if "e" in saved.lower():
        # A narrow column shows, and saves, only the first digits.
        return abs(value - found) <= Decimal(1).scaleb(int(found.as_tuple().exponent)) / 2
    # A spreadsheet drops zeros and never adds them, so `0042` for `42` was typed.
    is_padded = bool(re.match(r"0\d", saved))
    return not is_padded and abs(value - found) < Decimal(1).scaleb(value.adjusted() + 1 - _DIGITS)


def _is_same_date(text: str, cell: str) -> bool:
    if _NUMBER.fullmatch(text) or not (_DATE.fullmatch(text) and _DATE.fullmatch(cell)):
        return False
    written, saved = _date_parts(text), _date_parts(cell)
    # Two parts in another order but the same form were swapped by a person.
    is_reformatted = re.sub(r"\d", "0", text) != re.sub(r"\d", "0", cell)
    return is_reformatted and bool(written) and all(saved.count(each) >= written.count(each) for each in written)


def _date_parts(text: str) -> list[int]:
    """Return the numbers in a date, without the century, or none if it cannot be a date."""
    parts = []
    for part in re.findall(r"\d+|[^\W\d]+", text.lower()):
        if part[:3] in _MONTHS:
            parts.append(_MONTHS.index(part[:3]) + 1)
        elif re.fullmatch(r"(19|20)?\d\d|\d", part):
            parts.append(int(part) % 100)
        else:
            return []
    return parts if any(1 <= part <= 12 for part in parts) else []
