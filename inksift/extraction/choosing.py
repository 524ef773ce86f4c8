"""Which of a field's candidates wins, given how likely each is and what the rules say. It knows no source."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

from ..answering.printed import bare
from .rules import Rule
from .values import Parsed

# A value is doubtful under this margin over the next one.
DOUBTFUL_BELOW = 0.5
WORKED_OUT = "worked out from other figures"
_MOST_COMBINATIONS = 100

Source = Literal["xml", "text", "model", "correction"]


@dataclass(frozen=True)
class Candidate:
    """
    A value that a source puts forward for a field.

    Args:
        parsed: The value. It is `None` for a reading that holds no value of the field's type.
        text: As it is printed, or was read.
        source: Where it is from.
        probability: How far this evidence alone bears it out. That of candidates with one value adds up.
        page: Its page, counted from 1.
        box: Its place, in pixels of the page.
        doubts: Why a person should check it if it wins.
        is_scored: False if the model gives no probabilities, so that there is no confidence to report.
    """

    parsed: Parsed
    text: str
    source: Source
    probability: float
    page: int | None = None
    box: tuple[int, ...] | None = None
    doubts: tuple[str, ...] = ()
    is_scored: bool = True

    @property
    def value(self) -> Any:
        return self.parsed.value


Candidates = dict[str, list[Candidate]]


@dataclass(frozen=True)
class Choice:
    """The winning value's likeliest `candidate`, its `support` from the sources, and its `margin` with the rules."""

    candidate: Candidate
    support: float
    margin: float

    @property
    def value(self) -> Any:
        return self.candidate.value

    @property
    def is_sure(self) -> bool:
        return self.margin >= DOUBTFUL_BELOW


def choose(candidates: Mapping[str, Sequence[Candidate]], rules: Sequence[Rule]) -> dict[str, Choice]:
    """Each field's best value. A field without any is left out."""
    tallies = {name: tally for name, own in candidates.items() if (tally := _tally(own))}
    return {name: _with_sums(name, tallies, rules) for name in tallies}


def merged(*found: Mapping[str, Sequence[Candidate]]) -> Candidates:
    """The candidates of several sources, by field."""
    return {name: [each for own in found for each in own.get(name, ())] for own in found for name in own}


def value_key(value: Any) -> Any:
    """Equal for two spellings of one value."""
    return bare(value) if isinstance(value, str) else repr(value) if isinstance(value, list) else value


def _tally(candidates: Sequence[Candidate]) -> dict[Any, Choice]:
    """Each value, with the sum of its candidates' probabilities as the `margin`."""
    tally: dict[Any, Choice] = {}
    for each in sorted((each for each in candidates if each.value is not None), key=lambda each: -each.probability):
        known = tally.get(key := value_key(each.value), Choice(each, 0, 0))
        evidence = known.margin + each.probability
        tally[key] = Choice(known.candidate, min(max(evidence, 0), 1), evidence)
    return tally


def _with_sums(name: str, tallies: Mapping[str, dict[Any, Choice]], rules: Sequence[Rule]) -> Choice:
    """A value gains from each sum that gives it, as far as the sum's other figures can be trusted."""
    choices, evidence = dict(tallies[name]), {key: each.margin for key, each in tallies[name].items()}
    own = max(choices.values(), key=lambda each: each.margin)
    likeliest = {other: max(tally.values(), key=lambda each: each.margin).value for other, tally in tallies.items()}
    sums = ((side, whole) for whole in rules for side in whole.alternatives() if side.is_sum and name in side.names)
    for rule, whole in sums:
        gains: dict[Any, float] = {}
        is_unmet = isinstance(own.value, Decimal) and not whole.holds(likeliest)
        for place, (values, trust) in enumerate(_other_figures(name, rule, tallies)):
            # Only the likeliest figures may put forward a value that no source has, and only if they break the rule.
            solution = rule.solve(name, values) if place == 0 and is_unmet else None
            if solution and solution * own.value > 0:
                parsed = Parsed(solution, own.candidate.parsed.currency)
                worked_out = replace(own.candidate, parsed=parsed, text="", probability=0, doubts=(WORKED_OUT,))
                choices.setdefault(solution, Choice(worked_out, 0, 0))
            for key, each in choices.items():
                if each.value not in values.values() and rule.holds(values | {name: each.value}):
                    gains[key] = max(gains.get(key, 0), trust)
        evidence |= {key: evidence.get(key, 0) + gain for key, gain in gains.items()}
    first, *rest = sorted(evidence, key=lambda key: -evidence[key])
    return replace(choices[first], margin=evidence[first] - max([0, *(evidence[key] for key in rest)]))


def _other_figures(
    name: str, rule: Rule, tallies: Mapping[str, dict[Any, Choice]]
) -> Iterator[tuple[dict[str, Any], float]]:
    """Values for the rule's other fields, from the likeliest on, and the product of their support."""
    others = [other for other in rule.names if other != name]
    ranked = (sorted(tallies.get(other, {}).values(), key=lambda each: -each.margin) for other in others)
    for figures in itertools.islice(itertools.product(*ranked), _MOST_COMBINATIONS):
        keys = {value_key(each.value) for each in figures}
        # A model that finds no such figure says zero, or repeats another. Any sum of those comes out right.
        if 0 not in keys and len(keys) == len(figures):
            values = {other: each.value for other, each in zip(others, figures, strict=True)}
            yield values, math.prod(each.support for each in figures)
