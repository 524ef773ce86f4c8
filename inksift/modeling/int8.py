"""
Linear layers in 8-bit integers, which an x86 CPU multiplies twice as fast as its best floating point.

They are plain torch, because on AVX2 neither OpenVINO, static quantisation nor `torch.compile` is faster.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .private_operators import probe_layer, works
from .weight_copies import WeightCopies

# The largest quantised magnitude. It is one below 127, since scaling in 16-bit floats may round up.
LARGEST = 126


class Int8Linear:
    """
    One or more linear layers, computed as a single product of 8-bit integers. It does not support gradients.

    Each row of the weights and each token of the input has its own scale.

    Args:
        *layers: Layers that take the same input. Their outputs are concatenated.
    """

    def __init__(self, *layers: nn.Linear) -> None:
        exact = self._exact_weights(layers)
        # Without VNNI, pairs of products are summed in 16 bits, so the weights get only 7 bits to avoid overflow.
        weights, steps = _quantize(exact, LARGEST if has_vnni() else LARGEST // 2)
        self._weights = weights.T if has_vnni() else torch.ops.onednn.qlinear_prepack(weights, None)
        self._steps = steps[:, 0]
        self._bias = torch.cat(
            [exact.new_zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers]
        )

    def _exact_weights(self, layers: Sequence[nn.Linear]) -> Tensor:
        """Return the floating-point weights to quantise, (outputs of all layers, inputs)."""
        return layers[0].weight if len(layers) == 1 else torch.cat([layer.weight for layer in layers])

    def __call__(self, hidden: Tensor) -> Tensor:
        """Apply the layers to `hidden`: (tokens, inputs) to (tokens, outputs)."""
        integers, steps = _quantize(hidden)
        if self._weights.is_mkldnn:
            products = _packed_product(integers, self._weights, self._steps.float()).to(steps.dtype)
            return torch.addcmul(self._bias, products, steps, out=products)
        products = torch._int_mm(integers, self._weights).to(steps.dtype).mul_(steps)
        return torch.addcmul(self._bias, products, self._steps, out=products)


in_int8 = WeightCopies(Int8Linear)


def suits_int8(layer: Any) -> bool:
    """
    Return whether `layer` is a plain float32 or bfloat16 linear layer on a CPU with fast 8-bit products.

    Adapted, offloaded and quantised layers do not qualify, since they have to run their own `forward`.
    """
    return (
        type(layer) is nn.Linear
        and "forward" not in vars(layer)
        and type(layer.weight) is nn.Parameter
        and layer.weight.device.type == "cpu"
        and layer.weight.dtype in (torch.float32, torch.bfloat16)
        and torch.backends.mkldnn.is_available()
        and bool(torch.cpu.get_capabilities().get("avx2"))
        and _has_int8_operators()
    )


@functools.cache
def _has_int8_operators() -> bool:
    return works(lambda: Int8Linear(probe_layer(torch.float32))(torch.ones(2, 64, device="cpu")))


@functools.cache
def has_vnni() -> bool:
    """Return whether the CPU has AVX-512 VNNI, the instructions for 8-bit dot products."""
    # Without it, `_int_mm` is a plain loop that is a hundred times slower than floating point.
    return bool(torch.cpu.get_capabilities().get("avx512_vnni"))


def _packed_product(integers: Tensor, weights: Tensor, weight_steps: Tensor) -> Tensor:
    """Multiply int8 (tokens, inputs) by prepacked `weights` with scales (outputs,), to float32 (tokens, outputs)."""
    # oneDNN is fast only on unsigned inputs, and flipping the sign bit adds 128.
    unsigned = integers.view(torch.uint8) ^ 128
    zeros = torch.zeros_like(weight_steps, dtype=torch.long)
    plain_output: tuple[Any, ...] = (1.0, 0, torch.float32, "none", [], "")
    return torch.ops.onednn.qlinear_pointwise(unsigned, 1.0, 128, weights, weight_steps, zeros, None, *plain_output)


def _quantize(values: Tensor, largest: int = LARGEST) -> tuple[Tensor, Tensor]:
    """Quantise each row of `values` separately. Return int8 (rows, columns), and each row's scale, (rows, 1)."""
    if values.dtype == torch.float32:
        largest_values = torch.maximum(values.amax(-1, keepdim=True), -values.amin(-1, keepdim=True))
        steps = largest_values.clamp(min=1e-12) / largest
        integers = torch.empty_like(values, dtype=torch.int8)
        for rows, step, out in zip(*(each.split(64) for each in (values, steps, integers)), strict=True):
            out.copy_(torch.div(rows, step).round_())
        return integers, steps
    scratch = values.abs()
    # Magnitudes sort as their bit patterns do, and the maximum of integers is several times faster.
    bits = scratch.view(torch.int16 if values.element_size() == 2 else torch.int32)
    steps = bits.amax(-1, keepdim=True).view(values.dtype).clamp(min=1e-12) / largest
    return torch.div(values, steps, out=scratch).round_().to(torch.int8), steps
