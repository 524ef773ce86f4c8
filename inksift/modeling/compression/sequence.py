"""Shortening a batch of prompts: embeddings, mask, positions and labels, for every host."""

import torch
from torch import Tensor

IGNORED_LABEL = -100


class Shortening:
    """
    Removes the tokens that `keep` does not mark, and pads the rows on the left to one length.

    `keep` and `attention_mask` are (batch, length). The attribute `attention_mask` is the result's, (batch, kept).
    """

    def __init__(self, keep: Tensor, attention_mask: Tensor) -> None:
        self.keep = keep
        self._full_mask = attention_mask.long()
        longest = int(keep.sum(-1).max())
        self._source = keep.argsort(dim=-1, stable=True)[:, keep.shape[1] - longest :]
        self.attention_mask = self.apply(self._full_mask * keep)

    def apply(self, values: Tensor) -> Tensor:
        """(batch, length, ...) to (batch, kept, ...). What lands in the padding is arbitrary."""
        rows = torch.arange(len(self._source), device=values.device)[:, None]
        return values[rows, self._source.to(values.device)]

    def positions(self, renumber: bool, position_ids: Tensor | None = None) -> Tensor:
        """
        Rotary positions, (batch, kept): the original ones, or with the gaps closed. Given ones are only gathered.

        Original positions are shifted to end where renumbered ones do. Attention sees only their differences, and any
        later call can then go on from the cache with the positions that it would assume anyway.
        """
        if position_ids is not None:
            return self.apply(position_ids.expand_as(self.keep))
        if renumber:
            positions = self.attention_mask.cumsum(-1) - 1
        else:
            dropped = (self._full_mask * ~self.keep).sum(-1, keepdim=True)
            positions = self.apply(self._full_mask.cumsum(-1) - 1 - dropped)
        return positions * self.attention_mask

    def labels(self, labels: Tensor) -> Tensor:
        """(batch, length) to (batch, kept). Padding carries no loss, nor does the token predicted from it."""
        mask = self.attention_mask.to(labels.device)
        return self.apply(labels).masked_fill((mask == 0) | (mask.cumsum(-1) == 1), IGNORED_LABEL)
