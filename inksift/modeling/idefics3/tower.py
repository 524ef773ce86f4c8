"""Idefics3's SigLIP tower, as compression sees it."""

import torch
from torch import Tensor
from transformers.image_utils import IMAGENET_STANDARD_MEAN, IMAGENET_STANDARD_STD

from ..clip_tower import ClipStyleTower


class Idefics3Tower(ClipStyleTower):
    image_mean = IMAGENET_STANDARD_MEAN
    image_std = IMAGENET_STANDARD_STD

    def embed(self, pixels: Tensor) -> Tensor:
        return self.model.embeddings(pixels, pixels.new_ones(len(pixels), *self.grid.shape, dtype=torch.bool))
