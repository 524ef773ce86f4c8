"""Where each of our DocOwl's tensors lies in the original checkpoint."""

import re
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..configuration.docowl import TokenCorrDocOwlConfig
from ..modeling.docowl.model import TokenCorrDocOwlForConditionalGeneration
from .checkpoint import check_keys
from .source import Source

# Ours to the original's. Every rule is applied, in this order.
_RENAMES = (
    (r"(text_model.*\.)([kv]_proj|input_layernorm|post_attention_layernorm)\.", r"\1\2.multiway.0."),
    (r"\.image_(\w+)\.", r".\1.multiway.1."),
    (r"text_model\.", ""),
    (r"class_embedding", "cls_token"),
    (r"patch_embedding", "patch_embed"),
    (r"position_embedding\.weight", "position_embedding"),
    (r"pre_layrnorm", "embeddings.pre_layernorm"),
    (r"layer_norm1", "input_layernorm"),
    (r"layer_norm2", "post_attention_layernorm"),
    (r"(vision_model.*)[qkv]_proj", r"\1query_key_value"),
    (r"out_proj", "dense"),
    (r"connector\.mix", "vision2text.reducer_before.0"),
    (r"connector\.reduce", "vision2text.reducer"),
    (r"connector\.project", "vision2text.visual_fc"),
    (r"connector\.end_of_crop", "vision2text.vit_eos"),
)
# The original never applies `ln_q`, and rotary frequencies follow from the config.
_UNUSED = re.compile(r"model\.vision2text\.ln_q\.(weight|bias)|model\.layers\.\d+\.self_attn\.rotary_emb\.inv_freq")


class _Origin(NamedTuple):
    key: str
    shape: tuple[int, ...]
    convert: Callable[[Tensor], Tensor]


def _origin(key: str, shape: torch.Size, config: TokenCorrDocOwlConfig) -> _Origin:
    original = key
    for pattern, replacement in _RENAMES:
        original = re.sub(pattern, replacement, original)

    if "query_key_value" in original:
        # The fused rows are ordered by head first, and only then as query, key and value.
        part, heads = "qkv".index(key.split(".")[-2][0]), config.vision_config.num_attention_heads
        fused_shape = (3 * shape[0], *shape[1:])
        return _Origin(original, fused_shape, lambda fused: fused.unflatten(0, (heads, 3, -1))[:, part].clone())
    if key.endswith(("connector.mix.weight", "connector.reduce.weight")):
        kernel_shape = (shape[0], shape[1] // config.cell_width, 1, config.cell_width)
        return _Origin(original, kernel_shape, lambda kernel: kernel.permute(0, 2, 3, 1))
    if original.endswith(("cls_token", "position_embedding", "vit_eos")):
        return _Origin(original, (1, 1, *shape)[-3:], lambda tensor: tensor)
    return _Origin(original, tuple(shape), lambda tensor: tensor)


def load_original_weights(config: TokenCorrDocOwlConfig, source: Source) -> TokenCorrDocOwlForConditionalGeneration:
    """A model to be saved. Its weights stay mapped from the source's files, but for the few that are rearranged."""
    with torch.device("meta"):
        model = TokenCorrDocOwlForConditionalGeneration(config)
    shapes = {key: weight.shape for key, weight in model.named_parameters()}
    origins = {key: _origin(key, shape, config) for key, shape in shapes.items()}

    weights = {key: tensor for key, tensor in source.read_weights().items() if not _UNUSED.fullmatch(key)}
    if config.tie_word_embeddings:
        weights.pop("lm_head.weight", None)
    needed = {origin.key for origin in origins.values()}
    check_keys(source, missing=needed - weights.keys(), unexpected=weights.keys() - needed)

    converted = {}
    for key, origin in origins.items():
        tensor = weights[origin.key]
        if tensor.shape != origin.shape or not tensor.is_floating_point():
            found = f"{str(tensor.dtype).removeprefix('torch.')} {tuple(tensor.shape)}"
            raise ValueError(f"{source.location}: {origin.key} is {found}, but should be floats {origin.shape}")
        converted[key] = origin.convert(tensor).reshape(shapes[key]).contiguous()
    model.load_state_dict(converted, assign=True, strict=not config.tie_word_embeddings)
    model.tie_weights()
    return model
