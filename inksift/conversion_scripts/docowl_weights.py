"""The mapping from the tensors of inksift's DocOwl to those of the original checkpoint."""

import re

import torch

from ..configuration.docowl import TokenCorrDocOwlConfig
from ..modeling.docowl.model import TokenCorrDocOwlForConditionalGeneration
from .source import Source
from .weights import Origin, fill, rename

# (pattern, replacement) pairs that turn one of our keys into the original's key.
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


def _origin(key: str, shape: torch.Size, config: TokenCorrDocOwlConfig) -> Origin:
    original = rename(key, _RENAMES)
    if "query_key_value" in original:
        # The fused rows are ordered by head first, and only then as query, key and value.
        part, heads = "qkv".index(key.split(".")[-2][0]), config.vision_config.num_attention_heads
        fused_shape = (3 * shape[0], *shape[1:])
        return Origin(original, fused_shape, lambda fused: fused.unflatten(0, (heads, 3, -1))[:, part].clone())
    if key.endswith(("connector.mix.weight", "connector.reduce.weight")):
        kernel_shape = (shape[0], shape[1] // config.cell_width, 1, config.cell_width)
        return Origin(original, kernel_shape, lambda kernel: kernel.permute(0, 2, 3, 1))
    if original.endswith(("cls_token", "position_embedding", "vit_eos")):
        return Origin(original, (1, 1, *shape)[-3:])
    return Origin(original, tuple(shape))


def load_original_weights(config: TokenCorrDocOwlConfig, source: Source) -> TokenCorrDocOwlForConditionalGeneration:
    """
    Build the model for `config` from the original weights in `source`, ready to be saved.

    The weights stay memory-mapped from the source's files, except for the few that have to be rearranged.
    """
    with torch.device("meta"):
        model = TokenCorrDocOwlForConditionalGeneration(config)
    weights = {key: tensor for key, tensor in source.read_weights().items() if not _UNUSED.fullmatch(key)}
    if config.tie_word_embeddings:
        weights.pop("lm_head.weight", None)
    fill(model, weights, lambda key, shape: _origin(key, shape, config), source)
    return model
