"""Choosing the units, patches or cells, to keep: the two branches of TokenCorr, and the PruMerge baselines."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig, register_method

_PLASTIC_NUMBER = 1.324717957244746


@dataclass(frozen=True)
class Evidence:
    """
    What a method may choose by. A unit is a patch or a cell, as `CompressionConfig.unit` says.

    Args:
        shape: The rows and columns of a crop's units, which are in raster order.
        low_attention: The attention that each unit receives in the vision encoder's `low_layer`, (crops, units).
        deep_attention: The same in its `deep_layer`.
        redundant: The patches that have many lookalikes in their crop, bool (crops, patches).
        gumbel_noise: Seeded noise for weighted draws, (crops, units).
    """

    shape: tuple[int, int]
    low_attention: Tensor
    deep_attention: Tensor
    redundant: Tensor
    gumbel_noise: Tensor

    @property
    def density(self) -> Tensor:
        """The share of each crop's patches that are not redundant, (crops,)."""
        return 1 - self.redundant.float().mean(-1)


class SelectionMethod(ABC):
    """
    A way to choose visual tokens. A subclass is a dataclass, and its `name` becomes a value of `compression=`.

    Its fields are its settings. One that is named like a field of [`CompressionConfig`] takes that field's value,
    if it is set.
    """

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            register_method(name, cls)

    @abstractmethod
    def select(self, evidence: Evidence) -> Tensor:
        """The units to keep, bool (crops, units)."""

    def priority(self, evidence: Evidence) -> Tensor:
        """Which further units fill up a cell or an empty crop, the highest first: (crops, units)."""
        return evidence.deep_attention


@dataclass(frozen=True)
class TokenCorr(SelectionMethod, name="tokencorr"):
    """The outliers of deep attention, and a sample as large as the crop's information density."""

    sampling: str
    global_branch: bool
    local_branch: bool
    keep_ratio: float | None = None

    def select(self, evidence: Evidence) -> Tensor:
        sample = _sample(self.priority(evidence), evidence.density, self.keep_ratio)
        return (upper_outliers(evidence.deep_attention) & self.global_branch) | (sample & self.local_branch)

    def priority(self, evidence: Evidence) -> Tensor:
        if self.sampling == "guided":
            return evidence.low_attention.log() + evidence.gumbel_noise
        return evidence.gumbel_noise if self.sampling == "random" else _evenly(evidence)


@dataclass(frozen=True)
class PruMerge(SelectionMethod, name="prumerge"):
    """The outliers alone."""

    def select(self, evidence: Evidence) -> Tensor:
        return upper_outliers(evidence.deep_attention)


@dataclass(frozen=True)
class PruMergePlus(SelectionMethod, name="prumerge+"):
    """The outliers, and an even sample of as many again."""

    keep_ratio: float | None = None

    def select(self, evidence: Evidence) -> Tensor:
        outliers = upper_outliers(evidence.deep_attention)
        return outliers | _sample(self.priority(evidence), outliers.float().mean(-1), self.keep_ratio)

    def priority(self, evidence: Evidence) -> Tensor:
        return _evenly(evidence)


def select(evidence: Evidence, config: CompressionConfig, multiple: int) -> Tensor:
    """The method's choice, topped up to a positive multiple of `multiple` in each crop: bool (crops, units)."""
    method = config.build_method()
    keep, expected = method.select(evidence), evidence.deep_attention.shape
    if keep.dtype != torch.bool or keep.shape != expected:
        raise ValueError(f"{config.method} must select bool {tuple(expected)}, got {keep.dtype} {tuple(keep.shape)}")
    counts = (keep.sum(-1) / multiple).ceil().clamp(min=1) * multiple
    return highest(method.priority(evidence).masked_fill(keep, torch.inf), counts)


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


def _evenly(evidence: Evidence) -> Tensor:
    """
    A priority, (crops, units), whose highest n are spread evenly over a crop for any n.

    This is the R2 dither mask. A fixed stride would keep whole columns whenever it divides the grid's width.
    """
    rows, columns = (torch.arange(side, device=evidence.low_attention.device) for side in evidence.shape)
    return (
        (rows[:, None] / _PLASTIC_NUMBER**2 + columns / _PLASTIC_NUMBER)
        .frac()
        .flatten()
        .expand_as(evidence.low_attention)
    )


def _sample(priority: Tensor, share: Tensor, keep_ratio: float | None) -> Tensor:
    """Each crop's `share`, (crops,), or else `keep_ratio`, of the highest `priority`: bool (crops, units)."""
    share = share if keep_ratio is None else torch.full_like(share, keep_ratio)
    return highest(priority, (share * priority.shape[-1]).round())
