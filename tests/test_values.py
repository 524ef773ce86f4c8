import datetime
from decimal import Decimal

import pytest
import regex
from babel.dates import format_date, format_time
from babel.numbers import format_compact_decimal, format_currency, format_decimal, get_currency_precision
from hypothesis import given
from hypothesis import strategies as st

from inksift.extraction.locales import parse_locale
from inksift.extraction.values import PATTERNS, is_account_number, parse

WESTERN = ["en_US", "en_GB", "de_DE", "fr_FR", "de_CH", "en_IN", "nl_NL", "es_ES", "it_IT", "sv_SE", "pl_PL", "en_ZA"]
locales = st.sampled_from([*WESTERN, "hr_HR", "cs_CZ", "hu_HU", "pt_BR", "ru_RU", "tr_TR", "ja_JP", "ko_KR", "fi_FI"])
dates = st.dates(datetime.date(1990, 1, 1), datetime.date(2060, 1, 1))


def read(kind, text, locale=None, **kwargs):
    found = parse(kind, text, parse_locale(locale), **kwargs)
    return found and (found.value, bool(found.doubt))


@pytest.mark.parametrize(
    ("text", "locale", "value", "currency"),
    [
        ("1.234,50", None, "1234.50", None),
        ("RM 29.30", None, "29.30", "RM"),
        ("RM29.30", None, "29.30", "RM"),
        ("(12.00)", None, "-12.00", None),
        ("-$5", None, "-5", "$"),
        ("3.50-", None, "-3.50", None),
        ("€ 4.904,94", None, "4904.94", "€"),
        ("The total is $1,200.", None, "1200", "$"),
        ("\u201386.20", None, "-86.20", None),
        ("Total: -86.20", None, "-86.20", None),
        ("214,60- €", None, "-214.60", "€"),
        ("$214.60 cr", None, "-214.60", "$"),
        ("CHF 120.\u2013", None, "120", "CHF"),
        ("KWD 47.750", None, "47.750", "KWD"),
        ("$0.125", None, "0.125", "$"),
        ("1,234.567", "en_US", "1234.567", None),
        ("Rs.50", None, "50", "Rs"),
        ("$.50", None, "0.50", "$"),
        ("¥1,200", "de_DE", "1200", "¥"),
        ("$1,200", "de_DE", "1200", "$"),
        ("$1.200", "es_AR", "1200", "$"),
        ("$1.5 million", None, "1500000", "$"),
        ("1,5 Mio. €", None, "1500000", "€"),
        ("12.5%", None, "12.5", None),
        ("9.00 T", None, "9.00", None),
        ("The total for 3 items is $86.20", None, "86.20", "$"),
        ("VAT 19% 38.00", None, "38.00", None),
        ("Total 1 850,00 SEK", None, "1850", "SEK"),
        ("1.234", "de", "1234", None),
        ("1.234", "en", "1.234", None),
    ],
)
def test_amounts_as_people_print_them(text, locale, value, currency):
    found = parse("amount", text, parse_locale(locale))
    assert (found.value, found.currency, found.doubt) == (Decimal(value), currency, None)


@pytest.mark.parametrize("text", ["1.234", "€ 1,234", "8.20 or 9.20", "Total - 86.20", "$1.25M", "₹5 cr"])
def test_an_amount_that_could_be_another_has_a_doubt(text):
    assert parse("amount", text).doubt


@given(st.decimals(-(10**8), 10**8, places=2), st.sampled_from(WESTERN), st.sampled_from(["EUR", "SEK", "GBP"]))
def test_a_model_may_write_any_western_amount(amount, locale, currency):
    number = format_decimal(amount, "#,##0.00", locale).replace("\u2019", "'")
    for text in (number, f"{number} {currency}", f"{currency} {number}"):
        assert regex.fullmatch(PATTERNS["amount"], text) and read("amount", text) == (amount, False)


@given(
    st.integers(-(10**9), 10**9),
    locales,
    st.sampled_from(["EUR", "USD", "JPY", "KWD", "CHF"]),
    st.sampled_from(["standard", "accounting"]),
    st.sampled_from(["{}", "Total: {}", "The total for 3 items is {}."]),
)
def test_any_locale_s_money_is_read_back(units, locale, currency, style, sentence):
    amount = Decimal(units).scaleb(-get_currency_precision(currency))
    text = format_currency(amount, currency, locale=locale, format_type=style)
    assert read("amount", sentence.format(text), locale) == (amount, False)


@given(st.decimals(-(10**6), 10**6, places=3), locales)
def test_three_decimals_are_not_thousands(amount, locale):
    assert read("amount", format_decimal(amount, "#,##0.000", locale), locale) == (amount, False)


@given(st.integers(11, 99), st.integers(5, 9), locales, st.sampled_from(["short", "long"]))
def test_a_word_for_millions_is_counted(digits, power, locale, width):
    text = format_compact_decimal(digits * 10**power, format_type=width, locale=locale, fraction_digits=1)
    value, is_doubted = read("amount", text, locale)
    assert is_doubted if text.endswith("Cr") else (value, is_doubted) == (digits * 10**power, False)


@given(dates, st.times(), locales, st.sampled_from(["short", "medium", "long"]), st.integers(0, 2))
def test_any_locale_s_date_is_read_back_beside_a_time(date, time, locale, width, place):
    day, clock = format_date(date, width, locale), format_time(time, "HH:mm")
    assert read("date", [day, f"{clock} {day}", f"{day} {clock}"][place], locale) == (date, False)


@pytest.mark.parametrize(
    ("text", "locale", "value", "is_doubted"),
    [
        ("10:30 04/03/2024", "en_GB", "2024-03-04", False),
        ("25/03/18 10:30", "en-US", "2018-03-25", False),
        ("17/03/25", "en_ZA", "2025-03-17", False),
        ("25/03/17", "ja_JP", "2025-03-17", False),
        ("25-03-17", "sv_SE", "2025-03-17", True),
        ("12 listopada 2024", "hr", "2024-10-12", False),
        ("12 listopada 2024", "pl", "2024-11-12", False),
        ("12 listopada 2024", None, "2024-10-12", True),
        ("16th day of July, 2002", None, "2002-07-16", False),
        ("1er FEVRIER 2021", None, "2021-02-01", False),
        ("Sept. 3, 2021", None, "2021-09-03", False),
        ("13/01/2020 to 14/01/2020", None, "2020-01-13", True),
    ],
)
def test_dates_as_people_print_them(text, locale, value, is_doubted):
    assert read("date", text, locale) == (datetime.date.fromisoformat(value), is_doubted)


def test_what_the_print_does_not_settle():
    assert parse("date", "04/03/2018").swapped == datetime.date(2018, 4, 3)
    nothing = [("date", "31/02/2018"), ("amount", "free"), ("amount", "04/03/2018"), ("integer", "12.5%")]
    assert [parse(*each) for each in nothing] == [None] * 4


def test_a_choice_among_other_words_has_a_doubt():
    found = [read("choice", text, choices=["paid", "unpaid"]) for text in ("Paid.", "UNPAID", "Not paid", "due")]
    assert found == [("paid", False), ("unpaid", False), ("paid", True), None]


def test_numbers_with_check_digits_and_currencies():
    assert read("iban", "IBAN DE02 1203 0000 0000 2020 51 BIC BYLADEM1001") == ("DE02120300000000202051", False)
    assert read("iban", "DE02 1203 0000 0000 2020 57") == ("DE02120300000000202057", True)
    assert read("vat_number", "USt-IdNr. DE 136 695 976") == ("DE136695976", False)
    assert [is_account_number(each) for each in ("DE136695976", "DE02 1203 0000 0000", "RE-2024-17")] == [1, 1, 0]
    found = [read("currency", *each) for each in (["in EUR"], ["£"], ["$"], ["$", "en_CA"])]
    assert found == [("EUR", False), ("GBP", False), ("USD", True), ("CAD", False)]
