"""Shortening a batch of prompts: embeddings, mask, positions and labels, for every host."""

from typing import Any

import torch
from torch import Tensor

IGNORED_LABEL = -100


class SequencePruner:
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


def separate_segments(inputs: dict[str, Any]) -> dict[str, Any]:
    """
    Make each text in a packed row see only the page and itself, placed as if it alone followed the page.

    Args:
        inputs: The arguments of a call on embeddings. `segment_ids`, (batch, length), is 0 for the page, and counts
            the texts after it from 1. `attention_mask` and `position_ids` have the same shape.

    Returns:
        The same arguments without `segment_ids`, with new positions and an additive mask, (batch, 1, length, length).
    """
    inputs = dict(inputs)
    segments, is_real = inputs.pop("segment_ids"), inputs["attention_mask"].bool()
    queries, keys = segments[:, :, None], segments[:, None]
    is_visible = ((keys == 0) | (keys == queries)) & is_real[:, None]
    earlier_texts = (~is_visible & is_real[:, None]).tril().sum(-1)
    # Padding sees itself, so that no softmax is over nothing.
    is_visible = is_visible.tril() | torch.eye(segments.shape[1], dtype=torch.bool, device=segments.device)
    dtype = inputs["inputs_embeds"].dtype
    mask = torch.where(is_visible, 0, torch.finfo(dtype).min).to(dtype)[:, None]
    return inputs | {"attention_mask": mask, "position_ids": (inputs["position_ids"] - earlier_texts) * is_real}
