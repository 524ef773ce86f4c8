"""Finding amounts in a text, each with its sign, currency and scale."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal

import babel
import babel.numbers
import regex

from .locales import currency_signs, own_currency, scale_words

_GROUPED = r"[1-9]\d{0,2}(?:(?:,\d\d)+,\d{3}|(?P<group>[,.'\x20])\d{3}(?:(?P=group)\d{3})*)(?!\d)"
# A number that is followed by a separator and more digits, as in a date or a time, is not an amount.
_NUMBER = rf"(?P<number>(?:{_GROUPED}|\d+)(?:[.,]\d+)?|(?<![.,])[.,]\d\d?)(?![.,/:-]?\d)"
_NO_CENTS = r"(?:[.,]-{1,2})?"
# These currencies are assumed to be written with a decimal point, unless they are the locale's own.
_WITH_A_POINT = ("$", "£", "US$", "USD", "GBP")


@dataclass(frozen=True)
class PrintedAmount:
    """
    An amount that was found in a text.

    Args:
        value: The number, with its sign and any multiplier such as "million" applied.
        span: Its (start, end) in the text.
        currency: The currency's sign or code as it is printed, if there is one.
        decimal_mark: The mark before the fraction, if there is one.
        is_percent: Whether a percent sign follows it.
        doubt: Why the text may mean another value.
    """

    value: Decimal
    span: tuple[int, int]
    currency: str | None
    decimal_mark: str | None
    is_percent: bool
    doubt: str | None

    @property
    def is_money(self) -> bool:
        """Return whether it looks like a price rather than a count or a rate: it has a currency or decimals."""
        return not self.is_percent and bool(self.currency or self.decimal_mark)


def find_amounts(text: str, locale: babel.Locale | None, decimal_mark: str | None = None) -> Iterator[PrintedAmount]:
    """
    Yield each number in a text as an amount, from left to right. Counts and percentages are included.

    Args:
        text: A text that has been through `values.normalized`.
        locale: The document's locale, if it is known.
        decimal_mark: The decimal mark of the document's other amounts, which takes precedence over the locale's.
    """
    for match in _pattern().finditer(text):
        currency = (match["before"] or match["after"] or "").rstrip(".") or None
        mark, doubt = _decimal_mark(match["number"], currency, locale, decimal_mark)
        whole, _, fraction = match["number"].rpartition(mark) if mark else (match["number"], "", "")
        value = Decimal(f"{re.sub(r'[^0-9]', '', whole) or 0}.{fraction}")
        word, scales = match["word"] or "", scale_words(locale)
        if not match["credit"] and (scale := scales.get(word.lower())):
            # Tills print a letter for the tax rate after a price.
            may_be_code = len(word) == 1 and word.isascii() and len(fraction) == 2
            if not may_be_code or (currency and word in "KMB"):
                value, doubt = value * scale, f"{word} may not be a multiplier" if may_be_code else doubt
        if match["dash"] or (match["credit"] and ("cr" in scales or currency in ("₹", "Rs", "INR"))):
            # A dash may merely separate a caption from its value, and in India "cr" means crore as well as credit.
            doubt = "the sign is unclear"
        is_negative = match["minus"] or match["credit"] or (match["open"] and match["close"])
        is_percent = bool(match["percent"])
        yield PrintedAmount(-value if is_negative else value, match.span(), currency, mark, is_percent, doubt)


def usual_decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the most common decimal mark of the unambiguous amounts in `texts`, those with two decimals, if any."""
    amounts = (each for text in texts for each in find_amounts(text, None))
    marks = Counter(each.decimal_mark for each in amounts if each.value.as_tuple().exponent == -2)
    return max(marks, key=marks.__getitem__, default=None)


@functools.cache
def _pattern() -> regex.Pattern[str]:
    currency = r"(?:[A-Z]{0,3}\p{Sc}|\L<signs>)"
    return regex.compile(
        rf"""
        (?<![\p{{Latin}}\d]|\d[.,/:-]|\p{{L}}-)
        (?P<open>\(\ ?)?
        (?:(?<=[\p{{L}}\d]\ )(?P<dash>-\ )|(?P<minus>-\ ?))?
        (?:(?P<before>{currency}\.??)\ ?(?P<minus>-\ ?)?|(?<=-)\p{{L}}{{1,3}}\.?\ ?)?
        (?<!\p{{L}}(?=\.)){_NUMBER}{_NO_CENTS}
        (?:(?P<minus>-)(?!\w)|\ ?(?P<percent>%))?
        (?:(?P<word>[千万萬億亿])
          |\ ?(?P<word>(?!{currency}(?!\p{{L}})|(?i:cr)\b)\p{{L}}[\p{{L}}\p{{M}}]*)\.?(?=\ {currency})
          |(?=\ ?(?P<word>(?!{currency}(?!\p{{L}}))\p{{L}}[\p{{L}}\p{{M}}]*)))?
        (?(before)|(?:\ ?(?P<after>{currency})(?![\p{{L}}\d]))?)
        (?:\ ?(?P<minus>-)(?=\t|$)|\ ?(?P<credit>(?i:cr))\b)?
        (?(open)(?P<close>\ ?\))?)
        """,
        regex.VERBOSE,
        signs=list(currency_signs()),
    )


def _decimal_mark(
    number: str, currency: str | None, locale: babel.Locale | None, usual: str | None
) -> tuple[str | None, str | None]:
    """Return the decimal mark of `number`, or `None` if it has no fraction, and a doubt if that is ambiguous."""
    if not (marks := re.findall("[.,]", number)):
        return None, None
    if marks.count(last := marks[-1]) > 1:
        is_grouped = len(number.rpartition(last)[2]) == 3
        return (None, None) if is_grouped else (last, "one mark parts both its thousands and its cents")
    if not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", number):
        return last, None
    # What remains is a single mark before three digits, as in 1.234, which may mark decimals or thousands.
    code = currency and (own_currency(currency, locale) or currency_signs().get(currency))
    digits = babel.numbers.get_currency_precision(code) if code else 2
    if digits == 0 or (digits == 3 and last == "."):
        return last if digits else None, None
    if usual is None and currency in _WITH_A_POINT and not own_currency(currency, locale):
        usual = "."
    if usual is None and locale is not None:
        usual = babel.numbers.get_decimal_symbol(locale)
    if usual:
        return last if last == usual else None, None
    return last if digits == 3 else None, f"the {'point' if last == '.' else 'comma'} may or may not mark thousands"
