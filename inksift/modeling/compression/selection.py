"""The methods that choose which patches or cells to keep: TokenCorr, the PruMerge baselines, and their base class."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from ...configuration.compression import CompressionConfig, register_method

_PLASTIC_NUMBER = 1.324717957244746


@dataclass(frozen=True)
class Evidence:
    """
    The statistics that a selection method chooses by. A unit is a patch or a cell, as `CompressionConfig.unit` says.

    Args:
        shape: The rows and columns of a crop's units, which are in raster order.
        low_attention: The attention that each unit receives in the vision encoder's `low_layer`, (crops, units).
        deep_attention: The attention that each unit receives in its `deep_layer`, (crops, units).
        redundant: The patches that resemble many others in their crop, bool (crops, patches).
        gumbel_noise: Noise for weighted sampling, (crops, units). It is seeded outside training.
    """

    shape: tuple[int, int]
    low_attention: Tensor
    deep_attention: Tensor
    redundant: Tensor
    gumbel_noise: Tensor

    @property
    def density(self) -> Tensor:
        """The information density of each crop, (crops,): the share of its patches that are not redundant."""
        return 1 - self.redundant.float().mean(-1)


class SelectionMethod(ABC):
    """
    The base class of methods that choose which visual tokens to keep.

    Write a subclass as a dataclass that implements `select`. Defining it registers its `name` as a value of
    `compression=`, and its fields are its settings. A field with the same name as a field of [`CompressionConfig`]
    takes that field's value, unless that is `None`.

    Example:

    ```python
    >>> from dataclasses import dataclass

    >>> import inksift

    >>> @dataclass(frozen=True)
    ... class MostAttended(inksift.SelectionMethod, name="most-attended"):
    ...     above: float = 0.5
    ...
    ...     def select(self, evidence):
    ...         attention = evidence.deep_attention  # (crops, units)
    ...         return attention > attention.quantile(self.above, dim=-1, keepdim=True)

    >>> qa = inksift.pipeline(compression="most-attended,above=0.7")
    ```
    """

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            register_method(name, cls)

    @abstractmethod
    def select(self, evidence: Evidence) -> Tensor:
        """Return the units (patches or cells) to keep, bool (crops, units), given the crops' [`Evidence`]."""

    def priority(self, evidence: Evidence) -> Tensor:
        """
        Score the units, (crops, units), for when more must be kept than `select` chose.

        The highest are added to complete a partly filled cell, or to a crop in which nothing was selected. By default
        the score is the deep layer's attention.
        """
        return evidence.deep_attention


@dataclass(frozen=True)
class TokenCorr(SelectionMethod, name="tokencorr"):
    """
    The TokenCorr method, which keeps the outliers of deep attention and a sample of each crop.

    The sample's share is the crop's information density. The fields are described in [`CompressionConfig`].
    """

    sampling: str
    global_branch: bool
    local_branch: bool
    keep_ratio: float | None = None

    def select(self, evidence: Evidence) -> Tensor:
        """Keep the union of the enabled branches: the outliers (global) and the sample (local)."""
        sample = _sample(self.priority(evidence), evidence.density, self.keep_ratio)
        return (upper_outliers(evidence.deep_attention) & self.global_branch) | (sample & self.local_branch)

    def priority(self, evidence: Evidence) -> Tensor:
        """Order the units for sampling: at random weighted by low-layer attention, purely at random, or evenly."""
        if self.sampling == "guided":
            return evidence.low_attention.log() + evidence.gumbel_noise
        return evidence.gumbel_noise if self.sampling == "random" else _evenly(evidence)


@dataclass(frozen=True)
class PruMerge(SelectionMethod, name="prumerge"):
    """The PruMerge baseline, which keeps only the outliers of deep attention."""

    def select(self, evidence: Evidence) -> Tensor:
        """Keep the units whose deep attention is an upper outlier in their crop."""
        return upper_outliers(evidence.deep_attention)


@dataclass(frozen=True)
class PruMergePlus(SelectionMethod, name="prumerge+"):
    """The PruMerge+ baseline, which adds an evenly spaced sample to the outliers of deep attention."""

    keep_ratio: float | None = None

    def select(self, evidence: Evidence) -> Tensor:
        """Keep the outliers, and a sample of as many units again, or of `keep_ratio` of the crop if that is set."""
        outliers = upper_outliers(evidence.deep_attention)
        return outliers | _sample(self.priority(evidence), outliers.float().mean(-1), self.keep_ratio)

    def priority(self, evidence: Evidence) -> Tensor:
        """Order the units so that any number of the highest are spread evenly over the crop."""
        return _evenly(evidence)


def select(evidence: Evidence, config: CompressionConfig, multiple: int) -> Tensor:
    """
    Run the selection method, and round each crop's count up by adding the units of highest priority.

    Args:
        evidence: What the method chooses by.
        config: The resolved compression, which names the method and its settings.
        multiple: Each crop keeps a positive multiple of this many units.

    Returns:
        The units to keep, bool (crops, units).
    """
    method = config.build_method()
    keep, expected = method.select(evidence), evidence.deep_attention.shape
    if keep.dtype != torch.bool or keep.shape != expected:
        raise ValueError(f"{config.method} must select bool {tuple(expected)}, got {keep.dtype} {tuple(keep.shape)}")
    counts = (keep.sum(-1) / multiple).ceil().clamp(min=1) * multiple
    return highest(method.priority(evidence).masked_fill(keep, torch.inf), counts)


def upper_outliers(scores: Tensor) -> Tensor:
    """Mark the scores over 1.5 interquartile ranges above their crop's third quartile. Both are (crops, units)."""
    first, third = scores.quantile(scores.new_tensor([0.25, 0.75]), dim=-1, keepdim=True)
    return scores > third + 1.5 * (third - first)


def highest(priority: Tensor, counts: Tensor) -> Tensor:
    """Mark the units of highest `priority`, (crops, units), in a bool mask. `counts`, (crops,), says how many."""
    rank = priority.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    return rank < counts[:, None]


def gumbel_noise(crop_numbers: list[int], units: int, seed: int | None) -> Tensor:
    """
    Draw Gumbel noise. Adding it to log-weights and taking the highest gives a weighted sample without replacement.

    Args:
        crop_numbers: Each crop's index within its page.
        units: The number of units in a crop.
        seed: With a seed, a crop's noise depends only on its number, and not on the batch, the device or the global
            generator. With `None`, the noise is fresh in each call.

    Returns:
        The noise, (crops, units).
    """
    if seed is None:
        uniform = torch.rand(len(crop_numbers), units)
    else:
        generator = torch.Generator().manual_seed(seed)
        uniform = torch.rand(max(crop_numbers) + 1, units, generator=generator)[crop_numbers]
    return -(-uniform.clamp(min=torch.finfo(uniform.dtype).tiny).log()).log()


def _evenly(evidence: Evidence) -> Tensor:
    """
    Return a priority, (crops, units), whose highest n are spread evenly over a crop for any n.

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
    """
    Mark a share of each crop's units, highest `priority` first, as bool (crops, units).

    The share is `keep_ratio` if that is set, and otherwise the crop's entry in `share`, (crops,).
    """
    share = share if keep_ratio is None else torch.full_like(share, keep_ratio)
    return highest(priority, (share * priority.shape[-1]).round())
