"""Lookup tables, built from Babel's data, for reading currencies, multipliers and month names."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

import babel
import babel.localedata
import babel.numbers

from ..documents.words import without_accents

ENGLISH = babel.Locale("en")
# The words of these languages are known without a locale, and the first wins a conflict.
LANGUAGES = ("en", "de", "fr", "nl", "es", "it")
# Signs that Babel's English lacks. Each stands for one currency, except those in `SHARED_SIGNS`.
LOCAL_SIGNS = {"RM": "MYR", "Rp": "IDR", "zł": "PLN", "Kč": "CZK", "Ft": "HUF", "lei": "RON", "円": "JPY", "元": "CNY"}
LOCAL_SIGNS |= {"Rs": "INR", "kr": "SEK", "Fr": "CHF", "Euro": "EUR", "EURO": "EUR", "euro": "EUR", "euros": "EUR"}
LOCAL_SIGNS |= {"US$": "USD", "C$": "CAD", "S$": "SGD", "AU$": "AUD", "₽": "RUB", "₺": "TRY", "฿": "THB"}
LOCAL_SIGNS |= {"Rupees": "INR", "TL": "TRY", "руб": "RUB"}  # noqa: RUF001
SHARED_SIGNS = ("$", "¥", "Rs", "Rupees", "kr", "Fr")


def parse_locale(name: str | None) -> babel.Locale | None:
    """Return the locale for a `name` such as `en_GB` or `de-DE`, or `None` for `None`. Others raise a `ValueError`."""
    try:
        return None if name is None else babel.Locale.parse(name.replace("-", "_"))
    except (babel.UnknownLocaleError, ValueError, AttributeError) as error:
        raise ValueError(f"locale must be a language and a country, such as en_GB or de_DE, got {name!r}") from error


@functools.cache
def currency_signs() -> dict[str, str]:
    """Return a mapping from every known currency sign and code to its ISO code."""
    codes = {code: code for code in babel.numbers.list_currencies()}
    english = {sign: code for code, sign in ENGLISH.currency_symbols.items()}
    return english | codes | LOCAL_SIGNS


@functools.cache
def common_currencies() -> set[str]:
    """Return the codes of the currencies that have a sign of their own, which no word or unit is likely to be."""
    return {code for sign, code in currency_signs().items() if sign != code}


def own_currency(sign: str, locale: babel.Locale | None) -> str | None:
    """Return the ISO code of the `locale`'s own currency if the locale writes it with `sign`, or else `None`."""
    codes = babel.numbers.get_territory_currencies(locale.territory) if locale and locale.territory else []
    signs = {code: unicodedata.normalize("NFKC", babel.numbers.get_currency_symbol(code, locale)) for code in codes}
    return next((code for code, own in signs.items() if own.rstrip(".").endswith(sign)), None)


def _with_common_languages(locale: babel.Locale | None) -> Iterator[babel.Locale]:
    yield from filter(None, [locale])
    yield from map(babel.Locale, LANGUAGES)


@functools.cache
def scale_words(locale: babel.Locale | None) -> dict[str, Decimal]:
    """Map lower-case words such as `million` and `mio`, in `locale` and in `LANGUAGES`, to their multipliers."""
    words = {"mn": Decimal(10**6), "bn": Decimal(10**9), "lakh": Decimal(10**5), "crore": Decimal(10**7)}
    words |= {
        "千": Decimal(10**3),
        "万": Decimal(10**4),
        "萬": Decimal(10**4),
        "億": Decimal(10**8),
        "亿": Decimal(10**8),
    }
    for each in _with_common_languages(locale):
        for by_size in (by_size for forms in each.compact_decimal_formats.values() for by_size in forms.values()):
            for size, form in by_size.items():
                if (word := re.sub(r"[0'.\s]", "", form.pattern).lower()) and "0" in form.pattern:
                    words.setdefault(word, Decimal(size) / 10 ** (form.pattern.count("0") - 1))
    return words


def months_named(word: str, locale: babel.Locale | None, in_any_language: bool) -> list[int]:
    """
    Return the numbers, from 1, of the months that a word names or abbreviates.

    Args:
        word: The word, in any case and with or without accents.
        locale: The locale to try first, before `LANGUAGES`.
        in_any_language: Whether to fall back to all other languages. They may disagree, as they do on `listopada`.
    """
    word = without_accents(word)
    for each in _with_common_languages(locale):
        if months := _months_in(each, word):
            return months
    return _all_month_names().get(word, []) if in_any_language else []


def _months_in(locale: babel.Locale, word: str) -> list[int]:
    names = _month_names(locale)
    exact = {month for name, month in names if name == word}
    return sorted(exact or {month for name, month in names if len(word) >= 3 and name.startswith(word)})


@functools.cache
def _month_names(locale: babel.Locale) -> set[tuple[str, int]]:
    return {
        (without_accents(name).rstrip(".").removeprefix("de ").removeprefix("d\u2019"), month)
        for context in ("format", "stand-alone")
        for width in ("wide", "abbreviated")
        for month, name in locale.months[context][width].items()
    }


@functools.cache
def _all_month_names() -> dict[str, list[int]]:
    """Map every language's month names to months. Loading them takes about a second, so this is the last resort."""
    months: dict[str, set[int]] = {}
    for language in (name for name in babel.localedata.locale_identifiers() if len(name) == 2):
        for name, month in _month_names(babel.Locale(language)):
            months.setdefault(name, set()).add(month)
    return {name: sorted(each) for name, each in months.items()}
