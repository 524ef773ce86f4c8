"""Algorithms 1 and 2 of TokenCorr for one crop, token by token, with our choices where the paper is silent."""

import numpy as np


def cosine(first, second):
    return first @ second / (np.linalg.norm(first) * np.linalg.norm(second))


def density(keys, threshold, limit):
    redundant = 0
    for key in keys:
        if sum(cosine(key, other) > threshold for other in keys) > limit:
            redundant += 1
    return 1 - redundant / len(keys)


def outliers(attention):
    first, third = np.percentile(attention, [25, 75])
    return {index for index, score in enumerate(attention) if score > third + 1.5 * (third - first)}


def draw(attention, count, noise):
    """One token at a time, without replacement. The Gumbel-max trick makes each draw proportional to attention."""
    drawn = []
    for _ in range(count):
        rest = [index for index in range(len(attention)) if index not in drawn]
        drawn.append(max(rest, key=lambda index: np.log(attention[index]) + noise[index]))
    return drawn


def compress(features, low_keys, low_attention, deep_keys, deep_attention, noise, config, cell_size):
    """The kept and merged tokens, in raster order."""
    share = config.keep_ratio or density(low_keys, config.similarity_threshold, config.similarity_limit)
    order, count = draw(low_attention, len(features), noise), round(share * len(features))
    kept = outliers(deep_attention) if config.global_branch else set()
    if config.local_branch:
        kept |= set(order[:count])
    while not kept or len(kept) % cell_size:
        kept.add(next(index for index in order if index not in kept))

    merged = []
    for index in sorted(kept):
        others = [other for other in range(len(features)) if other != index]
        nearest = sorted(others, key=lambda other: -cosine(deep_keys[index], deep_keys[other]))
        nearest = nearest[: config.merge_neighbors]
        if config.normalize_merge:
            merged.append(np.average(features[[index, *nearest]], axis=0, weights=deep_attention[[index, *nearest]]))
        else:
            merged.append(features[index] + sum(deep_attention[other] * features[other] for other in nearest))
    return np.stack(merged)
