"""The `VisionEncoder` for CLIP and SigLIP, whose layers have the same structure, and its 8-bit variant."""

from typing import Any

import torch
from torch import Tensor
from transformers.activations import GELUTanh

from .compression.encoder import Attend, VisionEncoder
from .compression.grid import PatchGrid
from .int8 import in_int8, suits_int8


class ReplaceableAttentionMixin:
    """A mixin for the attention of a CLIP or SigLIP layer, whose caller may say how queries meet keys."""

    q_proj: Any
    k_proj: Any
    v_proj: Any
    out_proj: Any

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None, attend: Attend | None = None, **kwargs: Any
    ) -> tuple[Tensor, Tensor | None]:
        """Run the stock attention, or else `attend` on the projections of `hidden_states`, (tokens, width)."""
        if attend is None:
            return super().forward(hidden_states, attention_mask, **kwargs)  # type: ignore[misc]
        attended = attend(self.q_proj(hidden_states), self.k_proj(hidden_states), self.v_proj(hidden_states))
        return self.out_proj(attended), None


class ClipStyleEncoder(VisionEncoder):
    """
    A [`VisionEncoder`] over a CLIP or SigLIP model. A subclass supplies `embed`, `image_mean` and `image_std`.

    Args:
        model: The vision model, whose weights are used in place. Its attention has the `ReplaceableAttentionMixin`.
        cell_shape: The (rows, columns) of patches that become one decoder token.
    """

    def __init__(self, model: Any, cell_shape: tuple[int, int]) -> None:
        self.model = model
        self.layers = model.encoder.layers
        self.heads = model.config.num_attention_heads
        self.patch_size = model.config.patch_size
        side = model.config.image_size // self.patch_size
        self.grid = PatchGrid((side, side), cell_shape)

    def run_layer(self, layer: Any, hidden: Tensor, attend: Attend) -> Tensor:
        """Call the layer itself, so that checkpointing, sharding and offloading work as usual."""
        return layer(hidden, None, attend=attend)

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

    def run_layer(self, layer: Any, hidden: Tensor, attend: Attend) -> Tensor:
        """Run the layer's linear maps in 8 bits, with the queries, keys and values as a single product."""
        linears = _linears(layer)
        queries, keys, values = in_int8(*linears[:3])(layer.layer_norm1(hidden)).chunk(3, dim=-1)
        out, up, down = map(in_int8, linears[3:])
        hidden = out(attend(queries, keys, values)).add_(hidden)
        # The exact GELU is twice as fast as the tanh approximation, and differs by less than the rounding error.
        activate = torch.ops.aten.gelu_ if type(layer.mlp.activation_fn) is GELUTanh else layer.mlp.activation_fn
        return down(activate(up(layer.layer_norm2(hidden)))).add_(hidden)


def _linears(layer: Any) -> list[Any]:
    attention = layer.self_attn
    return [attention.q_proj, attention.k_proj, attention.v_proj, attention.out_proj, layer.mlp.fc1, layer.mlp.fc2]
