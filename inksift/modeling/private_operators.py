"""
Checking torch's private operators before they are used.

The fast CPU layers need some for which torch has no public equivalent of their speed. A release may rename or change
them, and a model then runs on its plain layers.
"""

from collections.abc import Callable

import torch
from torch import nn


def probe_layer(dtype: torch.dtype) -> nn.Linear:
    """Return a small linear layer on the CPU to try an operator on. Making it draws no random numbers."""
    layer = nn.Linear(64, 64, bias=False, device="meta")
    layer.weight = nn.Parameter(torch.ones(64, 64, dtype=dtype, device="cpu"), requires_grad=False)
    return layer


def works(trial: Callable[[], object]) -> bool:
    """Return whether `trial` runs, or fails as it would if an operator were missing or took other arguments."""
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            trial()
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True
