"""
Faster linear layers for a decoder on a CPU.

A decoding step is limited by how fast the weights are read from memory. Checkpoints hold them in 16 bits, so a float32
model can read half the bytes and still compute in float32. A bfloat16 model is faster with a copy in oneDNN's layout
than with the checkpoint's own bytes, which are not aligned. The prefill of a page is limited by arithmetic instead,
which is faster in 8 bits.
"""

import contextlib
import ctypes
import functools
import platform
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor, nn

from . import int8
from .private_operators import probe_layer, works
from .weight_copies import WeightCopies

# How many channels one Hadamard rotation mixes before they are quantised.
BLOCK = 64
# The endings of the names of layers to pack. `base_layer` is a layer that an adapter wraps. The adapter's own layers
# are left as they are.
_LAYER_NAMES = ("_proj", "lm_head", "base_layer")

_wants_int8: ContextVar[bool] = ContextVar("wants_int8", default=False)


class PackedLinear(nn.Linear):
    """
    A replacement for a linear layer that uses faster CPU kernels in inference.

    A float32 weight that is stored in 16 bits takes, together with its packed copy, the same memory as before.
    Switching to training mode restores the 32 bits.

    Args:
        layer: The layer to replace, which gives the bias and the dtype to compute in.
        weight: The layer's weight, in any dtype that holds it exactly.
        reorders: Whether bfloat16 products use an extra copy of the weight in oneDNN's layout.
    """

    def __init__(self, layer: nn.Linear, weight: Tensor, reorders: bool = False) -> None:
        nn.Module.__init__(self)
        self.reorders = reorders
        self.in_features, self.out_features, self.training = layer.in_features, layer.out_features, False
        self.weight, self.bias = nn.Parameter(weight, layer.weight.requires_grad), layer.bias
        # This empty buffer follows every cast of the model, and so records the dtype to compute in.
        self.like = nn.Buffer(layer.weight.new_empty(0), persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        """
        Apply the layer with the fastest kernel that fits the call: (..., tokens, inputs) to (..., tokens, outputs).
        """
        needs_torch = torch.compiler.is_compiling() or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")
        if hidden.is_cpu and not needs_torch:
            if _wants_int8.get() and hidden.shape[-2] > 1 and self.in_features % BLOCK == 0:
                return _rounded(self)(hidden.flatten(0, -2)).unflatten(0, hidden.shape[:-1])
            if self.weight.dtype != self.like.dtype:
                products = torch.ops.quantized.linear_dynamic_fp16(hidden, _packed(self))
                return products if self.bias is None else products + self.bias
            if self.reorders and hidden.dtype == self.weight.dtype == torch.bfloat16:
                return torch.ops.mkldnn._linear_pointwise(hidden, _reordered(self), self.bias, "none", [], "")
        return nn.functional.linear(hidden, self.weight.to(self.like.dtype), self.bias)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Training mode restores the weight's full dtype and frees its packed copies."""
        if mode:
            self.weight.data = self.weight.data.to(self.like.dtype)
            _packed.forget(self)
            _rounded.forget(self)
            _reordered.forget(self)
        return super().train(mode)


class RotatedInt8Linear(int8.Int8Linear):
    """
    An `Int8Linear` that rotates its inputs and its weights by the same Hadamard matrix before quantising them.

    A few of a decoder's channels are far larger than the rest, which would leave the others no precision. The rotation
    spreads those outliers over many channels, and does not change the products.
    """

    def _exact_weights(self, layers: Sequence[Any]) -> Tensor:
        return _rotated(super()._exact_weights(layers).float()).to(layers[0].like.dtype)

    def __call__(self, hidden: Tensor) -> Tensor:
        return super().__call__(_rotated(hidden))


_packed = WeightCopies(lambda layer: torch.ops.quantized.linear_prepack_fp16(layer.weight.float(), None))
_reordered = WeightCopies(lambda layer: torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 4))
_rounded = WeightCopies(RotatedInt8Linear)


def pack_decoder(model: Any, in_16_bits: bool = True) -> None:
    """
    Replace the linear layers of a model's decoder and head with `PackedLinear`, wherever that is faster.

    Args:
        model: The model, which is changed in place. A head that is tied to the input embeddings is left alone.
        in_16_bits: Whether to pack bfloat16 weights, and float32 weights that 16 bits hold exactly. That takes a few
            seconds. Without it, layers are replaced only to allow `int8_products`.
    """
    reorders = in_16_bits and model.dtype == torch.bfloat16 and _has_bfloat16_kernels()
    in_16_bits &= model.dtype == torch.float32 and "fbgemm" in torch.backends.quantized.supported_engines
    reorders = reorders and _runs_packed(torch.bfloat16)
    in_16_bits = in_16_bits and _runs_packed(torch.float32)
    wanted = {id(each) for part in (model.get_decoder(), model.get_output_embeddings()) for each in part.modules()}
    # Only the names are listed, so that each float32 weight is freed as soon as it has been replaced.
    names = [name for name, layer in model.named_modules() if id(layer) in wanted and int8.suits_int8(layer)]
    for name in (name for name in names if name.endswith(_LAYER_NAMES)):
        layer = model.get_submodule(name)
        if layer.weight is model.get_input_embeddings().weight:
            continue
        narrow = _narrowed(layer.weight.detach()) if in_16_bits else None
        if narrow is not None or reorders or _int8_pays():
            weight = layer.weight.detach() if narrow is None else narrow
            model.set_submodule(name, PackedLinear(layer, weight, reorders))
    if in_16_bits and platform.libc_ver()[0] == "glibc":
        # glibc would keep the freed weights' memory for the threads that loaded them, which have ended.
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def int8_products(wanted: bool) -> Iterator[None]:
    """
    Let each `PackedLinear` multiply in 8 bits within this block, if `wanted` and if that is much faster here.

    The setting applies to the current thread only, and not to calls on a single token.
    """
    token = _wants_int8.set(wanted and _int8_pays())
    try:
        yield
    finally:
        _wants_int8.reset(token)


def _runs_packed(dtype: torch.dtype) -> bool:
    """Return whether this torch has the operators that a `PackedLinear` needs to compute in `dtype`."""
    layer = probe_layer(dtype)
    packed = PackedLinear(layer, layer.weight.to(torch.bfloat16), reorders=True)
    return works(lambda: packed(layer.weight))


def _has_bfloat16_kernels() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _int8_pays() -> bool:
    # Without VNNI the weights would get only 7 bits, and AMX multiplies bfloat16 faster than inputs can be rounded.
    return int8.has_vnni() and not torch.cpu.get_capabilities().get("amx_bf16")


def _narrowed(weight: Tensor) -> Tensor | None:
    """
    Return the float32 `weight` in a 16-bit dtype that holds it exactly, or `None` if there is none.

    The kernel packs it as float16, so its values must also be within that range.
    """
    copies = (weight.to(dtype) for dtype in (torch.bfloat16, torch.float16))
    is_in_range = max(map(abs, weight.aminmax())) <= torch.finfo(torch.float16).max
    return next((each for each in copies if is_in_range and torch.equal(each.float(), weight)), None)


def _rotated(values: Tensor) -> Tensor:
    """Multiply each block of channels in `values`, (rows, channels), by the Hadamard matrix."""
    return (values.reshape(-1, BLOCK) @ _hadamard(values.dtype)).view(values.shape)


@functools.cache
def _hadamard(dtype: torch.dtype) -> Tensor:
    """Return the orthonormal Hadamard matrix, (BLOCK, BLOCK)."""
    pairs = [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * (BLOCK.bit_length() - 1)
    return (functools.reduce(torch.kron, pairs) / BLOCK**0.5).to(dtype)
