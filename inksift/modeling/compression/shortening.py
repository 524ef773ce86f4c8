"""Running a decoder on the kept tokens only, while its caller goes on counting all of them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import Cache
from transformers.modeling_outputs import BaseModelOutputWithPast

from .sequence import KeptTokens, SequencePruner, tokens_seen


class Tokens(NamedTuple):
    """
    What a decoder is told about the tokens of one call. All but `embeds` are optional.

    Args:
        embeds: The embeddings, (batch, length, width).
        is_image: The image tokens, bool (batch, length).
        attention_mask: The mask of the cached tokens and these, (batch, cached + length).
        position_ids: The rotary positions, (batch or 1, length).
        segment_ids: In packed rows, the text that each token belongs to, (batch, length).
    """

    embeds: Tensor
    is_image: Tensor | None = None
    attention_mask: Tensor | None = None
    position_ids: Tensor | None = None
    segment_ids: Tensor | None = None

    def mask_and_positions(self, seen: int = 0) -> tuple[Tensor, Tensor]:
        """Return the mask, (batch, seen + length), and the positions, (batch, length), or the defaults for them."""
        rows, length = self.embeds.shape[:2]
        mask, positions = self.attention_mask, self.position_ids
        if mask is None:
            mask = torch.ones(rows, seen + length, dtype=torch.long, device=self.embeds.device)
        if mask.shape != (rows, seen + length):
            expected = f"({rows}, {seen + length}), which counts the tokens that compression dropped"
            raise ValueError(f"attention_mask is {tuple(mask.shape)}, but must be {expected}")
        if positions is None:
            positions = torch.arange(seen, seen + length, device=mask.device)
        return mask, positions.expand(rows, -1)


def decode_kept(
    decode: Callable[[Tokens], BaseModelOutputWithPast],
    tokens: Tokens,
    cache: Cache | None,
    keep: Tensor | None = None,
    renumber: bool = False,
) -> BaseModelOutputWithPast:
    """
    Run a decoder without the tokens that this call or an earlier one drops.

    Args:
        decode: Runs the decoder, with `cache`.
        tokens: All of the call's tokens.
        cache: The cache of the earlier calls, with its record of the kept tokens.
        keep: The tokens to keep, bool (batch, length). By default all.
        renumber: Whether positions close the gaps that dropped tokens leave, rather than keep their distances.

    Returns:
        The decoder's output, whose hidden states and attentions cover all the caller's tokens.
    """
    keep = None if keep is None or keep.all() else keep
    kept = KeptTokens.of(cache)
    rows = len(tokens.embeds)
    if kept is None and keep is None:
        return decode(tokens)
    if kept is not None and tokens.position_ids is not None and _is_built(tokens.attention_mask):
        # For a static cache, `generate` has built the mask for the slots. Its steps may be compiled, so check nothing.
        return decode(tokens._replace(position_ids=tokens.position_ids - kept.for_rows(rows).closed_gaps))

    seen = tokens_seen(cache)
    mask, positions = tokens.mask_and_positions(seen)
    # A cache that has been reset still carries its old record.
    kept = kept.for_rows(rows) if kept is not None and seen else KeptTokens.everything(rows, mask.device)
    positions = positions - kept.closed_gaps
    if keep is None:
        output = decode(tokens._replace(attention_mask=kept.shorten_mask(mask), position_ids=positions))
    else:
        gaps = (~keep).cumsum(-1) * renumber
        keep = keep & mask[:, seen:].bool()
        kept = kept.followed_by(seen, keep, gaps[:, -1:])
        tokens = tokens._replace(attention_mask=kept.shorten_mask(mask), position_ids=positions - gaps)
        output = _decode_pruned(decode, tokens, SequencePruner(keep))
    if output.attentions:
        output.attentions = tuple(kept.restore_keys(each, mask.shape[1]) for each in output.attentions)
    if output.cache is not None:
        output.cache.kept_tokens = kept
    return output


def _is_built(attention_mask: object) -> bool:
    """Return whether `attention_mask` is in the form that the attention layers take, and not a padding mask."""
    is_padding_mask = isinstance(attention_mask, Tensor) and attention_mask.ndim == 2
    return attention_mask is not None and not is_padding_mask


def _decode_pruned(
    decode: Callable[[Tokens], BaseModelOutputWithPast], tokens: Tokens, pruner: SequencePruner
) -> BaseModelOutputWithPast:
    """Shorten `tokens`, whose mask is short already, decode them, and lengthen the output's rows of queries again."""
    values = tokens._replace(attention_mask=None)._asdict()
    short = {name: pruner.apply(each) for name, each in values.items() if each is not None}
    output = decode(tokens._replace(**short))
    output.last_hidden_state = pruner.restore(output.last_hidden_state)
    if output.hidden_states:
        output.hidden_states = tuple(None if each is None else pruner.restore(each) for each in output.hidden_states)
    if output.attentions:
        output.attentions = tuple(pruner.restore(each.transpose(1, 2)).transpose(1, 2) for each in output.attentions)
    return output
