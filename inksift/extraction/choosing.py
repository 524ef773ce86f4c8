"""
Choosing each field's value from its candidates, whatever their source.

A value is sure when two independent kinds of evidence agree on it, and no rival has as many.
"""

import enum
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

from ..answering.printed import bare
from .rules import Rule
from .values import Parsed

WORKED_OUT = "worked out from other figures"
_MOST_COMBINATIONS = 100

Source = Literal["xml", "text", "ocr", "model", "correction"]


class Evidence(enum.Flag):
    """The kinds of evidence for a value. They fail for different reasons, so two are rarely wrong alike."""

    NONE = 0
    # The value stands at its caption, or in its usual place, as a seller's name does in the letterhead.
    LAYOUT = enum.auto()
    SUM = enum.auto()
    CHECK_DIGITS = enum.auto()
    MODEL = enum.auto()
    XML = enum.auto()
    CORRECTION = enum.auto()


# Somebody has stated these values, where the others were read. Their sources hold them against the page.
_STATED = Evidence.XML | Evidence.CORRECTION


@dataclass(frozen=True)
class Candidate:
    """
    A value that a source proposes for a field.

    Args:
        parsed: The typed value. Its `value` is `None` for a reading that holds no value of the field's type.
        text: The text as it was printed or read.
        source: Where the value came from.
        probability: Its weight among values with equal evidence. Candidates with the same value add up.
        evidence: The kinds of evidence that the source has for it.
        page: The value's page, counted from 1.
        box: The value's (left, top, right, bottom) in pixels of the page.
        doubts: The reasons why a person should check the value if it wins.
        caption: The caption that it stands at, as printed.
        is_scored: False if the model gives no probabilities, so that there is no confidence to report.
    """

    parsed: Parsed
    text: str
    source: Source
    probability: float
    evidence: Evidence
    page: int | None = None
    box: tuple[int, ...] | None = None
    doubts: tuple[str, ...] = ()
    caption: str = ""
    is_scored: bool = True

    @property
    def value(self) -> Any:
        """Return the typed value, or `None` if the text holds none."""
        return self.parsed.value


Candidates = dict[str, list[Candidate]]


@dataclass(frozen=True)
class Choice:
    """
    The value that was chosen for a field, and the strength of the evidence for it.

    Args:
        candidate: The best candidate with the winning value. A printed one is preferred, since it has a box.
        evidence: The kinds of evidence of all candidates with that value, and of the sums that it satisfies.
        weight: The sum of their probabilities, including what the sums add.
        margin: Its lead in weight over the heaviest rival, or over zero if there is none.
        rival_evidence: The evidence of the rival that has the most kinds.
    """

    candidate: Candidate
    evidence: Evidence
    weight: float
    margin: float = 0
    rival_evidence: Evidence = Evidence.NONE

    @property
    def value(self) -> Any:
        """Return the winning value."""
        return self.candidate.value

    @property
    def is_sure(self) -> bool:
        """Return whether the value was stated, or has at least two kinds of evidence and more than any rival."""
        # A document whose words have no title such as "Credit note" is not one, and nothing else could say so.
        is_absence = self.value is False and self.evidence == Evidence.LAYOUT and not self.rival_evidence
        return is_absence or bool(self.evidence & _STATED) or len(self.evidence) > max(len(self.rival_evidence), 1)


def choose(candidates: Mapping[str, Sequence[Candidate]], rules: Sequence[Rule]) -> dict[str, Choice]:
    """
    Choose the best value for each field.

    The value with the most kinds of evidence wins, and among equals the heaviest. An arithmetic rule that a value
    satisfies is one kind. If the likeliest values break such a rule, an amount computed from it competes too.

    ```python
    >>> def read(text, probability):
    ...     return Candidate(Parsed(Decimal(text)), text, "model", probability, Evidence.MODEL)

    >>> totals = [read("179", 0.5), read("119", 0.4)]
    >>> candidates = {"net": [read("100", 0.9)], "tax": [read("19", 0.9)], "total": totals}
    >>> choose(candidates, [Rule.parse("total == net + tax")])["total"].value  # Decimal("119")
    ```

    Args:
        candidates: The candidates for each field, from any sources.
        rules: The schema's rules. Only equations with a calculation affect the choice.

    Returns:
        The choice for each field. A field is left out if none of its candidates has a value.
    """
    tallies = {name: tally for name, own in candidates.items() if (tally := _tally(own))}
    choices = {name: _with_sums(name, tallies, rules) for name in tallies}
    # Among many amounts, some add up by chance. So a sum is evidence only if the winners satisfy its rule.
    values = {name: each.value for name, each in choices.items()}
    sums = [rule for rule in rules if any(side.is_sum for side in rule.alternatives())]
    summed = {name for each in sums if each.holds(values) for name in each.names}
    for name in choices.keys() - summed:
        tallied = tallies[name].get(value_key(values[name]))
        choices[name] = replace(choices[name], evidence=tallied.evidence if tallied else Evidence.NONE)
    return choices


def merged(*found: Mapping[str, Sequence[Candidate]]) -> Candidates:
    """Join the candidates that several sources `found` into one list for each field."""
    return {name: [each for own in found for each in own.get(name, ())] for own in found for name in own}


def value_key(value: Any) -> Any:
    """Return a hashable key that is equal for two spellings of one `value`, ignoring a text's case and punctuation."""
    return bare(value) if isinstance(value, str) else repr(value) if isinstance(value, list) else value


def _rank(choice: Choice) -> tuple[bool, int, float]:
    return bool(choice.evidence & _STATED), len(choice.evidence), choice.weight


def _tally(candidates: Sequence[Candidate]) -> dict[Any, Choice]:
    """Group candidates by `value_key`, with the best value first."""
    tally: dict[Any, Choice] = {}
    for each in sorted(candidates, key=lambda each: (each.source == "model", -each.probability)):
        if each.value is not None:
            known = tally.get(value_key(each.value), Choice(each, Evidence.NONE, 0))
            joined = Choice(known.candidate, known.evidence | each.evidence, known.weight + each.probability)
            tally[value_key(each.value)] = joined
    return dict(sorted(tally.items(), key=lambda item: _rank(item[1]), reverse=True))


def _with_sums(name: str, tallies: Mapping[str, dict[Any, Choice]], rules: Sequence[Rule]) -> Choice:
    """Choose the value of the field `name`. A sum that it satisfies adds the joint weight of the other figures."""
    choices = dict(tallies[name])
    likeliest = {other: next(iter(tally.values())) for other, tally in tallies.items()}
    sums = ((side, whole) for whole in rules for side in whole.alternatives() if side.is_sum and name in side.names)
    for rule, whole in sums:
        solved = _worked_out(name, rule, whole, likeliest)
        if solved is not None:
            choices.setdefault(solved.value, solved)
        gains: dict[Any, float] = {}
        for figures in _other_figures(name, rule, tallies):
            trust = math.prod(min(each.weight, 1) for each in figures.values())
            for key, each in choices.items():
                if _adds_up(rule, figures | {name: each}) and not _is_refuted(name, each, whole, rules, likeliest):
                    gains[key] = max(gains.get(key, 0), trust)
        # An amount that is not printed is the last resort.
        if gains.keys() & tallies[name].keys():
            gains = {key: gain for key, gain in gains.items() if key in tallies[name]}
        for key, gain in gains.items():
            choices[key] = Choice(
                choices[key].candidate, choices[key].evidence | Evidence.SUM, choices[key].weight + gain
            )
        # Where a table has a column of net amounts and one of gross amounts, the rule names the better sum first.
        if gains and isinstance(likeliest[name].value, list):
            break
    best, *rivals = sorted(choices.values(), key=_rank, reverse=True)
    margin = best.weight - max((each.weight for each in rivals), default=0)
    return replace(best, margin=margin, rival_evidence=rivals[0].evidence if rivals else Evidence.NONE)


def _is_refuted(name: str, own: Choice, whole: Rule, rules: Sequence[Rule], likeliest: Mapping[str, Choice]) -> bool:
    """Return whether the value `own` breaks an earlier sum than `whole`, as a net does that is taken for the total."""
    values = {other: each.value for other, each in likeliest.items()} | {name: own.value}
    earlier = (each for each in rules[: rules.index(whole)] if name in each.names and each.addition())
    sums = (side for each in earlier if not each.holds(values) for side in each.alternatives() if side.is_sum)
    return any(side.holds(values) is False for side in sums)


def _worked_out(name: str, rule: Rule, whole: Rule, likeliest: Mapping[str, Choice]) -> Choice | None:
    """Solve `rule`, an alternative of `whole`, for the amount `name`, if the `likeliest` figures break `whole`."""
    own, values = likeliest[name], {other: each.value for other, each in likeliest.items()}
    if not isinstance(own.value, Decimal) or whole.holds(values) or not values.keys() >= set(rule.names):
        return None
    solution = rule.solve(name, values)
    if not solution or solution * own.value <= 0:
        return None
    parsed = Parsed(solution, own.candidate.parsed.currency)
    return Choice(replace(own.candidate, parsed=parsed, text="", doubts=(WORKED_OUT,)), Evidence.NONE, 0)


def _other_figures(name: str, rule: Rule, tallies: Mapping[str, dict[Any, Choice]]) -> Iterator[dict[str, Choice]]:
    """Yield combinations of values for the rule's other fields, the likeliest first."""
    others = [other for other in rule.names if other != name]
    combinations = itertools.product(*(tallies.get(other, {}).values() for other in others))
    for figures in itertools.islice(combinations, _MOST_COMBINATIONS):
        yield dict(zip(others, figures, strict=True))


def _adds_up(rule: Rule, figures: Mapping[str, Choice]) -> bool:
    """Return whether `figures` satisfy `rule`, and not merely because one figure stands in for two."""
    candidates = [each.candidate for each in figures.values()]
    if any(each.source == "model" for each in candidates):
        # A model that finds no such figure says zero or repeats another.
        keys = {value_key(each.value) for each in candidates}
        is_trivial = 0 in keys or len(keys) < len(candidates)
    else:
        places = [(each.page, each.box) for each in candidates if each.text and each.box]
        is_trivial = len(set(places)) < len(places)
    return not is_trivial and bool(rule.holds({name: each.value for name, each in figures.items()}))
