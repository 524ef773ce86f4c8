"""A layer's weights in the form that a fast kernel needs, kept for as long as they stay the same."""

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

Copy = TypeVar("Copy")


class WeightCopies(Generic[Copy]):
    """What `make` gives for some linear layers. It lies outside the model, which is copied and saved as ever."""

    def __init__(self, make: Callable[..., Copy]) -> None:
        self._make = make
        self._kept = weakref.WeakKeyDictionary[nn.Linear, tuple[object, list[Tensor], Copy]]()

    def __call__(self, *layers: nn.Linear) -> Copy:
        weights = [each for layer in layers for each in (layer.weight, layer.bias) if each is not None]
        versions = [version_of(each) for each in weights]
        # A write through `.data`, as when PEFT merges an adapter, leaves the version as it was.
        samples = [each[0] if each.ndim == 2 else each for each in weights]
        kept = self._kept.get(layers[0])
        if kept is None or kept[0] != versions or not all(map(torch.equal, kept[1], samples)):
            kept = self._kept[layers[0]] = versions, [each.clone() for each in samples], self._make(*layers)
        return kept[2]

    def forget(self, layer: nn.Linear) -> None:
        self._kept.pop(layer, None)


def version_of(weight: Tensor) -> tuple[int, int]:
    """Changes when `weight` is trained, moved or cast."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version
