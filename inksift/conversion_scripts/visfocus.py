"""`inksift convert visfocus`: converts a checkpoint from any training stage of the official VisFocus code."""

import re
from typing import Any, NamedTuple

import torch
from huggingface_hub.errors import StrictDataclassError
from torch import Tensor
from transformers import T5Config

from ..configuration.visfocus import VisFocusConfig
from ..modeling.visfocus.model import VisFocusForConditionalGeneration
from .checkpoint import Converted
from .source import Source
from .swin_t5 import build_processor
from .weights import Origin, fill, rename


class _Stage(NamedTuple):
    """A training stage: the name of its task tokens, a sentence for the model card, and its config fields."""

    task: str
    training: str
    settings: dict[str, Any]


_NOT_FOR_QUESTIONS = "**It has not been trained to answer questions**, and needs fine-tuning first."
# By the architecture that the original's `config.json` names.
_STAGES = {
    "VisFocus": _Stage(
        "ocr", f"It has learnt to read. {_NOT_FOR_QUESTIONS}", {"vilma_stages": [], "prompt_in_encoder": False}
    ),
    "VisFocus_MPM_ALTERNATE_CONCAT": _Stage(
        "mpm_alt_concat", f"It was pre-trained on masked prompts. {_NOT_FOR_QUESTIONS}", {"prompt_dropout": 0.5}
    ),
    "VisFocus_MPM_VQA_CONCAT_LV": _Stage("pm_vqa_concat", "It was fine-tuned on questions.", {}),
    "VisFocus_VQAConcat_LV": _Stage("ocr", "It is the baseline, with no ViLMA layers.", {"vilma_stages": []}),
}
_T5_FIELDS = (
    "d_ff",
    "d_kv",
    "d_model",
    "dropout_rate",
    "feed_forward_proj",
    "layer_norm_epsilon",
    "num_decoder_layers",
    "num_heads",
    "num_layers",
    "relative_attention_max_distance",
    "relative_attention_num_buckets",
    "vocab_size",
)
_SWIN_FIELDS = ("depths", "embed_dim", "num_heads", "patch_size", "pretrained_window_sizes", "qkv_bias", "window_size")
# (pattern, replacement) pairs that turn one of our keys into the original's key.
_RENAMES = (
    (r"^language_model\.", ""),
    (r"^prompt_encoder\.shared", "text_embedder.encoder.embed_tokens"),
    (r"^prompt_encoder", "text_embedder"),
    (r"^projector", "vision_embed_matcher.embedd_matcher"),
    (r"embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"embeddings\.norm", "patch_embed.norm"),
    (r"vision_model\.encoder\.", "vision_model."),
    (r"vision_model\.layernorm", "vision_model.norm"),
    (r"merges\.(\d+)", r"layers.\1.downsample"),
    (r"attention\.self\.(query|key|value)\.weight", "attn.qkv.weight"),
    (r"attention\.self\.([qv])\w+\.bias", r"attn.\1_bias"),
    (r"attention\.self", "attn"),
    (r"continuous_position_bias_mlp", "cpb_mlp"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"\.o_proj", ".c_proj"),
    (r"\.positions", ".positional_embedding"),
)
_TIED = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight")
_NOT_WEIGHTS = re.compile(r"task_token_ids\..*|.*\.attn\.relative_(coords_table|position_index)")


def convert(source: Source) -> Converted:
    """Convert a checkpoint of the official trainer. If `source` is an experiment's folder, use its last one."""
    source = _latest_checkpoint(source)
    original = source.read_config("t5")
    architecture = (original.get("architectures") or [None])[0]
    if architecture not in _STAGES:
        raise ValueError(f"{source.location}: config.json is of a {architecture}, not one of {', '.join(_STAGES)}")
    stage, weights = _STAGES[architecture], source.read_weights()
    if (task_key := f"task_token_ids.{stage.task}") not in weights:
        raise ValueError(f"{source.location}: the weights lack {task_key}")
    try:
        config = _convert_config(original, weights, task_token_ids=weights[task_key].tolist(), **stage.settings)
    except KeyError as error:
        raise ValueError(f"{source.require('config.json')}: lacks {error}") from error
    except (AttributeError, TypeError, ValueError, StrictDataclassError) as error:
        raise ValueError(f"{source.require('config.json')}: {error}") from error

    # The embeddings are saved under up to four names.
    for key in _TIED:
        if key in weights and not torch.equal(weights.setdefault("shared.weight", weights[key]), weights.pop(key)):
            raise ValueError(f"{source.location}: {key} differs from shared.weight, to which it should be tied")
    with torch.device("meta"):
        model = VisFocusForConditionalGeneration(config)
    weights = {key: tensor for key, tensor in weights.items() if not _NOT_WEIGHTS.fullmatch(key)}
    fill(model, weights, lambda key, shape: _origin(key, shape, len(config.vision_config.depths)), source)
    model.generation_config.max_new_tokens = original.get("generate_max_new_tokens_len") or 256
    summary = f"A [VisFocus](https://huggingface.co/papers/2407.12594) model. {stage.training}"
    return Converted(model, build_processor(config, source), summary)


def _latest_checkpoint(source: Source) -> Source:
    """Return the last `checkpoint-N` if `source` is an experiment's folder, and otherwise `source` itself."""
    if source.folder is None or source.find("config.json"):
        return source
    steps = [path for path in source.folder.iterdir() if re.fullmatch(r"checkpoint-\d+", path.name)]
    return Source(str(max(steps, key=lambda path: int(path.name.split("-")[1])))) if steps else source


def _convert_config(original: dict[str, Any], weights: dict[str, Tensor], **settings: Any) -> VisFocusConfig:
    vision = original["vision"]["model"]
    swin, stages = vision["swinv2"], len(vision["swinv2"]["depths"])
    supported: dict[str, list[Any]] = {"ape": [False], "patch_norm": [True]}
    if "vilma_stages" not in settings:
        supported |= {"downsampling_method": ["merge_attention_v3"], "vl_cross_attn_layers": [[stages - 1], []]}
        settings["vilma_stages"] = list(range(1, stages + bool(swin.get("vl_cross_attn_layers", True))))
    for name, values in supported.items():
        if swin.get(name, values[0]) not in values:
            raise ValueError(f"{name} is {swin[name]!r}, and only {values[0]!r} is supported")

    text = {name: original[name] for name in _T5_FIELDS if name in original}
    # The config only names the prompt encoder, and its vocabulary may not have grown with the language model's. So the
    # size is read from the weights.
    prompt_table = weights.get("text_embedder.encoder.embed_tokens.weight")
    return VisFocusConfig(
        vision_config={
            **{name: swin[name] for name in _SWIN_FIELDS if name in swin},
            "image_size": vision["image_size"],
            "mlp_ratio": float(swin.get("mlp_ratio", 4)),
            "drop_path_rate": vision.get("drop_path_rate", 0.3),
            "hidden_dropout_prob": vision.get("drop_rate", 0.0),
        },
        text_config=T5Config(**text),
        prompt_config=T5Config(**text | ({} if prompt_table is None else {"vocab_size": len(prompt_table)})),
        vilma_alpha=swin.get("vl_alpha", 0.5),
        projector_dropout=original.get("hidden_dropout_prob", 0.1),
        **settings,
    )


def _origin(key: str, shape: torch.Size, stages: int) -> Origin:
    def place_vilma(match: re.Match[str]) -> str:
        index = int(match[1]) - 1
        return f"vl_cross_attn_layers.{index}" if index == stages - 1 else f"layers.{index}.downsample.cross_attn"

    original = re.sub(r"vilma\.(\d+)", place_vilma, rename(key, _RENAMES))
    if original.endswith("qkv.weight"):
        part = ("query", "key", "value").index(key.split(".")[-2])
        return Origin(original, (3 * shape[0], shape[1]), lambda fused: fused.chunk(3)[part].clone())
    if original.endswith("positional_embedding"):
        return Origin(original, (shape[0] * shape[1], shape[2]))
    return Origin(original, tuple(shape))
