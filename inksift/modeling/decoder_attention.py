"""Switching a decoder's attention: to plain matrix products where those beat the fused kernel, or to be read."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from . import attention

IMPLEMENTATION = "inksift_products"
# The scores of this many queries stay in the processor's caches, and skip the keys that come after them.
QUERY_BLOCK = 96


@contextlib.contextmanager
def fastest_attention(model: Any) -> Iterator[None]:
    """In this block, a decoder that was left at `sdpa` runs `causal_products` if that is faster."""
    config = model.get_decoder().config
    if config._attn_implementation != "sdpa" or not attention.products_beat_fused(model.device, model.dtype):
        yield
        return
    config._attn_implementation = IMPLEMENTATION
    try:
        yield
    finally:
        config._attn_implementation = "sdpa"


@contextlib.contextmanager
def recording_attention(model: Any) -> Iterator[None]:
    """Only eager attention can be returned. It is used for a question or an answer, never for the page."""
    decoder = getattr(model, "language_model", model).get_decoder()
    previous = decoder.config._attn_implementation
    decoder.set_attn_implementation("eager")
    try:
        yield
    finally:
        decoder.set_attn_implementation(previous)


def causal_products(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, scaling: float, **kwargs: Any
) -> tuple[Tensor, None]:
    """
    `query` is (batch, heads, queries, width), and `key` and `value` (batch, key heads, keys, width). The additive
    `attention_mask`, (batch, 1, queries, keys), is causal. The result is (batch, queries, heads, width).
    """
    queries, blocks = query.shape[2], []
    grouped = (query * scaling).unflatten(1, (key.shape[1], -1))
    for start in range(0, queries, QUERY_BLOCK):
        rows = slice(start, start + QUERY_BLOCK)
        block, seen = grouped[:, :, :, rows], slice(_keys_seen(rows.stop, queries, key.shape[2]))
        scores = (block.flatten(2, 3) @ key[:, :, seen].mT).unflatten(2, block.shape[2:4])
        weights = scores.add_(attention_mask[:, :, None, rows, seen]).softmax(-1)
        blocks.append((weights.flatten(2, 3) @ value[:, :, seen]).view(block.shape).flatten(1, 2).transpose(1, 2))
    return torch.cat(blocks, dim=1), None


def _keys_seen(last_query: int, queries: int, keys: int) -> int:
    return min(keys - queries + last_query, keys)


AttentionInterface.register(IMPLEMENTATION, causal_products)
AttentionMaskInterface.register(IMPLEMENTATION, eager_mask)
