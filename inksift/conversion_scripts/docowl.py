"""`inksift convert docowl`: converts the authors' release of mPLUG-DocOwl 1.5 to inksift's model and processor."""

import json
import re
from typing import Any

import tokenizers
from huggingface_hub.errors import StrictDataclassError
from transformers import GenerationConfig, LlamaTokenizer, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import SentencePieceExtractor
from transformers.tokenization_utils_base import generate_merges

from ..configuration.docowl import VISION_DEFAULTS, TokenCorrDocOwlConfig
from ..processing.docowl import IMAGE_TOKEN, TokenCorrDocOwlProcessor
from ..processing.docowl_images import TokenCorrDocOwlImageProcessor
from .checkpoint import Converted
from .docowl_weights import load_original_weights
from .source import Source

_SUMMARY = (
    "mPLUG-DocOwl 1.5, from [X-PLUG/mPLUG-DocOwl](https://github.com/X-PLUG/mPLUG-DocOwl), for current Transformers. "
    "By default it drops redundant visual tokens with [TokenCorr](https://huggingface.co/papers/2407.14439), "
    "which trades some accuracy for speed. `compression='none'` turns that off."
)
# The fields copied to `LlamaConfig`. A missing one can be left out, since the release has the same defaults.
_TEXT_FIELDS = (
    "attention_bias",
    "bos_token_id",
    "eos_token_id",
    "hidden_act",
    "hidden_size",
    "initializer_range",
    "intermediate_size",
    "max_position_embeddings",
    "num_attention_heads",
    "num_hidden_layers",
    "num_key_value_heads",
    "rms_norm_eps",
    "rope_scaling",
    "rope_theta",
    "vocab_size",
)
_VISION_FIELDS = (*VISION_DEFAULTS, "attention_dropout", "initializer_range")
# No UTF-8 text has this byte, so its token is free to stand for an image, and the vocabulary need not grow.
_SPARE_TOKEN = "<0xFF>"


def convert(source: Source, global_image: bool | None = None) -> Converted:
    """
    Convert an original mPLUG-DocOwl 1.5 checkpoint.

    Args:
        source: The original checkpoint.
        global_image: Whether the processor adds a global view of each page. No file of the release records this, so by
            default it does unless the source's name says that it is the stage1 model.
    """
    original = source.read_config("mplug_docowl")
    tokenizer, legacy = _convert_tokenizer(source)
    try:
        config = _convert_config(original, tokenizer.convert_tokens_to_ids(IMAGE_TOKEN))
    except (AttributeError, TypeError, ValueError, StrictDataclassError) as error:
        raise ValueError(f"{source.require('config.json')}: {error}") from error
    if len(tokenizer) > (size := config.text_config.vocab_size):
        raise ValueError(f"{source.location}: tokenizer.model has {len(tokenizer)} tokens, but the model {size}")

    model = load_original_weights(config, source)
    model.generation_config = GenerationConfig(
        bos_token_id=config.text_config.bos_token_id,
        eos_token_id=config.text_config.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        max_new_tokens=512,
    )
    if global_image is None:
        global_image = not _is_stage1(source)
    side = config.vision_config.image_size
    images = TokenCorrDocOwlImageProcessor(size={"height": side, "width": side}, add_global_image=global_image)
    processor = TokenCorrDocOwlProcessor(
        images, tokenizer, image_seq_length=config.image_seq_length, space_after_eos=legacy
    )
    return Converted(model, processor, _SUMMARY)


def _is_stage1(source: Source) -> bool:
    names = [source.name]
    if source.folder is not None and source.folder.parent.name == "snapshots":
        names.append(source.folder.parents[1].name)  # The Hub's cache names a folder by its commit.
    return any(re.search(r"stage[-_ ]?1", name, re.IGNORECASE) for name in names)


def _convert_config(original: dict[str, Any], image_token_id: int) -> TokenCorrDocOwlConfig:
    visual = original.get("visual_config") or {}
    encoder, reducer = visual.get("visual_model", {}), visual.get("visual_hreducer", {})
    shape = reducer.get("conv_shape", "1x4")
    if not re.fullmatch(r"1x\d+", shape):
        raise ValueError(f"conv_shape is {shape!r}; only cells of one row, such as '1x4', are supported")
    return TokenCorrDocOwlConfig(
        # The release's encoder always uses quick GELU, which is also CLIP's default, whatever `hidden_act` says.
        vision_config={name: encoder[name] for name in _VISION_FIELDS if name in encoder},
        text_config={name: original[name] for name in _TEXT_FIELDS if original.get(name) is not None},
        cell_width=int(shape.removeprefix("1x")),
        image_token_id=image_token_id,
        tie_word_embeddings=original.get("tie_word_embeddings", False),
    )


def _convert_tokenizer(source: Source) -> tuple[PreTrainedTokenizerFast, bool]:
    """Return the converted tokenizer, and the source's `legacy` flag, which is true unless it is set to false."""
    path = source.require("tokenizer.model")
    settings = source.read_json("tokenizer_config.json") if source.find("tokenizer_config.json") else {}
    try:
        native = LlamaTokenizer.convert_to_native_format(vocab_file=str(path))
        # Sentencepiece orders merges by score, and Transformers by id. These differ for spaces, which LLaMA merges
        # last.
        scores = {each.piece: each.score for each in SentencePieceExtractor(str(path)).proto.pieces}
        llama = LlamaTokenizer(**native | {"merges": generate_merges(native["vocab"], scores)})
        layout = json.loads(llama.backend_tokenizer.to_str())
        layout["model"]["vocab"][IMAGE_TOKEN] = layout["model"]["vocab"].pop(_SPARE_TOKEN)
    except Exception as error:  # Transformers tries several readers, each with its own errors.
        raise ValueError(f"{path}: is damaged, or not a LLaMA sentencepiece model") from error

    backend = tokenizers.Tokenizer.from_str(json.dumps(layout | {"pre_tokenizer": None}))
    # The original tokenises each stretch of text between images separately. This normaliser likewise puts "▁" before
    # each stretch, even one that starts with a space, which `LlamaTokenizer` would not do.
    normalizers = tokenizers.normalizers
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{llama.bos_token} $A", special_tokens=[(llama.bos_token, llama.bos_token_id)]
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=llama.bos_token,
        eos_token=llama.eos_token,
        unk_token=llama.unk_token,
        pad_token=llama.unk_token,
        extra_special_tokens={"image_token": IMAGE_TOKEN},
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
    )
    return tokenizer, settings.get("legacy") is not False
