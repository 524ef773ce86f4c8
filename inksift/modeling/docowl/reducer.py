"""The H-Reducer, which turns patches that lie side by side into one token of the decoder."""

import torch
from torch import Tensor, nn

from ...configuration.docowl import TokenCorrDocOwlConfig


class HReducer(nn.Module):
    """
    The original's two convolutions have a stride equal to their kernel, so each is a linear map of a cell's patches,
    laid end to end. That form needs no grid, and so takes a crop whose patches have been repacked.
    """

    def __init__(self, config: TokenCorrDocOwlConfig) -> None:
        super().__init__()
        width, decoder_width = config.vision_config.hidden_size, config.text_config.hidden_size
        self.cell_features = config.cell_width * width
        self.mix = nn.Linear(self.cell_features, self.cell_features)
        self.reduce = nn.Linear(self.cell_features, width)
        self.project = nn.Linear(width, decoder_width)
        self.end_of_crop = nn.Parameter(torch.empty(decoder_width))

    def forward(self, patches: Tensor) -> Tensor:
        """(crops, patches, width), in raster order, to (crops, cells + 1, decoder width)."""
        cells = patches.reshape(len(patches), -1, self.cell_features)
        tokens = self.project(self.reduce(nn.functional.gelu(self.mix(cells))))
        return torch.cat([tokens, self.end_of_crop.to(tokens).expand(len(tokens), 1, -1)], dim=1)
