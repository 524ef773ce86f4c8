"""Each type of field: what a model may write for it, and the value of what is printed."""

import contextlib
import datetime
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import babel
import babel.numbers
import regex
from price_parser import Price

_NUMBER = r"(?:[0-9]{1,3}(?:[,.' \xa0\u202f][0-9]{2,3}){0,3}[,.' \xa0\u202f][0-9]{3}|[0-9]{1,12})"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|[A-Z]{1,3}|Rs\.?|Rp|kr\.?)"
_YEAR, _MONTH = r"(?:[0-9]{4}|[0-9]{2})", r"\p{L}{3,10}"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|er)?"
_DATES = (
    r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    r"[0-9]{4}[年년] ?[0-9]{1,2}[月월] ?[0-9]{1,2}[日일]",
    rf"[0-9]{{1,2}}[-/. ]{{1,2}}[0-9]{{1,2}}[-/. ]{{1,2}}{_YEAR}",
    rf"{_DAY}[-/. ]{{0,2}}(?:day of |of |de )?{_MONTH}[-/., ]{{0,2}}(?:de )?{_YEAR}",
    rf"{_MONTH}[-/. ]{{1,2}}{_DAY}[-/, ]{{1,2}}{_YEAR}",
)
PATTERNS = {
    "amount": rf"[(-]?(?:{_CURRENCY} ?)?-?{_NUMBER}(?:[.,][0-9]{{1,2}})?(?: ?\p{{Sc}})?[)-]?",
    "integer": rf"-?{_NUMBER}",
    "date": "|".join(_DATES),
    "identifier": r"#?[\p{L}0-9](?:[-/._\p{L}0-9]{0,38}[\p{L}0-9])?(?: [0-9][-/0-9]{0,15}){0,6}",
    "yes_no": "Yes|No|yes|no",
}
SAMPLES = {"amount": Decimal(1), "integer": 1, "date": datetime.date.min, "yes_no": True}
_YES_NO = {"yes": True, "true": True, "no": False, "false": False}
_NOTHING = ("", "none", "n/a", "unknown", "unanswerable", "not found", "not specified", "not mentioned")
# A user's pattern may take for ever to fail.
_MATCH_SECONDS = 0.1


@dataclass(frozen=True)
class Parsed:
    """
    A `value`, and for an amount the `currency` as it is printed. A date in figures has `is_day_first`, unless it
    could be either, in which case it is read day first and `swapped` is the other date.
    """

    value: Any
    currency: str | None = None
    is_day_first: bool | None = None
    swapped: datetime.date | None = None


def parse_locale(name: str | None) -> babel.Locale | None:
    try:
        return None if name is None else babel.Locale.parse(name.replace("-", "_"))
    except (babel.UnknownLocaleError, ValueError, AttributeError) as error:
        raise ValueError(f"locale must be a language and a country, such as en_GB or de_DE, got {name!r}") from error


def parse(
    kind: str, text: str, locale: babel.Locale | None = None, choices: Sequence[str] = (), pattern: str | None = None
) -> Parsed | None:
    """`None` if `text` holds no value of this type. Words around the value are passed over."""
    text = " ".join(text.split())
    if kind == "choice":
        named = [each for each in choices if re.search(rf"(?<!\w){re.escape(each)}(?!\w)", text, re.IGNORECASE)]
        return Parsed(max(named, key=len)) if named else None
    if kind == "yes_no":
        answer = _YES_NO.get(re.split(r"\W", text.lower())[0])
        return None if answer is None else Parsed(answer)
    if kind in ("amount", "integer", "date"):
        text = unicodedata.normalize("NFKC", text)
    if kind in ("amount", "integer"):
        found = _amount(text, locale)
        return found if kind == "amount" else Parsed(int(found.value)) if found and found.value % 1 == 0 else None
    if kind == "date":
        return _date(text, locale)
    if pattern is not None:
        pattern = unanchored(pattern)
        with contextlib.suppress(TimeoutError):
            whole = rf"(?<!\w)(?:{pattern})(?!\w)"
            if match := regex.fullmatch(pattern, text, timeout=_MATCH_SECONDS) or regex.search(
                whole, text, timeout=_MATCH_SECONDS
            ):
                return Parsed(match[0])
        return None
    return None if text.lower() in _NOTHING else Parsed(text.lstrip("# ") if kind == "identifier" else text)


def unanchored(pattern: str) -> str:
    """A pattern is always for the whole value."""
    return re.sub(r"^\^|(?<!\\)\$$", "", pattern)


def _amount(text: str, locale: babel.Locale | None) -> Parsed | None:
    # Only before three digits can a mark be of either kind. Otherwise the print outweighs the locale.
    is_open = locale is not None and re.fullmatch(r"\D*\d{1,3}[.,]\d{3}\D*", text)
    mark = babel.numbers.get_decimal_symbol(locale) if is_open else None
    price = Price.fromstring(re.sub(r"(?<=\d)['\u2019](?=\d)", "", text), decimal_separator=mark)
    if price.amount is None or not re.search(r"\d", text):
        return None
    is_negative = re.fullmatch(r"\D*\([^()]*\d[^()]*\)\D*|(?:\S{1,3} ?)?[-\u2212] ?\D{0,4}\d.*|.*\d ?(?:-|CR)", text)
    return Parsed(-price.amount if is_negative else price.amount, price.currency)


def _date(text: str, locale: babel.Locale | None) -> Parsed | None:
    if not (match := regex.search(rf"(?<!\d)(?:{PATTERNS['date']})(?!\d)", text)):
        return None
    if regex.search(_MONTH, match[0]):
        return _spelt_date(match[0])
    first, second, third = figures = re.findall(r"\d+", match[0])
    order = locale and "".join(dict.fromkeys(re.findall("[dMy]", locale.date_formats["short"].pattern)))
    if len(first) == 4 or (order == "yMd" and len(third) == 2):
        return Parsed(found) if (found := _calendar(*figures)) else None
    day_first, month_first = _calendar(third, second, first), _calendar(third, first, second)
    if day_first and month_first:
        if day_first == month_first or order in ("dMy", "Mdy"):
            return Parsed(month_first if order == "Mdy" else day_first)
        return Parsed(day_first, swapped=month_first)
    return Parsed(day_first or month_first, is_day_first=bool(day_first)) if day_first or month_first else None


def _calendar(year: str, month: str, day: str) -> datetime.date | None:
    with contextlib.suppress(ValueError):
        return datetime.datetime.strptime(f"{year} {month} {day}", f"%{'Y' if len(year) == 4 else 'y'} %m %d").date()
    return None


def _spelt_date(text: str) -> Parsed | None:
    # This import takes half a second, and most dates are in figures.
    import dateparser

    words = " ".join(regex.findall(r"\d+|\p{L}+", re.sub(r"(?<=\d)(st|nd|rd|th|er)\b| day of | of ", " ", text)))
    settings: Any = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "DATE_ORDER": "DMY"}
    return Parsed(found.date()) if (found := dateparser.parse(words, settings=settings)) else None
