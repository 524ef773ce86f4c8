"""Idefics3's SigLIP tower, as compression sees it."""

import torch
from torch import Tensor
from transformers.image_utils import IMAGENET_STANDARD_MEAN, IMAGENET_STANDARD_STD
from transformers.models.idefics3.modeling_idefics3 import Idefics3EncoderLayer, Idefics3VisionTransformer

from ..compression.grid import PatchGrid
from ..compression.tower import VisionTower


class Idefics3Tower(VisionTower):
    image_mean = IMAGENET_STANDARD_MEAN
    image_std = IMAGENET_STANDARD_STD

    def __init__(self, model: Idefics3VisionTransformer, scale_factor: int) -> None:
        self.model = model
        self.layers = model.encoder.layers
        self.heads = model.config.num_attention_heads
        self.patch_size = model.config.patch_size
        side = model.config.image_size // self.patch_size
        self.grid = PatchGrid((side, side), (scale_factor, scale_factor))

    def embed(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels, pixels.new_ones(len(pixels), *self.grid.shape, dtype=torch.bool))

    def before_attention(self, layer: Idefics3EncoderLayer, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden, attention = layer.layer_norm1(hidden), layer.self_attn
        return attention.q_proj(hidden), attention.k_proj(hidden), attention.v_proj(hidden)

    def after_attention(self, layer: Idefics3EncoderLayer, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + layer.self_attn.out_proj(attended)
        return hidden + layer.mlp(layer.layer_norm2(hidden))

    def final_norm(self, hidden: Tensor) -> Tensor:
        return self.model.post_layernorm(hidden)
