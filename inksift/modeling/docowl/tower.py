"""DocOwl's CLIP tower, as compression sees it."""

from torch import Tensor
from transformers import CLIPVisionModel
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from ..clip_tower import ClipStyleTower


class DocOwlTower(ClipStyleTower):
    model: CLIPVisionModel
    image_mean = OPENAI_CLIP_MEAN
    image_std = OPENAI_CLIP_STD
    prefix_tokens = 1

    def embed(self, pixels: Tensor) -> Tensor:
        return self.model.pre_layrnorm(self.model.embeddings(pixels))
