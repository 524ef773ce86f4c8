"""Finding dates in a text, and telling the day from the month."""

import contextlib
import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import babel
import regex

from .locales import months_named

_YEAR, _MONTH = r"(?P<year>\d{4}|\d\d)", r"(?P<month>\p{L}[\p{L}\p{M}]{1,14})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|o)?"
_FORMS = (
    r"(?P<figure>\d{4}|\d\d?)(?P<mark>[-/.]) ?(?P<figure>\d\d?)(?P=mark) ?(?P<figure>\d{4}|\d\d?)",
    r"(?P<figure>\d{4}) ?[年년] ?(?P<figure>\d\d?) ?[月월] ?(?P<figure>\d\d?) ?[日일]",
    r"(?P<era>令和|平成|(?<!\p{L})[RH]) ?(?P<figure>\d\d?) ?[年./] ?(?P<figure>\d\d?) ?[月./] ?(?P<figure>\d\d?)日?",
    r"(?P<figure>\d\d?)[-/. ]{1,2}(?P<figure>\d\d?)[-/. ]{1,2}(?P<figure>(?:19|20)\d\d)",
    r"^(?P<figure>\d\d?)[-/. ]{1,2}(?P<figure>\d\d?)[-/. ]{1,2}(?P<figure>\d\d)$",
    rf"{_DAY}[-/., ]{{0,2}}(?:day of |of |de |d')?{_MONTH}[-/., ]{{0,3}}(?:del? )?{_YEAR}",
    rf"(?<!\p{{L}}){_MONTH}[-/. ]{{1,2}}{_DAY}[-/, ]{{1,3}}{_YEAR}",
    rf"(?P<year>\d{{4}})[-/. ]{{1,2}}{_MONTH}[-/. ]{{1,2}}{_DAY}",
)
# The figures of a time or of a longer number are no part of a date.
_DATE = regex.compile(rf"(?<!\d[:.,/]?)(?:{'|'.join(_FORMS)})(?![:.,/]?\d)")
# The year before the first of each Japanese era.
_ERAS = {"令和": 2018, "R": 2018, "平成": 1988, "H": 1988}
# Persian and Hijri years are lower than this, and Thai ones higher.
_GREGORIAN_YEARS = range(1800, 2400)
# A year of two digits is at most this many years ahead.
_YEARS_AHEAD = 20


@dataclass(frozen=True)
class PrintedDate:
    """A date in a text, at the (start, end) `span`. The other attributes are explained in `values.Parsed`."""

    value: datetime.date
    span: tuple[int, int]
    is_day_first: bool | None = None
    swapped: datetime.date | None = None
    doubt: str | None = None


def find_dates(text: str, locale: babel.Locale | None, spelt: bool = True) -> Iterator[PrintedDate]:
    """
    Yield each date in a text, from left to right.

    Args:
        text: A text that has been through `values.normalized`.
        locale: The document's locale, if it is known. It gives the order of day and month, and more month names.
        spelt: Whether to find dates that name their month too, and not only numeric ones.
    """
    start = 0
    while match := _DATE.search(text, start):
        found = (_spelt(match, locale) if spelt else None) if match["month"] else _in_figures(match, locale)
        start = match.end() if found else match.start() + 1
        if found and found.value.year not in _GREGORIAN_YEARS:
            found = replace(found, doubt="the year may be in another calendar")
        yield from filter(None, [found])


def _spelt(match: regex.Match[str], locale: babel.Locale | None) -> PrintedDate | None:
    months = months_named(match["month"], locale, in_any_language=bool(re.fullmatch(r"(19|20)\d\d", match["year"])))
    dates = [date for month in months if (date := _calendar(match["year"], str(month), match["day"]))]
    doubt = f"{match['month']} names several months" if len(dates) > 1 else None
    return PrintedDate(dates[0], match.span(), doubt=doubt) if dates else None


def _in_figures(match: regex.Match[str], locale: babel.Locale | None) -> PrintedDate | None:
    (first, second, third), span = match.captures("figure"), match.span()
    if match["era"]:
        first = str(_ERAS[match["era"]] + int(first))
    year_first = _calendar(first, second, third)
    if len(first) == 4:
        return PrintedDate(year_first, span) if year_first else None
    day_first, month_first, order = _calendar(third, second, first), _calendar(third, first, second), None
    if locale is not None and (order := _order(locale, "short")) == "yMd":
        # South Africa and Sweden put a year of four digits first, but otherwise write the day first.
        order = _order(locale, "medium")
        is_usual = order == "yMd" or re.search("(?<!y)yy(?!y)", locale.date_formats["short"].pattern)
        if year_first and (is_usual or match["mark"] == "-"):
            # Canada's official order has the year first, but people write that with four digits or with dashes.
            is_official_only = locale.territory == "CA" or not is_usual
            is_open = is_official_only and (day_first or month_first) not in (None, year_first)
            return PrintedDate(year_first, span, doubt="the year may be first or last" if is_open else None)
    if day_first and month_first:
        if day_first == month_first or order in ("dMy", "Mdy"):
            return PrintedDate(month_first if order == "Mdy" else day_first, span)
        return PrintedDate(day_first, span, swapped=month_first)
    only = day_first or month_first
    return PrintedDate(only, span, is_day_first=bool(day_first)) if only else None


def _order(locale: babel.Locale, width: str) -> str:
    pattern = re.sub("'[^']*'", "", locale.date_formats[width].pattern)
    return "".join(dict.fromkeys(re.findall("[dMy]", pattern)))


def _calendar(year: str, month: str, day: str) -> datetime.date | None:
    number = int(year)
    if len(year) == 2:
        latest = datetime.date.today().year + _YEARS_AHEAD
        number = latest - (latest - number) % 100
    with contextlib.suppress(ValueError):
        return datetime.date(number, int(month), int(day)) if len(year) in (2, 4) and len(day) <= 2 else None
    return None
