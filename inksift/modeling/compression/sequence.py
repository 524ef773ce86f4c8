"""Removing tokens from a batch of prompts, and packing several texts after one page, for any host model."""

from typing import Any

import torch
from torch import Tensor

IGNORED_LABEL = -100


class SequencePruner:
    """
    Removes tokens from a batch of prompts, and pads the shortened rows on the left to one length.

    The attribute `attention_mask` is the mask of the shortened rows, (batch, kept).

    Args:
        keep: The tokens to keep, bool (batch, length).
        attention_mask: The mask of the original rows, (batch, length).
    """

    def __init__(self, keep: Tensor, attention_mask: Tensor) -> None:
        self.keep = keep
        self._full_mask = attention_mask.long()
        longest = int(keep.sum(-1).max())
        self._source = keep.argsort(dim=-1, stable=True)[:, keep.shape[1] - longest :]
        self.attention_mask = self.apply(self._full_mask * keep)

    def apply(self, values: Tensor) -> Tensor:
        """Shorten `values` from (batch, length, ...) to (batch, kept, ...). The padding holds arbitrary values."""
        rows = torch.arange(len(self._source), device=values.device)[:, None]
        return values[rows, self._source.to(values.device)]

    def positions(self, renumber: bool, position_ids: Tensor | None = None) -> Tensor:
        """
        Return the rotary positions of the kept tokens, (batch, kept).

        Original positions are shifted to end where renumbered ones do. Attention sees only their differences, and a
        later call can then continue from the cache with its default positions.

        Args:
            renumber: Whether to close the gaps that dropped tokens leave, rather than keep the original distances.
            position_ids: The caller's own positions, (batch, length). If given, they are only shortened.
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
        """
        Shorten `labels` from (batch, length) to (batch, kept).

        Padding carries no loss. Nor does each row's first token, which would be predicted from padding.
        """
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
