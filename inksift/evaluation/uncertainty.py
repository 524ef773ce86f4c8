"""Standard errors and intervals of scores. They are clustered by page, since a page's questions are correlated."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .metrics import Tally

RESAMPLES = 2000
INTERVAL_LEVEL = 0.95


class Estimate(NamedTuple):
    """A `value` with its standard `error` and bootstrap `interval`. Both are `None` if there is only one page."""

    value: float
    error: float | None
    interval: tuple[float, float] | None


def estimate(tallies: Sequence[Tally], pages: Sequence[Hashable], baseline: Sequence[Tally] | None = None) -> Estimate:
    """
    Estimate a score, or its paired difference from a baseline, with the uncertainty clustered by page.

    Args:
        tallies: The earned and the possible points of each question. The score is the ratio of their sums.
        pages: The page of each question.
        baseline: Another variant's tallies for the same questions, whose score is subtracted.

    Returns:
        The value, its standard error, and a percentile interval at the level `INTERVAL_LEVEL` from a seeded bootstrap.
    """
    numbers = {page: number for number, page in enumerate(dict.fromkeys(pages))}
    sides = np.array([tallies] if baseline is None else [tallies, baseline], dtype=float).transpose(1, 2, 0)
    # `totals` is (pages, 2, sides): the earned and possible points, of `tallies` and of any `baseline`.
    totals, signs = np.zeros((len(numbers), *sides.shape[1:])), np.array([1, -1][: sides.shape[2]])
    np.add.at(totals, [numbers[page] for page in pages], sides)

    def scores(sample: np.ndarray) -> np.ndarray:
        earned, possible = sample.sum(0)
        return earned / possible.clip(min=1e-12)

    value, count = float(scores(totals) @ signs), len(totals)
    if count < 2:
        return Estimate(value, None, None)
    influence = (totals[:, 0] - scores(totals) * totals[:, 1]) / totals[:, 1].sum(0).clip(min=1e-12) @ signs
    generator = np.random.default_rng(0)
    resampled = [scores(totals[generator.integers(count, size=count)]) @ signs for _ in range(RESAMPLES)]
    low, high = np.quantile(resampled, [(1 - INTERVAL_LEVEL) / 2, (1 + INTERVAL_LEVEL) / 2]).tolist()
    return Estimate(value, math.sqrt(influence @ influence * count / (count - 1)), (low, high))
