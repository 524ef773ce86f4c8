"""
A decoder's linear layers on a CPU.

A step of decoding waits for the weights to come from memory. Checkpoints hold them in 16 bits, so a float32 model
can read half the bytes and still compute in float32.
"""

from typing import Any, Self

import torch
from torch import Tensor, nn

from .int8 import suits_int8
from .weight_copies import WeightCopies

_packed = WeightCopies(lambda layer: torch.ops.quantized.linear_prepack_fp16(layer.weight.float(), None))


class PackedLinear(nn.Linear):
    """
    A float32 `layer` whose weight is stored as `narrow`, in 16 bits. Together with its packed copy, it takes the
    memory that it took before. Training brings the 32 bits back.
    """

    def __init__(self, layer: nn.Linear, narrow: Tensor) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features, self.training = layer.in_features, layer.out_features, False
        self.weight, self.bias = nn.Parameter(narrow, layer.weight.requires_grad), layer.bias
        # It takes part in every cast of the model, and so remembers the dtype that the weight stands for.
        self.like = nn.Buffer(layer.weight.new_empty(0), persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        """(..., inputs) to (..., outputs)."""
        is_narrow = self.weight.dtype != self.like.dtype
        if is_narrow and hidden.is_cpu and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")):
            products = torch.ops.quantized.linear_dynamic_fp16(hidden, _packed(self))
            return products if self.bias is None else products + self.bias
        return nn.functional.linear(hidden, self.weight.to(self.like.dtype), self.bias)

    def train(self, mode: bool = True) -> Self:
        if mode:
            self.weight.data = self.weight.data.to(self.like.dtype)
            _packed.forget(self)
        return super().train(mode)


def pack_decoder(model: Any) -> None:
    """Puts a `PackedLinear` in the place of each layer of `model`'s decoder and head whose weights that keeps."""
    if model.dtype != torch.float32 or "fbgemm" not in torch.backends.quantized.supported_engines:
        return
    wanted, embeddings = {*model.get_decoder().modules(), model.get_output_embeddings()}, model.get_input_embeddings()
    names = [name for name, layer in model.named_modules() if layer in wanted and suits_int8(layer)]
    # Each float32 weight is freed as soon as it has been replaced.
    del wanted
    for name in names:
        layer = model.get_submodule(name)
        if layer.weight is not embeddings.weight and (narrow := _in_16_bits(layer.weight.detach())) is not None:
            model.set_submodule(name, PackedLinear(layer, narrow))


def _in_16_bits(weight: Tensor) -> Tensor | None:
    copies = (weight.to(dtype) for dtype in (torch.bfloat16, torch.float16))
    return next((each for each in copies if torch.equal(each.float(), weight)), None)
