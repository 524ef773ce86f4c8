"""
Removing tokens from a batch of prompts, and keeping track of them in the cache, for any host model.

A *column* is a token's index in the caller's sequence, and a *slot* its index in the shorter one that the decoder and
its cache see. Only a host's base model knows of slots.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from transformers import Cache

IGNORED_LABEL = -100
# The column of a slot that only pads a row.
NO_COLUMN = -1


class SequencePruner:
    """
    Removes tokens from a batch of prompts, and pads the shortened rows on the left to one length.

    The attribute `columns`, (batch, slots), has the column of each slot's token, or `NO_COLUMN`.

    Args:
        keep: The tokens to keep, bool (batch, length).
    """

    def __init__(self, keep: Tensor) -> None:
        counts = keep.sum(-1, keepdim=True)
        slots = int(counts.max())
        order = keep.argsort(dim=-1, stable=True)[:, keep.shape[1] - slots :]
        self.columns = order.where(keep.gather(1, order), NO_COLUMN)
        self._latest_slots = slots - counts + keep.cumsum(-1) - 1

    def apply(self, values: Tensor) -> Tensor:
        """Shorten `values` from (batch, length, ...) to (batch, slots, ...). The padding holds arbitrary values."""
        return _take(values, self.columns)

    def restore(self, values: Tensor) -> Tensor:
        """
        Lengthen `values` from (batch, slots, ...) to (batch, length, ...).

        A dropped token gets the value of the last kept one before it. So whatever follows a gap is predicted from the
        column before it, as a loss on shifted labels expects.
        """
        return _take(values, self._latest_slots)


class KeptTokens(NamedTuple):
    """
    The record of which of the caller's tokens a cache holds. It travels with the cache, from call to call.

    It covers the start of the sequence, up to the last dropped token. Every later token is kept.

    Args:
        columns: The column of each slot's token, or `NO_COLUMN`, (batch, slots).
        length: The number of columns that the record covers.
        closed_gaps: By how much later positions are lower than the caller's, because of renumbering, (batch, 1).
    """

    columns: Tensor
    length: int
    closed_gaps: Tensor

    @classmethod
    def everything(cls, rows: int, device: torch.device) -> "KeptTokens":
        """Return the record of a batch of `rows` sequences from which nothing has been dropped."""
        zeros = torch.zeros(rows, 1, dtype=torch.long, device=device)
        return cls(zeros[:, :0], 0, zeros)

    @staticmethod
    def of(cache: Cache | None) -> "KeptTokens | None":
        """Return the record that `cache` carries, or `None` if it holds every token."""
        return getattr(cache, "kept_tokens", None)

    @property
    def saved(self) -> int:
        """By how many tokens the cache is shorter than the caller's sequence."""
        return self.length - self.columns.shape[1]

    def for_rows(self, rows: int) -> "KeptTokens":
        """Return the record of a cache whose rows have been repeated to make `rows`, as for beams."""
        repeats, remainder = divmod(rows, len(self.columns))
        if remainder:
            raise ValueError(f"cache was filled under compression with {len(self.columns)} rows, but there are {rows}")
        columns, closed_gaps = (each.repeat_interleave(repeats, 0) for each in (self.columns, self.closed_gaps))
        return KeptTokens(columns, self.length, closed_gaps)

    def followed_by(self, start: int, keep: Tensor, closed_gaps: Tensor) -> "KeptTokens":
        """
        Return the record after one more call.

        Args:
            start: The column of the call's first token.
            keep: The call's tokens that were kept, bool (batch, length). At least one is not.
            closed_gaps: How many more positions each row has closed, (batch, 1).
        """
        # The tokens after the last gap are left out, so that they can be cropped from the cache as usual.
        covered = int((~keep).any(0).nonzero()[-1]) + 1
        added = SequencePruner(keep[:, :covered]).columns
        added = added.where(added == NO_COLUMN, start + added)
        columns = torch.cat([self.columns_up_to(start), added], dim=1)
        return KeptTokens(columns, start + covered, self.closed_gaps + closed_gaps)

    def columns_up_to(self, length: int) -> Tensor:
        """Return the column of each slot, (batch, slots), once the caller's sequence has this `length`."""
        later = torch.arange(self.length, length, device=self.columns.device)
        return torch.cat([self.columns, later.expand(len(self.columns), -1)], dim=1)

    def shorten_mask(self, attention_mask: Tensor) -> Tensor:
        """Turn the caller's `attention_mask`, (batch, length), into the decoder's, (batch, slots)."""
        columns = self.columns_up_to(attention_mask.shape[1]).to(attention_mask.device)
        return _take(attention_mask, columns) * (columns != NO_COLUMN)

    def restore_keys(self, weights: Tensor, length: int) -> Tensor:
        """
        Spread attention `weights`, (batch, heads, queries, slots), over the caller's `length` columns.

        A dropped token receives none.
        """
        columns = self.columns_up_to(length).to(weights.device)[:, None, None]
        weights = weights[..., : columns.shape[-1]] * (columns != NO_COLUMN)
        restored = weights.new_zeros(*weights.shape[:-1], length)
        return restored.scatter_add(-1, columns.clamp(min=0).expand_as(weights), weights)


def tokens_seen(cache: Cache | None) -> int:
    """Return how many of the caller's tokens have gone into `cache`, counting those that were dropped."""
    held = 0 if cache is None else int(cache.get_seq_length())
    kept = KeptTokens.of(cache)
    if kept is None or held == 0:
        return held
    if held < kept.columns.shape[1]:
        raise ValueError("cache has been cropped into a compressed image. Pass the whole prompt and no cache.")
    return held + kept.saved


def _take(values: Tensor, indices: Tensor) -> Tensor:
    """Pick `indices`, (batch, count), from each row of `values`, (batch, length, ...). Negative ones count as 0."""
    rows = torch.arange(len(indices), device=values.device)[:, None]
    return values[rows, indices.clamp(min=0).to(values.device)]


def separate_segments(
    segment_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """
    Make each text in a packed row see only the page and itself, placed as if it alone followed the page.

    Args:
        segment_ids: 0 for the page, and the number of each text after it, counted from 1, (batch, length).
        attention_mask: The tokens that are not padding, (batch, length).
        position_ids: The positions if the texts followed one another, (batch, length).
        dtype: The dtype of the attention's scores.

    Returns:
        An additive mask, (batch, 1, length, length), and the new positions, (batch, length).
    """
    is_real = attention_mask.bool()
    queries, keys = segment_ids[:, :, None], segment_ids[:, None]
    is_visible = ((keys == 0) | (keys == queries)) & is_real[:, None]
    earlier_texts = (~is_visible & is_real[:, None]).tril().sum(-1)
    # Padding sees itself, so that no softmax is over nothing.
    is_visible = is_visible.tril() | torch.eye(segment_ids.shape[1], dtype=torch.bool, device=segment_ids.device)
    mask = torch.where(is_visible, 0, torch.finfo(dtype).min).to(dtype)[:, None]
    return mask, (position_ids - earlier_texts) * is_real
