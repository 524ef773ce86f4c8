"""The types of field: the pattern that a model may write for each, and the parsing of text to typed values."""

import contextlib
import datetime
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import babel
import regex
import stdnum.iban
import stdnum.vatin

from ..answering.matching import says_nothing
from ..documents.lines import Span
from ..documents.words import normalized
from .amounts import find_amounts
from .dates import find_dates
from .locales import SHARED_SIGNS, currency_signs, own_currency

_NUMBER = r"(?:[0-9]{1,3}(?:[,.' \xa0\u202f][0-9]{2,3}){0,3}[,.' \xa0\u202f][0-9]{3}|[0-9]{1,12})"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|[A-Z]{1,3}|Rs\.?|Rp|kr\.?|zł|Kč|Ft|Euro)"
_MINUS, _SUFFIX = r"[-\u2013\u2212]", r"(?: ?(?:%|cr|thousand|million|billion|Mio\.?))?"
_YEAR, _MONTH = r"(?:[0-9]{4}|[0-9]{2})", r"\p{L}{3,12}"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|er)?"
_DATES = (
    r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    r"[0-9]{4}[年년] ?[0-9]{1,2}[月월] ?[0-9]{1,2}[日일]",
    rf"[0-9]{{1,2}}[-/. ]{{1,2}}[0-9]{{1,2}}[-/. ]{{1,2}}{_YEAR}",
    rf"{_DAY}[-/. ]{{0,2}}(?:day of |of |de )?{_MONTH}[-/., ]{{0,2}}(?:de )?{_YEAR}",
    rf"{_MONTH}[-/. ]{{1,2}}{_DAY}[-/, ]{{1,2}}{_YEAR}",
)
# What a model may write for each type. A pattern has to allow all that may be printed, or it forces the model to
# change the value or to give it a low probability.
PATTERNS = {
    "amount": rf"(?:\(|{_MINUS})?(?:{_CURRENCY} ?)?{_MINUS}?{_NUMBER}(?:[.,][0-9]{{1,4}})?{_MINUS}?"
    rf"{_SUFFIX}(?: ?{_CURRENCY})?[)-]?",
    "integer": rf"{_MINUS}?{_NUMBER}(?:[.,][0-9]{{1,4}})?{_SUFFIX}",
    "date": "|".join(_DATES),
    "identifier": r"#?[\p{L}0-9](?:[-/._\p{L}0-9]{0,38}[\p{L}0-9])?(?: [0-9][-/0-9]{0,15}){0,6}",
    "iban": r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}",
    "vat_number": r"(?:[A-Z]{2,3}[- ]?)?[A-Z0-9](?:[-./ ]?[0-9]){4,14}[A-Z0-9]{0,10}",
    "yes_no": "Yes|No|yes|no",
}
SAMPLES = {"amount": Decimal(1), "integer": 1, "date": datetime.date.min, "yes_no": True}
_YES_NO = {"yes": True, "true": True, "no": False, "false": False}
_CHECKED = {"iban": stdnum.iban, "vat_number": stdnum.vatin}
# A user's pattern may backtrack almost for ever before it fails.
_MATCH_SECONDS = 0.1


@dataclass(frozen=True)
class Parsed:
    """
    A typed value, with what its text showed about it.

    Args:
        value: The value in the field's type, such as a `Decimal` for an amount.
        currency: An amount's currency sign or code, as it is printed.
        is_day_first: Whether a numeric date has the day before the month, if only one order gives a valid date.
        swapped: The month-first date, if both orders are valid and the locale does not decide. `value` is day first.
        doubt: Why the text may mean another value.
    """

    value: Any
    currency: str | None = None
    is_day_first: bool | None = None
    swapped: datetime.date | None = None
    doubt: str | None = None


def parse(
    kind: str,
    text: str,
    locale: babel.Locale | None = None,
    choices: Sequence[str] = (),
    pattern: str | None = None,
    decimal_mark: str | None = None,
) -> Parsed | None:
    """
    Parse one answer or table cell as a value of a field's type, ignoring the words around the value.

    ```python
    >>> parse("amount", "Total: $1,234.50").value  # Decimal("1234.50")
    >>> parse("date", "04/03/2024", babel.Locale("en", "US")).value  # datetime.date(2024, 4, 3)
    ```

    Args:
        kind: The field's type.
        text: The text as it was read.
        locale: The document's locale, if it is known.
        choices: The allowed values of a `choice` field.
        pattern: A regular expression that a text or an identifier must match.
        decimal_mark: The decimal mark of the document's other amounts.

    Returns:
        The value, or `None` if the text holds none. Of several different values, the first is returned with a doubt.
    """
    text = " ".join(text.split())
    if kind == "choice":
        return _choice(text, choices)
    if kind == "yes_no":
        answer = _YES_NO.get(re.split(r"\W", text.lower())[0])
        return None if answer is None else Parsed(answer)
    if pattern is not None:
        return _matching(text, unanchored(pattern))
    if kind in ("text", "identifier"):
        return None if says_nothing(text) else Parsed(text.lstrip("# ") if kind == "identifier" else text)
    found = [parsed for parsed, _ in find_values(kind, normalized(text), locale, decimal_mark)]
    found = [each for each in found if each.currency] or found
    if len({each.value for each in found}) > 1:
        return replace(found[0], doubt="the text has several values")
    return found[0] if found else None


def find_values(
    kind: str, text: str, locale: babel.Locale | None, decimal_mark: str | None = None
) -> Iterator[tuple[Parsed, Span]]:
    """
    Find the values of one type in a text.

    Args:
        kind: A type that can be recognised by its form: `date`, `amount`, `integer`, `currency`, `iban`, `vat_number`
            or `identifier`. Other types yield nothing.
        text: A text that has been through `normalized`.
        locale: The document's locale, if it is known.
        decimal_mark: The decimal mark of the document's other amounts.

    Yields:
        Each value with its (start, end) in `text`.
    """
    if kind == "date":
        for date in find_dates(text, locale):
            yield Parsed(date.value, None, date.is_day_first, date.swapped, date.doubt), date.span
    elif kind == "amount":
        amounts = list(find_amounts(text, locale, decimal_mark))
        # In "19% on 3 items is 8.20", only the last is meant.
        for each in [each for each in amounts if each.is_money] or amounts:
            yield Parsed(each.value, each.currency, doubt=each.doubt), each.span
    elif kind == "integer":
        for each in find_amounts(text, locale, decimal_mark):
            if each.value % 1 == 0:
                yield Parsed(int(each.value), doubt=each.doubt), each.span
    elif kind == "currency":
        for match in regex.finditer(r"[A-Z]{0,3}\p{Sc}|\p{L}+", text):
            if found := currency_of(match[0], locale):
                yield found, match.span()
    elif kind in _CHECKED:
        for match in regex.finditer(rf"(?<!\w)(?:{PATTERNS[kind]})(?!\w)", text):
            yield _checked(kind, match)
    elif kind == "identifier":
        for match in regex.finditer(r"(?<![\w/-])(?:\p{Lu}{1,3} (?=\d{3}))?(?=[-/.\w]*\d)\w(?:[-/.\w]*\w)?", text):
            yield Parsed(match[0]), match.span()


def currency_of(sign: str, locale: babel.Locale | None) -> Parsed | None:
    """
    Return the ISO code for a currency's code or `sign`, or `None` if it is unknown.

    A sign that several currencies share, such as `$`, comes with a doubt unless it is the `locale`'s own.
    """
    if sign in SHARED_SIGNS and (own := own_currency(sign, locale)):
        return Parsed(own)
    code = currency_signs().get(sign)
    return (
        Parsed(code, doubt=f"several currencies are written {sign}" if sign in SHARED_SIGNS else None)
        if code
        else None
    )


def is_checked(kind: str, parsed: Parsed) -> bool:
    """Return whether `parsed` is a value of a type with check digits, which confirm it."""
    return kind in _CHECKED and parsed.value is not None and _CHECKED[kind].is_valid(parsed.value)


def is_account_number(text: str) -> bool:
    """Return whether `text` is an IBAN, even a misread one, or a valid VAT number."""
    return bool(re.fullmatch(r"[A-Z]{2}\d\d( \w{4}){3,}( \w{1,3})?", text)) or any(
        each.is_valid(text) for each in _CHECKED.values()
    )


def unanchored(pattern: str) -> str:
    """Remove a leading `^` and a trailing `$` from `pattern`, since a pattern always applies to the whole value."""
    return re.sub(r"^\^|(?<!\\)\$$", "", pattern)


def _checked(kind: str, match: regex.Match[str]) -> tuple[Parsed, Span]:
    """Parse an IBAN or a VAT number. A match may run on into the next word, so its longest valid prefix counts."""
    groups = match[0].split(" ")
    starts = (" ".join(groups[:count]) for count in range(len(groups), 0, -1))
    valid = next((each for each in starts if _CHECKED[kind].is_valid(each)), None)
    text = valid or match[0]
    parsed = Parsed(re.sub(r"[-. ]", "", text), doubt=None if valid else "its check digits do not confirm it")
    return parsed, (match.start(), match.start() + len(text))


def _choice(text: str, choices: Sequence[str]) -> Parsed | None:
    if not (named := [each for each in choices if re.search(rf"(?<!\w){re.escape(each)}(?!\w)", text, re.IGNORECASE)]):
        return None
    # Any further word, in any language, may be a negation.
    is_whole = not re.search(r"\w", re.sub(re.escape(best := max(named, key=len)), "", text, flags=re.IGNORECASE))
    return Parsed(best, doubt=None if is_whole else "the text says more than the choice")


def _matching(text: str, pattern: str) -> Parsed | None:
    with contextlib.suppress(TimeoutError):
        match = regex.fullmatch(pattern, text, timeout=_MATCH_SECONDS)
        if match := match or regex.search(rf"(?<!\w)(?:{pattern})(?!\w)", text, timeout=_MATCH_SECONDS):
            return Parsed(match[0])
    return None
