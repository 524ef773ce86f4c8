"""The blocks that CLIP and SigLIP vision encoders have in common, as compression sees them."""

from typing import Any

import torch
from torch import Tensor
from transformers.activations import GELUTanh

from .compression.encoder import VisionEncoder
from .compression.grid import PatchGrid
from .int8 import in_int8, suits_int8


class ClipStyleEncoder(VisionEncoder):
    def __init__(self, model: Any, cell_shape: tuple[int, int]) -> None:
        self.model = model
        self.layers = model.encoder.layers
        self.heads = model.config.num_attention_heads
        self.patch_size = model.config.patch_size
        side = model.config.image_size // self.patch_size
        self.grid = PatchGrid((side, side), cell_shape)

    def before_attention(self, layer: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden, attention = layer.layer_norm1(hidden), layer.self_attn
        return attention.q_proj(hidden), attention.k_proj(hidden), attention.v_proj(hidden)

    def after_attention(self, layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + layer.self_attn.out_proj(attended)
        return hidden + layer.mlp(layer.layer_norm2(hidden))

    def final_norm(self, hidden: Tensor) -> Tensor:
        return self.model.post_layernorm(hidden)

    def in_int8(self) -> VisionEncoder:
        suits = all(suits_int8(linear) for layer in self.layers for linear in _linears(layer))
        return Int8Encoder(self) if suits and not torch.is_grad_enabled() else self


class Int8Encoder(ClipStyleEncoder):
    def __init__(self, encoder: ClipStyleEncoder) -> None:
        super().__init__(encoder.model, encoder.grid.cell_shape)
        self._exact, self.prefix_tokens = encoder, encoder.prefix_tokens

    def embed(self, pixels: Tensor) -> Tensor:
        return self._exact.embed(pixels)

    def before_attention(self, layer: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys, values = in_int8(*_linears(layer)[:3])(layer.layer_norm1(hidden)).chunk(3, dim=-1)
        return queries, keys, values

    def after_attention(self, layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
        out, up, down = map(in_int8, _linears(layer)[3:])
        hidden = out(attended).add_(hidden)
        # The exact GELU is twice as fast as its approximation, and differs from it by less than the rounding.
        activate = torch.ops.aten.gelu_ if type(layer.mlp.activation_fn) is GELUTanh else layer.mlp.activation_fn
        return down(activate(up(layer.layer_norm2(hidden)))).add_(hidden)


def _linears(layer: Any) -> list[Any]:
    attention = layer.self_attn
    return [attention.q_proj, attention.k_proj, attention.v_proj, attention.out_proj, layer.mlp.fc1, layer.mlp.fc2]
