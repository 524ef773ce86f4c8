"""Information density: Algorithm 1 of TokenCorr."""

from torch import Tensor, nn


def key_similarity(keys: Tensor) -> Tensor:
    """Cosine similarity of every pair of patches: (crops, patches, width) to (crops, patches, patches)."""
    keys = nn.functional.normalize(keys.float(), dim=-1)
    return keys @ keys.mT


def redundant_patches(keys: Tensor, threshold: float, limit: int) -> Tensor:
    """Patches with over `limit` lookalikes, themselves included: (crops, patches, width) to bool (crops, patches)."""
    return (key_similarity(keys) > threshold).sum(-1) > limit


def information_density(keys: Tensor, threshold: float, limit: int) -> Tensor:
    """The share of each crop's patches that are not redundant: (crops, patches, width) to (crops,)."""
    return 1 - redundant_patches(keys, threshold, limit).float().mean(-1)
