"""What a host returns about its images."""

from dataclasses import dataclass

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.utils import ModelOutput


@dataclass
class CompressionReport(ModelOutput):
    """
    A record of how much of its images a call kept.

    The four counts are (batch, crops), in the order of `pixel_values`. A row with fewer crops is padded with 0.

    Args:
        patches: The number of patches in each crop.
        patches_kept: The number of patches that the vision encoder computed.
        tokens: The number of image tokens in each crop before compression.
        tokens_kept: The number of image tokens that the decoder saw.
        keep_mask: The prompts' tokens that compression kept, bool (batch, input length).
        origins: The original index of the patch at each position, (crops of all rows, patches). It is set only if
            single patches were selected and packed into cells.
    """

    patches: Tensor | None = None
    patches_kept: Tensor | None = None
    tokens: Tensor | None = None
    tokens_kept: Tensor | None = None
    keep_mask: Tensor | None = None
    origins: Tensor | None = None


@dataclass
class EncodedImages(BaseModelOutputWithPooling):
    """
    The images of a batch as the decoder's tokens, with the choice among them, for use in `mm_encoder_outputs`.

    `pooler_output` lists all the tokens, kept or not. It is the only field that `generate` repeats for beams.

    Args:
        kept: For each row of the batch, which of its image tokens to keep, bool (image tokens,).
        renumbered: Whether the decoder's positions close the gaps that the others leave.
        compression: The report of that choice.
    """

    kept: tuple[Tensor, ...] | None = None
    renumbered: bool | None = None
    compression: CompressionReport | None = None

    def places(self, is_image_token: Tensor) -> tuple[Tensor, Tensor]:
        """
        Find the images' tokens in prompts that may have been repeated or continued since they were encoded.

        Args:
            is_image_token: Where the prompts have the image token, bool (rows, length).

        Returns:
            The columns that take the images' tokens, and the columns to keep, both bool (rows, length).
        """
        assert self.kept is not None
        repeats = len(is_image_token) // len(self.kept)
        kept = [row.to(is_image_token.device) for row in self.kept for _ in range(repeats)]
        counts = torch.tensor([len(row) for row in kept], device=is_image_token.device)
        # An image token that the model writes, or that is drafted for it, stands for no image.
        is_image = is_image_token & (is_image_token.cumsum(-1) <= counts[:, None])
        return is_image, (~is_image).masked_scatter(is_image, torch.cat(kept))
