"""The blocks that CLIP and SigLIP towers have in common, as compression sees them."""

from typing import Any

from torch import Tensor

from .compression.grid import PatchGrid
from .compression.tower import VisionTower


class ClipStyleTower(VisionTower):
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
