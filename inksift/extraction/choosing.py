"""Which of a field's readings wins, given how likely each was and what the rules say."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ..answering.printed import bare
from ..answering.weighing import Answer
from .rules import Rule
from .values import Parsed

# A sure reading counts 1. A value gains the first if a sum of sure numbers gives it, and loses the second if the text
# layer lacks it. Being printed earns nothing, since every other field's value is printed too.
RULE_WEIGHT, UNPRINTED_COST = 1.0, 0.6
# A long text is less probable as a whole without being less right, so it is judged by stretches of this length.
_STRETCH = 12


@dataclass(frozen=True)
class Vote:
    """One reading of a field: the `question`, its `answer`, and the value in that, if any."""

    question: str
    answer: Answer
    parsed: Parsed | None

    @property
    def weight(self) -> float:
        score = 1 if self.answer.score is None else self.answer.score
        return score ** min(_STRETCH / max(len(self.answer.text), 1), 1)


@dataclass(frozen=True)
class Ballot:
    """A field's `votes`, from `rounds` times that it was asked."""

    votes: tuple[Vote, ...]
    rounds: int


@dataclass(frozen=True)
class Choice:
    """
    The winning value, its best `vote` unless only a rule gave it, its `support` from readings alone, and its `margin`
    over the next value, with everything counted.
    """

    parsed: Parsed
    vote: Vote | None
    support: float
    margin: float


def choose(ballots: Mapping[str, Ballot], rules: Sequence[Rule]) -> dict[str, Choice]:
    """A field that has no value in any of its readings is left out."""
    read = {name: tallied for name, ballot in ballots.items() if (tallied := _tally(ballot))}
    best = {name: max(each.values(), key=lambda choice: choice.margin) for name, each in read.items()}
    return {name: _weighed(name, read[name], best, rules) for name in read}


def _tally(ballot: Ballot) -> dict[Any, Choice]:
    """Each value, with its whole evidence as the `margin`."""
    by_value: dict[Any, list[Vote]] = {}
    for vote in sorted(ballot.votes, key=lambda vote: -vote.weight):
        if vote.parsed is not None:
            by_value.setdefault(_key(vote.parsed.value), []).append(vote)
    tallied = {}
    for key, (first, *others) in by_value.items():
        assert first.parsed is not None
        support = min((first.weight + sum(vote.weight for vote in others)) / ballot.rounds, 1)
        tallied[key] = Choice(
            first.parsed, first, support, support - UNPRINTED_COST * (first.answer.is_printed is False)
        )
    return tallied


def _weighed(name: str, own: dict[Any, Choice], best: Mapping[str, Choice], rules: Sequence[Rule]) -> Choice:
    choices, evidence = dict(own), {key: each.margin for key, each in own.items()}
    for rule in (rule for rule in rules if name in rule.names and set(rule.names) <= best.keys()):
        values = {other: best[other].parsed.value for other in rule.names}
        others = [other for other in rule.names if other != name]
        trust = RULE_WEIGHT * math.prod(best[other].support for other in others)
        # A model that finds no such figure says zero, or repeats another. Any sum of those comes out right.
        if any(values[other] == 0 for other in others) or len({_key(values[other]) for other in others}) < len(others):
            continue
        if rule.holds(values):
            is_sum = values[name] in rule.solutions(name, values) and all(
                values[other] != values[name] for other in others
            )
            evidence[_key(values[name])] += trust * is_sum
            continue
        for solution in rule.solutions(name, values):
            if isinstance(values[name], Decimal) and solution * values[name] > 0:
                choices.setdefault(solution, Choice(Parsed(solution, best[name].parsed.currency), None, 0, 0))
        for key, each in choices.items():
            if rule.holds(values | {name: each.parsed.value}):
                evidence[key] = evidence.get(key, 0) + trust
    first, *rest = sorted(evidence, key=lambda key: -evidence[key])
    winner = choices[first]
    return Choice(
        winner.parsed, winner.vote, winner.support, evidence[first] - max([0, *map(evidence.__getitem__, rest)])
    )


def _key(value: Any) -> Any:
    return bare(value) if isinstance(value, str) else repr(value) if isinstance(value, list) else value
