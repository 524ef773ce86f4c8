"""The `VisionEncoder` for CLIP and SigLIP, whose layers have the same structure, and its 8-bit variant."""

from typing import Any

import torch
from torch import Tensor
from transformers.activations import GELUTanh

from .compression.encoder import VisionEncoder
from .compression.grid import PatchGrid
from .int8 import in_int8, suits_int8


class ClipStyleEncoder(VisionEncoder):
    """
    A [`VisionEncoder`] over a CLIP or SigLIP model. A subclass supplies `embed`, `image_mean` and `image_std`.

    Args:
        model: The vision model, whose weights are used in place.
        cell_shape: The (rows, columns) of patches that become one decoder token.
    """

    def __init__(self, model: Any, cell_shape: tuple[int, int]) -> None:
        self.model = model
        self.layers = model.encoder.layers
        self.heads = model.config.num_attention_heads
        self.patch_size = model.config.patch_size
        side = model.config.image_size // self.patch_size
        self.grid = PatchGrid((side, side), cell_shape)

    def before_attention(self, layer: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Apply the layer's first norm and its query, key and value projections."""
        hidden, attention = layer.layer_norm1(hidden), layer.self_attn
        return attention.q_proj(hidden), attention.k_proj(hidden), attention.v_proj(hidden)

    def after_attention(self, layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
        """Apply the layer's output projection and its MLP, each with a residual connection."""
        hidden = hidden + layer.self_attn.out_proj(attended)
        return hidden + layer.mlp(layer.layer_norm2(hidden))

    def final_norm(self, hidden: Tensor) -> Tensor:
        """Apply the model's `post_layernorm` to every token."""
        return self.model.post_layernorm(hidden)

    def in_int8(self) -> VisionEncoder:
        """Return an `Int8Encoder` if gradients are off and every linear layer suits one, and otherwise `self`."""
        suits = all(suits_int8(linear) for layer in self.layers for linear in _linears(layer))
        return Int8Encoder(self) if suits and not torch.is_grad_enabled() else self


class Int8Encoder(ClipStyleEncoder):
    """A view of `encoder` that runs the linear layers of its blocks with 8-bit products, for inference only."""

    def __init__(self, encoder: ClipStyleEncoder) -> None:
        super().__init__(encoder.model, encoder.grid.cell_shape)
        self._exact, self.prefix_tokens = encoder, encoder.prefix_tokens

    def embed(self, pixels: Tensor) -> Tensor:
        """Embed the pixels with the wrapped encoder, in floating point."""
        return self._exact.embed(pixels)

    def before_attention(self, layer: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Compute the queries, keys and values in a single 8-bit product."""
        queries, keys, values = in_int8(*_linears(layer)[:3])(layer.layer_norm1(hidden)).chunk(3, dim=-1)
        return queries, keys, values

    def after_attention(self, layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
        """Run the output projection and the MLP in 8 bits."""
        out, up, down = map(in_int8, _linears(layer)[3:])
        hidden = out(attended).add_(hidden)
        # The exact GELU is twice as fast as the tanh approximation, and differs by less than the rounding error.
        activate = torch.ops.aten.gelu_ if type(layer.mlp.activation_fn) is GELUTanh else layer.mlp.activation_fn
        return down(activate(up(layer.layer_norm2(hidden)))).add_(hidden)


def _linears(layer: Any) -> list[Any]:
    attention = layer.self_attn
    return [attention.q_proj, attention.k_proj, attention.v_proj, attention.out_proj, layer.mlp.fc1, layer.mlp.fc2]
