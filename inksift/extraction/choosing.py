"""Choosing each field's value from its candidates, by their probabilities and the rules, whatever their source."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

from ..answering.printed import bare
from .rules import Rule
from .values import Parsed

# A value is doubtful if it leads the next best by less than this margin.
DOUBTFUL_BELOW = 0.5
WORKED_OUT = "worked out from other figures"
_MOST_COMBINATIONS = 100

Source = Literal["xml", "text", "model", "correction"]


@dataclass(frozen=True)
class Candidate:
    """
    A value that a source proposes for a field.

    Args:
        parsed: The typed value. Its `value` is `None` for a reading that holds no value of the field's type.
        text: The text as it was printed or read.
        source: Where the value came from.
        probability: How strongly this evidence alone supports the value. Candidates with the same value add up, and a
            correction's weight may exceed 1.
        page: The value's page, counted from 1.
        box: The value's (left, top, right, bottom) in pixels of the page.
        doubts: The reasons why a person should check the value if it wins.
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
        """Return the typed value, or `None` if the text holds none."""
        return self.parsed.value


Candidates = dict[str, list[Candidate]]


@dataclass(frozen=True)
class Choice:
    """
    The value that was chosen for a field, and the strength of the evidence for it.

    Args:
        candidate: The likeliest candidate with the winning value.
        support: The sum of the probabilities of all candidates with that value, clipped to the range from 0 to 1.
        margin: The value's lead over the next best, or over zero if there is none, including what the rules add.
    """

    candidate: Candidate
    support: float
    margin: float

    @property
    def value(self) -> Any:
        """Return the winning value."""
        return self.candidate.value

    @property
    def is_sure(self) -> bool:
        """Return whether the margin is at least `DOUBTFUL_BELOW`."""
        return self.margin >= DOUBTFUL_BELOW


def choose(candidates: Mapping[str, Sequence[Candidate]], rules: Sequence[Rule]) -> dict[str, Choice]:
    """
    Choose the best value for each field.

    A value scores the sum of its candidates' probabilities, and gains from each arithmetic rule that it satisfies. If
    the likeliest values break such a rule, an amount computed from the rule competes too.

    ```python
    >>> def read(text, probability):
    ...     return Candidate(Parsed(Decimal(text)), text, "model", probability)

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
    return {name: _with_sums(name, tallies, rules) for name in tallies}


def merged(*found: Mapping[str, Sequence[Candidate]]) -> Candidates:
    """Join the candidates that several sources `found` into one list for each field."""
    return {name: [each for own in found for each in own.get(name, ())] for own in found for name in own}


def value_key(value: Any) -> Any:
    """Return a hashable key that is equal for two spellings of one `value`, ignoring a text's case and punctuation."""
    return bare(value) if isinstance(value, str) else repr(value) if isinstance(value, list) else value


def _tally(candidates: Sequence[Candidate]) -> dict[Any, Choice]:
    """Group candidates by `value_key`. Each group's `margin` holds the unclipped sum of its probabilities."""
    tally: dict[Any, Choice] = {}
    for each in sorted((each for each in candidates if each.value is not None), key=lambda each: -each.probability):
        known = tally.get(key := value_key(each.value), Choice(each, 0, 0))
        evidence = known.margin + each.probability
        tally[key] = Choice(known.candidate, min(max(evidence, 0), 1), evidence)
    return tally


def _with_sums(name: str, tallies: Mapping[str, dict[Any, Choice]], rules: Sequence[Rule]) -> Choice:
    """Choose the value of the field `name`. It gains from each sum that it satisfies, by the other terms' support."""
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
    """Yield combinations of values for the rule's other fields, the likeliest first, with their joint support."""
    others = [other for other in rule.names if other != name]
    ranked = (sorted(tallies.get(other, {}).values(), key=lambda each: -each.margin) for other in others)
    for figures in itertools.islice(itertools.product(*ranked), _MOST_COMBINATIONS):
        keys = {value_key(each.value) for each in figures}
        # A model that finds no such figure says zero or repeats another, which would satisfy a sum trivially.
        if 0 not in keys and len(keys) == len(figures):
            values = {other: each.value for other, each in zip(others, figures, strict=True)}
            yield values, math.prod(each.support for each in figures)
