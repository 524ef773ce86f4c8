"""A document's words, with the lines, captions, amounts and conventions that the text-based sources share."""

import datetime
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import babel
import regex

from ...answering.printed import bare
from ...documents.lines import Line, TextSpan
from ..amounts import find_amounts, usual_decimal_mark
from ..captions import Captions
from ..choosing import Candidate, Evidence, Source
from ..dates import find_dates
from ..schema import FieldSpec
from ..values import Parsed, find_values


@dataclass(frozen=True)
class Caption:
    """A caption of the field `name`, found at `place`. If it `is_loose`, other values may have the same one."""

    name: str
    place: TextSpan
    is_loose: bool

    @property
    def stands_alone(self) -> bool:
        """Return whether it is outside brackets, and no word leads into it as `delivery` does into `date`."""
        before = self.place.before
        return not regex.search(r"\([^)]*$", before) and not regex.search(r"(?<!\S)[^\s\d]*\p{L}[ .-]*$", before)


def field_captions(specs: Mapping[str, FieldSpec]) -> Captions[tuple[str, bool]]:
    """
    Build a matcher for the captions of `specs`, whose meanings are (field name, whether the caption is loose).

    A field's label counts as a caption. A field with neither a label nor captions has its name as a loose one.
    """
    captions: dict[tuple[str, bool], Sequence[str]] = {}
    for name, spec in specs.items():
        captions[name, False], captions[name, True] = spec.captions, spec.loose_captions
        if spec.label or not spec.has_captions:
            captions[name, not spec.label] = [*captions[name, not spec.label], spec.caption(name).replace("/", " ")]
    return Captions(captions)


class PrintedText:
    """
    The words of one document, with its captions located and its decimal mark detected.

    Args:
        lines: The lines of all its pages, in order.
        captions: The captions to look for, as `field_captions` builds them.
        locale: The document's locale, if it is known.
    """

    def __init__(
        self, lines: Sequence[Line], captions: Captions[tuple[str, bool]], locale: babel.Locale | None
    ) -> None:
        self.lines, self.locale = lines, locale
        self.captions = [
            Caption(name, place, is_loose)
            for line in lines
            for place, meanings in captions.in_line(line)
            for name, is_loose in meanings
        ]
        self.decimal_mark = usual_decimal_mark(line.text for line in lines)

    @functools.cached_property
    def amounts(self) -> list[tuple[Parsed, TextSpan]]:
        """Return every amount that looks like money, with its span."""
        return [
            (Parsed(each.value, each.currency, doubt=each.doubt), TextSpan(line, *each.span))
            for line in self.lines
            for each in find_amounts(line.text, self.locale, self.decimal_mark)
            if each.is_money
        ]

    @functools.cached_property
    def caption_texts(self) -> set[str]:
        """Return the letters and digits of each of the `captions`, as `bare` gives them."""
        return {bare(each.place.text) for each in self.captions}

    @functools.cached_property
    def priced_lines(self) -> set[Line]:
        """Return the lines that hold at least one of the `amounts`."""
        return {place.line for _, place in self.amounts}

    @property
    def source(self) -> Source:
        """Return where the document's first words come from."""
        return "text" if all(word.is_drawn for line in self.lines[:1] for word in line.words) else "ocr"

    @property
    def is_day_first(self) -> bool | None:
        """
        Return whether the document writes the day before the month, or `None` if the evidence is missing or mixed.

        The evidence is its unambiguous dates, and a decimal comma, whose users do not put the month first.
        """
        orders = {date.is_day_first for line in self.lines for date in find_dates(line.text, None, spelt=False)} - {
            None
        }
        orders |= {True} if self.decimal_mark == "," else set()
        return orders.pop() if len(orders) == 1 else None

    def values(self, kind: str, stretch: TextSpan) -> Iterator[tuple[Parsed, TextSpan]]:
        """Yield each value of the type `kind` in `stretch`, with its span. See `find_values` for the types."""
        for parsed, span in find_values(kind, stretch.text, self.locale, self.decimal_mark):
            yield parsed, stretch.part(span)

    def may_be_money(self, parsed: Parsed, place: TextSpan) -> bool:
        """
        Return whether the number `parsed`, printed at `place`, may be an amount of money.

        A percentage is not. If the document prints cents, any amount but 0 must have cents or a currency.
        """
        has_cents = regex.search(r"\d[.,](?:\d\d|-)", place.text)
        return "%" not in place.text and bool(has_cents or parsed.currency or not (parsed.value and self.decimal_mark))

    def lines_around(self, line: Line, reach: int) -> Sequence[Line]:
        """Return `line` and up to `reach` lines before and after it on the same page, in order."""
        at = self.lines.index(line)
        return [each for each in self.lines[max(at - reach, 0) : at + reach + 1] if each.page == line.page]

    def is_caption(self, stretch: TextSpan) -> bool:
        """Return whether `stretch` as a whole is a caption of any field, or ends with a colon."""
        whole = stretch.start, stretch.start + len(stretch.text.rstrip(" .:"))
        own = ((each.place.start, each.place.end) for each in self.captions if each.place.line is stretch.line)
        return stretch.text.endswith(":") or whole in own

    def candidate(
        self, parsed: Parsed, place: TextSpan, probability: float, evidence: Evidence = Evidence.LAYOUT
    ) -> Candidate:
        """Make a candidate for the value `parsed` at `place`, with this `probability` and `evidence`."""
        source: Source = "text" if all(word.is_drawn for word in place.words) else "ocr"
        return Candidate(parsed, place.text.strip(), source, probability, evidence, place.line.page, place.box)

    def has_date_after(self, date: datetime.date) -> bool:
        """Return whether the document prints a date that is later than `date`, however it is read."""
        dates = (each for line in self.lines for each in find_dates(line.text, self.locale))
        return any(min(each.value, each.swapped or each.value) > date for each in dates)

    def has_caption(self, name: str) -> bool:
        """Return whether a caption of the field `name` ends a cell or has a colon or a figure after it."""
        own = (each for each in self.captions if each.name == name and each.stands_alone and not each.is_loose)
        return any(regex.match(r"\W*(?:[:#\d]|$)", each.place.rest_of_cell) for each in own)
