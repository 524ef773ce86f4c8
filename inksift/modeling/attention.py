"""Attention for vision encoders. Inputs are (crops or windows, tokens, width), with the heads concatenated."""

import functools

import torch
from torch import Tensor


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, heads: int, bias: Tensor | None = None, scale: float | None = None
) -> Tensor:
    """
    Compute multi-head dot-product attention, with whichever kernel is faster on this hardware.

    Args:
        queries: The queries, (crops, queries, width).
        keys: The keys, (crops, keys, width).
        values: The values, (crops, keys, width). Everything is computed in their dtype.
        heads: The number of heads that the width is split into.
        bias: What is added to the scores. It broadcasts to (crops, heads, queries, keys).
        scale: The factor on the scores, by default one over the square root of a head's width.

    Returns:
        The attended values, in the shape of `queries`.
    """
    queries, keys, values = (_split_heads(states.to(values.dtype), heads) for states in (queries, keys, values))
    bias = None if bias is None else bias.to(values.dtype)
    if products_beat_fused(values.device, values.dtype):
        biases = [None] * heads if bias is None else bias.expand(-1, heads, -1, -1).unbind(1)
        by_head = zip(queries.unbind(1), keys.unbind(1), biases, values.unbind(1), strict=True)
        return torch.cat([_weights(query, key, add, scale) @ value for query, key, add, value in by_head], dim=-1)
    attended = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, bias, scale=scale)
    return attended.transpose(1, 2).flatten(2)


def received_attention(queries: Tensor, keys: Tensor, heads: int) -> Tensor:
    """
    Return the attention that each key receives, averaged over the `heads` and the queries.

    `queries` is (crops, queries, width), `keys` is (crops, tokens, width), and the result is float32 (crops, tokens).
    """
    return _weights(_split_heads(queries.float(), heads), _split_heads(keys.float(), heads)).mean((1, 2)).float()


def _split_heads(states: Tensor, heads: int) -> Tensor:
    return states.unflatten(-1, (heads, states.shape[-1] // heads)).transpose(1, 2)


def _weights(queries: Tensor, keys: Tensor, bias: Tensor | None = None, scale: float | None = None) -> Tensor:
    scores = queries * (scale or queries.shape[-1] ** -0.5) @ keys.mT
    return (scores if bias is None else scores.add_(bias)).softmax(-1)


@functools.cache
def products_beat_fused(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether plain matrix products are faster than torch's fused attention on `device` in `dtype`."""
    # On a CPU without AMX, the fused kernel is much slower than torch's own bfloat16 matrix products.
    cpu = torch.cpu.get_capabilities()
    return device.type == "cpu" and dtype == torch.bfloat16 and cpu.get("avx512_bf16", False) and not cpu["amx_bf16"]
