"""The objective of localised masked prompt modelling."""

import itertools
import random
from collections.abc import Sequence

SPAN_TOKENS = 50
MASKED_SHARE = 0.15
MEAN_GAP_TOKENS = 4


def mask_span(ids: Sequence[int], sentinels: Sequence[int], draws: random.Random) -> tuple[list[int], list[int]]:
    """A local span of `ids` with a sentinel for each gap in it, and the target: each gap's sentinel and tokens."""
    start = draws.randrange(max(len(ids) - SPAN_TOKENS, 0) + 1)
    span = ids[start : start + SPAN_TOKENS]
    masked = max(round(len(span) * MASKED_SHARE), 1)
    gaps = max(round(masked / MEAN_GAP_TOKENS), 1)
    # Distinct places among the shown tokens, both ends included, so that no two gaps touch.
    places = sorted(draws.sample(range(len(span) - masked + 1), gaps))
    bounds = [0, *sorted(draws.sample(range(1, masked), gaps - 1)), masked]

    prompt: list[int] = []
    target: list[int] = []
    shown_from = 0
    for sentinel, place, (before, after) in zip(sentinels, places, itertools.pairwise(bounds), strict=False):
        prompt += [*span[shown_from : place + before], sentinel]
        target += [sentinel, *span[place + before : place + after]]
        shown_from = place + after
    return [*prompt, *span[shown_from:]], target
