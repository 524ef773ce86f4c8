"""Verdicts on a paper's claims, which need two standard errors."""

from typing import NamedTuple

from tabulate import tabulate


class Claim(NamedTuple):
    """It says that a figure is above `bar`. `paper` is the paper's, and `value` ours, with its standard `error`."""

    text: str
    paper: str
    value: float
    error: float
    bar: float = 0

    @property
    def verdict(self) -> str:
        if abs(self.value - self.bar) > 2 * self.error:
            return "Holds" if self.value > self.bar else "Fails"
        return "Undecided"


def verdict_table(claims: list[Claim]) -> str:
    lines = [
        [each.text, each.paper, f"{each.value:{'' if each.bar else '+'}.1f} ± {each.error:.1f}", each.verdict]
        for each in claims
    ]
    return tabulate(lines, ["Claim", "Paper", "Here", "Verdict"], "github", disable_numparse=True)
