"""A document's text layer, with what all its sources need: its lines, captions, amounts and conventions."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import babel
import regex

from ..amounts import find_amounts, usual_decimal_mark
from ..choosing import Candidate
from ..dates import find_dates
from ..layout import Captions, Line, TextSpan
from ..schema import FieldSpec
from ..values import Parsed, find_values

# A scanner's own reading of a page settles nothing unless the model agrees.
_TRUST_IN_OCR = 0.5


@dataclass(frozen=True)
class Caption:
    """That of the field `name`, at a `place`."""

    name: str
    place: TextSpan
    is_loose: bool

    @property
    def stands_alone(self) -> bool:
        """Whether it is not in brackets, and no word leads into it, as `delivery` does into `date`."""
        before = self.place.before
        return not regex.search(r"\([^)]*$", before) and not regex.search(r"(?<!\S)[^\s\d]*\p{L}[ .-]*$", before)


def field_captions(specs: Mapping[str, FieldSpec]) -> Captions[tuple[str, bool]]:
    """Each means a field's name, and whether it is loose. A field without any has its label, or loosely its name."""
    captions: dict[tuple[str, bool], Sequence[str]] = {}
    for name, spec in specs.items():
        captions[name, False], captions[name, True] = spec.captions, spec.loose_captions
        if spec.label or not spec.has_captions:
            captions[name, not spec.label] = [*captions[name, not spec.label], spec.caption(name).replace("/", " ")]
    return Captions(captions)


class PrintedText:
    """The `lines` of one document, in which the `captions` of `field_captions` are looked for."""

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
        """All that look like money."""
        return [
            (Parsed(each.value, each.currency, doubt=each.doubt), TextSpan(line, *each.span))
            for line in self.lines
            for each in find_amounts(line.text, self.locale, self.decimal_mark)
            if each.is_money
        ]

    @functools.cached_property
    def priced_lines(self) -> set[Line]:
        return {place.line for _, place in self.amounts}

    @property
    def is_day_first(self) -> bool | None:
        """The order on which its dates agree. Nobody who writes a decimal comma puts the month first."""
        orders = {date.is_day_first for line in self.lines for date in find_dates(line.text, None, spelt=False)} - {
            None
        }
        orders |= {True} if self.decimal_mark == "," else set()
        return orders.pop() if len(orders) == 1 else None

    def values(self, kind: str, stretch: TextSpan) -> Iterator[tuple[Parsed, TextSpan]]:
        """Those of one type in `stretch`, with their places."""
        for parsed, span in find_values(kind, stretch.text, self.locale, self.decimal_mark):
            yield parsed, stretch.part(span)

    def may_be_money(self, parsed: Parsed, place: TextSpan) -> bool:
        """In a document that prints cents, a number without them or a currency is something else, unless it is 0."""
        has_cents = regex.search(r"\d[.,](?:\d\d|-)", place.text)
        return "%" not in place.text and bool(has_cents or parsed.currency or not (parsed.value and self.decimal_mark))

    def lines_around(self, line: Line, reach: int) -> Sequence[Line]:
        at = self.lines.index(line)
        return [each for each in self.lines[max(at - reach, 0) : at + reach + 1] if each.page == line.page]

    def is_caption(self, stretch: TextSpan) -> bool:
        """Whether it is one of any field's, or ends as a caption does."""
        whole = stretch.start, stretch.start + len(stretch.text.rstrip(" .:"))
        own = ((each.place.start, each.place.end) for each in self.captions if each.place.line is stretch.line)
        return stretch.text.endswith(":") or whole in own

    def candidate(self, parsed: Parsed, place: TextSpan, probability: float) -> Candidate:
        probability *= 1 if all(word.is_drawn for word in place.words) else _TRUST_IN_OCR
        return Candidate(parsed, place.text.strip(), "text", probability, place.line.page, place.box)
