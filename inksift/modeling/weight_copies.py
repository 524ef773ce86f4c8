"""A cache of layers' weights in the form that a fast kernel needs, which is refreshed when the weights change."""

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

Copy = TypeVar("Copy")


class WeightCopies(Generic[Copy]):
    """
    A cache of converted weights. Call it with one or more linear layers to get their up-to-date copy.

    The copies are held outside the model, so they do not affect copying or saving it.

    Args:
        make: The function that builds the copy from the layers.
    """

    def __init__(self, make: Callable[..., Copy]) -> None:
        self._make = make
        self._kept = weakref.WeakKeyDictionary[nn.Linear, tuple[object, list[Tensor], Copy]]()

    def __call__(self, *layers: nn.Linear) -> Copy:
        weights = [each for layer in layers for each in (layer.weight, layer.bias) if each is not None]
        versions = [version_of(each) for each in weights]
        # A write through `.data`, as when PEFT merges an adapter, does not change the version. So the bias and the
        # first row of each weight are compared too.
        samples = [each[0] if each.ndim == 2 else each for each in weights]
        kept = self._kept.get(layers[0])
        if kept is None or kept[0] != versions or not all(map(torch.equal, kept[1], samples)):
            kept = self._kept[layers[0]] = versions, [each.clone() for each in samples], self._make(*layers)
        return kept[2]

    def forget(self, layer: nn.Linear) -> None:
        """Free the copy that is kept for `layer`, if there is one."""
        self._kept.pop(layer, None)


def version_of(weight: Tensor) -> tuple[int, int]:
    """Return a value that changes whenever `weight` is trained, moved or cast."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version
