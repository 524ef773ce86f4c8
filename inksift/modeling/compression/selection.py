"""Choosing the units, patches or cells, to keep: the two branches of TokenCorr, and the PruMerge baselines."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig

_PLASTIC_NUMBER = 1.324717957244746


@dataclass(frozen=True)
class Evidence:
    """What a method may choose by. Tensors are (crops, units), but `density` is (crops,)."""

    shape: tuple[int, int]
    low_attention: Tensor
    deep_attention: Tensor
    density: Tensor
    gumbel_noise: Tensor


def upper_outliers(scores: Tensor) -> Tensor:
    """Scores over 1.5 interquartile ranges above the third quartile: (crops, units) to bool (crops, units)."""
    first, third = scores.quantile(scores.new_tensor([0.25, 0.75]), dim=-1, keepdim=True)
    return scores > third + 1.5 * (third - first)


def highest(priority: Tensor, counts: Tensor) -> Tensor:
    """Marks each crop's `counts` highest priorities: (crops, units) and (crops,) to bool (crops, units)."""
    rank = priority.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    return rank < counts[:, None]


def gumbel_noise(crop_numbers: list[int], units: int, seed: int | None) -> Tensor:
    """
    Noise of shape (crops, units). The highest of log-weights plus this noise are a weighted draw without replacement.

    With a seed, a crop's noise depends only on its number within its page, not on the batch, the device or the global
    generator. With `None` it is fresh.
    """
    if seed is None:
        uniform = torch.rand(len(crop_numbers), units)
    else:
        generator = torch.Generator().manual_seed(seed)
        uniform = torch.rand(max(crop_numbers) + 1, units, generator=generator)[crop_numbers]
    return -(-uniform.clamp(min=torch.finfo(uniform.dtype).tiny).log()).log()


def even_priority(shape: tuple[int, int], device: torch.device) -> Tensor:
    """
    A priority, (rows * columns,), whose highest n are spread evenly over the grid for any n.

    This is the R2 dither mask. A fixed stride would keep whole columns whenever it divides the grid's width.
    """
    rows, columns = (torch.arange(side, device=device) for side in shape)
    return (rows[:, None] / _PLASTIC_NUMBER**2 + columns / _PLASTIC_NUMBER).frac().flatten()


def _sample(priority: Tensor, share: Tensor, config: CompressionConfig) -> Tensor:
    if config.keep_ratio is not None:
        share = torch.full_like(share, config.keep_ratio)
    return highest(priority, (share * priority.shape[-1]).round())


def _evenly(evidence: Evidence) -> Tensor:
    return even_priority(evidence.shape, evidence.density.device).expand_as(evidence.low_attention)


def tokencorr(evidence: Evidence, config: CompressionConfig) -> tuple[Tensor, Tensor]:
    if config.sampling == "guided":
        priority = evidence.low_attention.log() + evidence.gumbel_noise
    else:
        priority = evidence.gumbel_noise if config.sampling == "random" else _evenly(evidence)
    outliers = upper_outliers(evidence.deep_attention) & config.global_branch
    return outliers | (_sample(priority, evidence.density, config) & config.local_branch), priority


def prumerge(evidence: Evidence, config: CompressionConfig) -> tuple[Tensor, Tensor]:
    return upper_outliers(evidence.deep_attention), evidence.deep_attention


def prumerge_plus(evidence: Evidence, config: CompressionConfig) -> tuple[Tensor, Tensor]:
    outliers, priority = upper_outliers(evidence.deep_attention), _evenly(evidence)
    return outliers | _sample(priority, outliers.float().mean(-1), config), priority


# A method returns the units that it keeps and the priority of further ones, both (crops, units).
_METHODS: dict[str, Callable[[Evidence, CompressionConfig], tuple[Tensor, Tensor]]] = {
    "tokencorr": tokencorr,
    "prumerge": prumerge,
    "prumerge+": prumerge_plus,
}


def select(evidence: Evidence, config: CompressionConfig, multiple: int) -> Tensor:
    """The method's choice, topped up to a positive multiple of `multiple` in each crop: bool (crops, units)."""
    keep, priority = _METHODS[config.method](evidence, config)
    counts = (keep.sum(-1) / multiple).ceil().clamp(min=1) * multiple
    return highest(priority.masked_fill(keep, torch.inf), counts)
