"""Token aggregation: the last step of Algorithm 2 of TokenCorr."""

import torch
from torch import Tensor

from .density import key_similarity


def merge_nearest(features: Tensor, keys: Tensor, attention: Tensor, neighbors: int, normalize: bool) -> Tensor:
    """
    Adds to each patch its nearest other patches by key similarity, weighted by the attention that they receive.

    With `normalize`, the result is instead the attention-weighted mean of the patch and those neighbours.
    `features` and the result are (crops, patches, width), `keys` (crops, patches, any), `attention` (crops, patches).
    """
    patches = features.shape[1]
    neighbors = min(neighbors, patches - 1)
    if neighbors == 0:
        return features
    itself = torch.eye(patches, dtype=torch.bool, device=features.device)
    similarity = key_similarity(keys).masked_fill(itself, -torch.inf)
    nearest = similarity.topk(neighbors, dim=-1).indices
    is_neighbor = torch.zeros_like(similarity, dtype=torch.bool).scatter(-1, nearest, True)
    if normalize:
        weights = (is_neighbor | itself) * attention[:, None].clamp(min=torch.finfo(attention.dtype).tiny)
        weights = weights / weights.sum(-1, keepdim=True)
    else:
        weights = is_neighbor * attention[:, None] + itself
    return (weights @ features.float()).to(features.dtype)
