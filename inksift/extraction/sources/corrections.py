"""Candidates from a person's corrections: an issuer is expected to print a field where a corrected value stood."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import regex

from ...answering.printed import bare, find_printed
from ...documents.lines import TextSpan
from ..choosing import Candidate, Candidates, Evidence, value_key
from ..schema import FieldSpec, Term
from ..values import Parsed
from .printed_text import PrintedText

# The weight of a learned rule's candidate, which outweighs a caption and a sum together.
_TAUGHT = 3
# How far print may shift and still be in the same place, in pixels of a PDF page whose longer side is 2,048.
_SHIFT = 30
_WITH_A_FORM = ("date", "amount", "integer", "identifier", "currency", "iban", "vat_number")


@dataclass(frozen=True)
class Place:
    """
    The position of a value on a page, with the words around it.

    Args:
        x: The value's left edge in pixels.
        y: The value's top edge in pixels.
        before: Up to three words that precede it in its line, as lower-case letters only.
        above: The words of the cell above it, in the same form.
    """

    x: int
    y: int
    before: str = ""
    above: str = ""

    def distance(self, other: "Place") -> float:
        """Return the distance to `other` in pixels."""
        return math.hypot(self.x - other.x, self.y - other.y)

    def is_like(self, other: "Place") -> bool:
        """
        Return whether `other` is the corresponding place in another document of the same layout.

        A value moves down with a longer table and sideways with its own length, but keeps its caption. So the same
        words before it are enough, and under the same words only its horizontal position has to match.
        """
        if self.before and self.before == other.before:
            return True
        return self.above == other.above and self.distance(replace(other, y=self.y) if self.above else other) <= _SHIFT


@dataclass(frozen=True)
class LearnedRule:
    """
    Where one issuer prints one field, as learned from a correction.

    Args:
        issuer: The issuer's name.
        letterhead: Where that name is printed. The name alone could be the buyer's on another issuer's invoice.
        name: The field's name.
        places: Every place at which the corrected value was printed. It is empty for the issuer's own field.
        is_day_first: Whether the day comes first, if the corrected value was an ambiguous date.
    """

    issuer: str
    letterhead: Place
    name: str
    places: tuple[Place, ...]
    is_day_first: bool | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as a dict that JSON can hold."""
        return asdict(self)

    @classmethod
    def from_dict(cls, given: Mapping[str, Any]) -> "LearnedRule":
        """Restore a rule from the dict `given`, as `to_dict` wrote it."""
        places = {
            "letterhead": Place(**given["letterhead"]),
            "places": tuple(Place(**each) for each in given["places"]),
        }
        return cls(**{**given, **places})


def rule_from_correction(text: PrintedText, issuer: str, name: str, spec: FieldSpec, value: Any) -> LearnedRule | None:
    """
    Learn where an issuer prints a field from one corrected value.

    Args:
        text: The text layer of the corrected document.
        issuer: The name of the document's issuer.
        name: The name of the corrected field.
        spec: That field's definition.
        value: The correct value.

    Returns:
        The rule, or `None` unless the text layer has both the issuer's name and the value.
    """
    if (letterhead := next(_places_of_name(text, issuer), None)) is None:
        return None
    if spec.term == Term.SELLER:
        return LearnedRule(issuer, letterhead, name, ())
    found = [
        (parsed, _place(text, stretch))
        for parsed, stretch in _values(text, spec)
        if value_key(value) in (value_key(parsed.value), parsed.swapped)
    ]
    is_day_first = next((parsed.value == value for parsed, _ in found if parsed.swapped), None)
    return LearnedRule(issuer, letterhead, name, tuple(place for _, place in found), is_day_first) if found else None


def taught_candidates(
    text: PrintedText, specs: Mapping[str, FieldSpec], learned_rules: Sequence[LearnedRule]
) -> Candidates:
    """
    Find candidates by applying the rules that were learned for a document's issuer.

    Args:
        text: The document's text layer.
        specs: The fields to find.
        learned_rules: The rules of any issuers. One applies if its issuer's name is printed at its letterhead's place.
            Of several for one field, the last counts.

    Returns:
        The candidates for each field that a rule applies to.
    """
    whole = bare(" ".join(line.text for line in text.lines)) if learned_rules else ""
    own = {
        each.name: each
        for each in learned_rules
        if each.name in specs
        and bare(each.issuer) in whole
        and any(each.letterhead.distance(place) <= _SHIFT for place in _places_of_name(text, each.issuer))
    }
    return {name: _candidates(text, specs[name], rule) for name, rule in own.items()}


def _candidates(text: PrintedText, spec: FieldSpec, rule: LearnedRule) -> list[Candidate]:
    """
    Apply one learned rule. Each of its places votes, and the values are flagged if the places disagree.

    That happens when the corrected value was printed in a second place only by chance.
    """
    if spec.term == Term.SELLER:
        line = next(each for each in text.lines if find_printed(rule.issuer, each.words))
        printed = find_printed(rule.issuer, line.words)
        return [
            Candidate(
                Parsed(rule.issuer),
                rule.issuer,
                "correction",
                _TAUGHT,
                Evidence.CORRECTION,
                line.page,
                printed.boxes[0] if printed else None,
            )
        ]
    values, votes = [(*each, _place(text, each[1])) for each in _values(text, spec)], dict[Any, Candidate]()
    for taught in rule.places:
        if not (alike := [each for each in values if taught.is_like(each[2])]):
            continue
        parsed, stretch, _ = min(alike, key=lambda each: (each[2].before != taught.before, taught.distance(each[2])))
        if parsed.swapped and rule.is_day_first is not None:
            parsed = Parsed(parsed.value if rule.is_day_first else parsed.swapped, is_day_first=rule.is_day_first)
        vote = replace(
            text.candidate(parsed, stretch, _TAUGHT / len(rule.places), Evidence.CORRECTION), source="correction"
        )
        earlier = votes.get(key := value_key(parsed.value))
        votes[key] = replace(vote, probability=vote.probability + earlier.probability) if earlier else vote
    if len(votes) > 1:
        return [replace(each, doubts=("the corrected places disagree",)) for each in votes.values()]
    return list(votes.values())


def _values(text: PrintedText, spec: FieldSpec) -> Iterator[tuple[Parsed, TextSpan]]:
    """Yield everything in `text` that could be the field's value. A text is a cell, or what follows its colon."""
    for cell in (cell for line in text.lines for cell in line.cells()):
        if spec.type in _WITH_A_FORM:
            yield from text.values(spec.type, cell)
        elif spec.type == "text" and (match := regex.fullmatch(r"(?:[^:]*: *)?(\S.*)", cell.text)):
            yield Parsed(match[1]), cell.part(match.span(1))


def _places_of_name(text: PrintedText, name: str) -> Iterator[Place]:
    for line in (line for line in text.lines if bare(name) in bare(line.text)):
        if printed := find_printed(name, line.words):
            yield from (Place(*box[:2]) for box in printed.boxes)


def _place(text: PrintedText, value: TextSpan) -> Place:
    before = regex.search(r"(?r)(?:(?<![\p{L}\d])\p{L}+[^\p{L}\d]*){1,3}$", value.line.text[: value.start])
    over = [line for line in text.lines_around(value.line, 1) if line.words[0].box[1] < value.line.words[0].box[1]]
    cells = [cell for line in over if line is not value.line for cell in line.cells() if value.overlap(cell) > 0]
    above = "".join(regex.findall(r"\p{L}+", max(cells, key=value.overlap).text)) if cells else ""
    return Place(*value.box[:2], bare(before[0]) if before else "", bare(above))
