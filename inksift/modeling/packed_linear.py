"""
A decoder's linear layers on a CPU.

A step of decoding waits for the weights to come from memory. Checkpoints hold them in 16 bits, so a float32 model
can read half the bytes and still compute in float32. In bfloat16, a copy in the order that oneDNN reads them is
faster than the checkpoint's own bytes, which are not aligned. The prefill of a page waits for arithmetic, which is
faster in 8 bits.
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
from .weight_copies import WeightCopies

# The channels that are mixed with each other before they are rounded.
BLOCK = 64
# The last is a layer under an adapter. An adapter's own layers stay as they are.
_LAYER_NAMES = ("_proj", "lm_head", "base_layer")

_wants_int8: ContextVar[bool] = ContextVar("wants_int8", default=False)


class PackedLinear(nn.Linear):
    """
    A `layer` that stores its `weight` in any dtype that holds it. A float32 one in 16 bits takes, together with its
    packed copy, the memory that it took before. Training brings the 32 bits back. With `reorders`, bfloat16 products
    use a further copy.
    """

    def __init__(self, layer: nn.Linear, weight: Tensor, reorders: bool = False) -> None:
        nn.Module.__init__(self)
        self.reorders = reorders
        self.in_features, self.out_features, self.training = layer.in_features, layer.out_features, False
        self.weight, self.bias = nn.Parameter(weight, layer.weight.requires_grad), layer.bias
        # It takes part in every cast of the model, and so remembers the dtype that the weight stands for.
        self.like = nn.Buffer(layer.weight.new_empty(0), persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        """(..., tokens, inputs) to (..., tokens, outputs)."""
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
        if mode:
            self.weight.data = self.weight.data.to(self.like.dtype)
            _packed.forget(self)
            _rounded.forget(self)
            _reordered.forget(self)
        return super().train(mode)


class RotatedInt8Linear(int8.Int8Linear):
    """
    A few of a decoder's channels are far larger than the rest, and would leave those no bits. Turning the inputs and
    the weights alike spreads them out, and leaves the products as they are.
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
    Puts a `PackedLinear` in the place of each layer of `model`'s decoder and head that gains by it.

    Args:
        in_16_bits: Whether bfloat16 weights are packed, and float32 ones where 16 bits hold them exactly. That takes a
            few seconds.
    """
    reorders = in_16_bits and model.dtype == torch.bfloat16 and _has_bfloat16_kernels()
    in_16_bits &= model.dtype == torch.float32 and "fbgemm" in torch.backends.quantized.supported_engines
    wanted = {id(each) for part in (model.get_decoder(), model.get_output_embeddings()) for each in part.modules()}
    # Only the names are listed, so that each float32 weight is freed as soon as it has been replaced.
    names = [name for name, layer in model.named_modules() if id(layer) in wanted and int8.suits_int8(layer)]
    for name in (name for name in names if name.endswith(_LAYER_NAMES)):
        if (layer := model.get_submodule(name)).weight is model.get_input_embeddings().weight:
            continue
        narrow = _narrowed(layer.weight.detach()) if in_16_bits else None
        if narrow is not None or reorders or _int8_pays():
            weight = layer.weight.detach() if narrow is None else narrow
            model.set_submodule(name, PackedLinear(layer, weight, reorders))
    if in_16_bits and platform.libc_ver()[0] == "glibc":
        # It would keep the freed weights for the threads that loaded them, which have ended.
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def int8_products(wanted: bool) -> Iterator[None]:
    """In this block, and in this thread alone, a `PackedLinear` multiplies in 8 bits if that is much faster."""
    token = _wants_int8.set(wanted and _int8_pays())
    try:
        yield
    finally:
        _wants_int8.reset(token)


def _has_bfloat16_kernels() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _int8_pays() -> bool:
    # Without VNNI the weights would get only 7 bits, and AMX multiplies bfloat16 faster than inputs can be rounded.
    return int8.has_vnni() and not torch.cpu.get_capabilities().get("amx_bf16")


def _narrowed(weight: Tensor) -> Tensor | None:
    """The float32 `weight` in 16 bits, if they hold it exactly. It is packed as float16, so it has to be in range."""
    copies = (weight.to(dtype) for dtype in (torch.bfloat16, torch.float16))
    is_in_range = max(map(abs, weight.aminmax())) <= torch.finfo(torch.float16).max
    return next((each for each in copies if is_in_range and torch.equal(each.float(), weight)), None)


def _rotated(values: Tensor) -> Tensor:
    """(rows, channels), with each block of channels times an orthogonal matrix."""
    return (values.reshape(-1, BLOCK) @ _hadamard(values.dtype)).view(values.shape)


@functools.cache
def _hadamard(dtype: torch.dtype) -> Tensor:
    """(BLOCK, BLOCK)."""
    pairs = [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * (BLOCK.bit_length() - 1)
    return (functools.reduce(torch.kron, pairs) / BLOCK**0.5).to(dtype)
