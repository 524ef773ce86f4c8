"""An encoder with a CLS token, which shows that the compression code needs nothing from a particular host."""

from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from inksift.modeling.compression.encoder import VisionEncoder
from inksift.modeling.compression.grid import PatchGrid


class Dinov2Encoder(VisionEncoder):
    prefix_tokens = 1
    image_mean, image_std = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    def __init__(self, model, side):
        self.model, self.layers = model, model.encoder.layer
        self.heads, self.patch_size = model.config.num_attention_heads, model.config.patch_size
        self.grid = PatchGrid((side, side), (1, 4))

    def embed(self, pixels):
        return self.model.embeddings(pixels)

    def run_layer(self, layer, hidden, attend):
        normed, attention = layer.norm1(hidden), layer.attention
        attended = attend(attention.q_proj(normed), attention.k_proj(normed), attention.v_proj(normed))
        hidden = hidden + layer.layer_scale1(layer.attention.o_proj(attended))
        return hidden + layer.layer_scale2(layer.mlp(layer.norm2(hidden)))

    def final_norm(self, hidden):
        return self.model.layernorm(hidden)
