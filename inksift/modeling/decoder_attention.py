"""
Attention in the decoder.

`run_layers` reads out the attention weights of chosen layers. The `inksift_sdpa` implementation computes the same as
`sdpa`, but is faster when several texts share one row of a cache (see `shared_rows.py`).
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, Cache
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import create_causal_mask, sdpa_mask
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from ..transformers_internals import attention_implementation
from . import attention

IMPLEMENTATION = "inksift_sdpa"
# `_by_products` takes this many queries at a time. Their scores fit in the CPU's caches, and the keys after the block,
# which the causal mask would hide, are skipped.
QUERY_BLOCK = 96

_wants_products: ContextVar[bool] = ContextVar("wants_products", default=False)


@torch.no_grad()
def run_layers(
    decoder: Any,
    embeds: Tensor,
    cache: Cache,
    depth: int | None = None,
    recorded: slice = slice(0),
    positions: Tensor | None = None,
    **layer_kwargs: Any,
) -> list[Tensor]:
    """
    Run the first layers of a LLaMA-style decoder, extending its cache, and return the attention of some of them.

    The weights are computed separately from the layer's own attention, so this works under any attention
    implementation.

    Args:
        decoder: The decoder.
        embeds: The embeddings of the new tokens, (1, length, width). They must all be text if a layer is recorded.
        cache: The keys and values of the earlier tokens. The new tokens are added to it.
        depth: How many layers to run, by default all.
        recorded: Which of those layers to return the attention of, by default none.
        positions: The rotary positions, (1, length). By default they continue from the length of the cache.
        **layer_kwargs: Further arguments for each layer.

    Returns:
        The attention weights of each recorded layer, (heads, length, cached + length).
    """
    cached = cache.get_seq_length()
    layers = list(decoder.layers[:depth])
    weights = []
    if positions is None:
        positions = cached + torch.arange(embeds.shape[1], device=embeds.device)[None]
    mask = create_causal_mask(config=decoder.config, inputs_embeds=embeds, attention_mask=None, cache=cache)
    hidden, rotation = embeds, decoder.rotary_emb(embeds, position_ids=positions)
    for index, layer in enumerate(layers):
        # `forward` is called directly, because `__call__` drops the cache in training with activation checkpointing.
        output = layer.forward(hidden, attention_mask=mask, position_embeddings=rotation, cache=cache, **layer_kwargs)
        if layer in layers[recorded]:
            weights.append(_attention_weights(layer, hidden, rotation, cache.layers[index].keys))
        hidden = output
    return weights


def _attention_weights(layer: Any, hidden: Tensor, rotation: tuple[Tensor, Tensor], keys: Tensor) -> Tensor:
    """
    Recompute a layer's attention weights, (heads, length, all tokens).

    `hidden` is the layer's input, (1, length, width), and `keys` its cached keys, (1, key heads, all tokens, width).
    """
    heads = layer.self_attn
    queries = heads.q_proj(layer.input_layernorm(hidden)).unflatten(-1, (-1, keys.shape[-1]))
    queries = (heads.q_norm(queries) if hasattr(heads, "q_norm") else queries).transpose(1, 2)
    queries, _ = apply_rotary_pos_emb(queries, queries, *(each.to(queries.device) for each in rotation))
    grouped = queries[0].float().unflatten(0, (keys.shape[1], -1))
    scores = (grouped @ keys[0, :, None].float().mT).flatten(0, 1) * heads.scaling
    return (scores + _causal_bias(hidden.shape[1], keys.shape[2], like=scores)).softmax(-1)


def _causal_bias(queries: int, keys: int, like: Tensor) -> Tensor:
    """Return the additive causal mask, (queries, keys), for queries that are the last of `keys` positions."""
    return like.new_full((queries, keys), torch.finfo(like.dtype).min).triu(keys - queries + 1)


def use_own_attention(model: Any) -> None:
    """Switch the decoder of `model` from `sdpa` to the equivalent `inksift_sdpa`. Leave any other choice as it is."""
    if attention_implementation(model.get_decoder()) == "sdpa":
        model.get_decoder().set_attn_implementation(IMPLEMENTATION)


@contextlib.contextmanager
def matrix_products(wanted: bool) -> Iterator[None]:
    """
    Let `inksift_sdpa` use plain matrix products within this block, if `wanted` and if they are faster.

    The setting applies to the current thread only.
    """
    token = _wants_products.set(wanted)
    try:
        yield
    finally:
        _wants_products.reset(token)


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any) -> Any:
    """
    Compute attention for the `inksift_sdpa` implementation.

    `query` is (batch, heads, queries, width), and `key` and `value` are (batch, key heads, keys, width). `mask` is a
    causal mask, (batch, 1, queries, keys), or `None`. Returns (batch, queries, heads, width), and no weights.
    """
    wants_products = not torch.compiler.is_compiling() and _wants_products.get()
    if wants_products and attention.products_beat_fused(query.device, query.dtype):
        return _by_products(query, key, value, mask, kwargs["scaling"]), None
    if mask is None or module.training or query.shape[2] == key.shape[2]:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    # Given a mask, the stock function copies the cached keys for each query head that shares them. Treating those
    # heads as extra queries avoids the copy.
    grouped = query.reshape(*key.shape[:2], -1, query.shape[3])
    mask = mask.repeat(1, 1, query.shape[1] // key.shape[1], 1)
    attended = torch.nn.functional.scaled_dot_product_attention(grouped, key, value, mask, scale=kwargs["scaling"])
    return attended.reshape(query.shape).transpose(1, 2), None


def _by_products(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scaling: float) -> Tensor:
    """Compute attention with plain matrix products, in blocks of queries. The shapes are as in `_attend`."""
    queries, keys, blocks = query.shape[2], key.shape[2], []
    bias = _causal_bias(queries, keys, like=query)[None, None]
    if mask is not None:
        bias = mask if mask.is_floating_point() else bias.where(mask, torch.finfo(query.dtype).min)
    grouped = (query * scaling).unflatten(1, (key.shape[1], -1))
    for start in range(0, queries, QUERY_BLOCK):
        rows = slice(start, start + QUERY_BLOCK)
        seen = slice(keys - queries + start + QUERY_BLOCK)
        block = grouped[:, :, :, rows]
        scores = (block.flatten(2, 3) @ key[:, :, seen].mT).unflatten(2, block.shape[2:4])
        weights = scores.add_(bias[:, :, None, rows, seen]).softmax(-1)
        blocks.append((weights.flatten(2, 3) @ value[:, :, seen]).view(block.shape).flatten(1, 2).transpose(1, 2))
    return torch.cat(blocks, dim=1)


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
