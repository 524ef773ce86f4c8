"""Tiny random checkpoints of stock families. A family joins the tests by an entry in `FAMILIES`."""

import tokenizers
import torch
import transformers as tf

from inksift.processing.stock import without_video

_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message['role'] }}:{% for part in message['content'] %}"
    "{{ part['text'] if part['type'] == 'text' else 'IMAGE' }}{% endfor %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2}
_VISION = _SIZES | {"image_size": 32, "patch_size": 8, "initializer_range": 0.2}
_SQUARE = {"height": 32, "width": 32}
_MARKS = ["<image>", "<video>", "<start>", "<end>"]


def _tokenizer(**roles):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "</s>", "<pad>", *_MARKS])
    ends = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    roles = {"image_token": "<image>", "video_token": "<video>"} | roles
    return tf.PreTrainedTokenizerFast(tokenizer_object=backend, extra_special_tokens=roles, **ends)


_IMAGE, _VIDEO, _START, _END = _tokenizer().convert_tokens_to_ids(_MARKS)
_TEXT = _SIZES | {"num_key_value_heads": 1, "head_dim": 16, "vocab_size": _END + 1, "initializer_range": 0.2}
_TEXT |= {f"{name}_token_id": getattr(_tokenizer(), f"{name}_token_id") for name in ("bos", "eos", "pad")}


def _processor(kind, images, placeholder="<image>", roles=(), **options):
    kind = without_video(kind) if "video_processor" in kind.get_attributes() else kind
    return kind(images, _tokenizer(**dict(roles)), chat_template=_TEMPLATE.replace("IMAGE", placeholder), **options)


def _qwen(config, processor, text=(), **vision):
    rotary = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    marks = {"vision_start_token_id": _START, "vision_end_token_id": _END, "video_token_id": _VIDEO}
    vision |= {"depth": 2, "num_heads": 2, "hidden_size": 32, "patch_size": 8, "initializer_range": 0.2}
    config = config(
        text_config=_TEXT | {"rope_parameters": rotary} | dict(text),
        vision_config=vision,
        image_token_id=_IMAGE,
        **marks,
    )
    images = tf.Qwen2VLImageProcessorPil(patch_size=8, size={"shortest_edge": 32**2, "longest_edge": 256**2})
    return config, _processor(processor, images, "<start><image><end>")


def _internvl():
    text, roles = _TEXT | {"model_type": "qwen2"}, {"start_image_token": "<start>", "end_image_token": "<end>"}
    config = tf.InternVLConfig(vision_config=_VISION, text_config=text, image_token_id=_IMAGE, image_seq_length=4)
    images, roles["context_image_token"] = tf.GotOcr2ImageProcessorPil(size=_SQUARE, max_patches=16), "<image>"
    return config, _processor(tf.InternVLProcessor, images, roles=roles, image_seq_length=4)


def _llava(config, processor, images, **grids):
    parts = {
        "vision_config": _VISION | {"model_type": "clip_vision_model"},
        "text_config": _TEXT | {"model_type": "llama"},
    }
    images = images(size={"shortest_edge": 32}, crop_size=_SQUARE, **grids)
    options = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    return config(**parts, image_token_index=_IMAGE, **grids), _processor(processor, images, **options)


def _gemma3():
    text = _TEXT | {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
    marks = {"image_token_index": _IMAGE, "boi_token_index": _START, "eoi_token_index": _END}
    config = tf.Gemma3Config(text_config=text, vision_config=_VISION, mm_tokens_per_image=16, **marks)
    images, roles = tf.Gemma3ImageProcessorPil(size=_SQUARE), {"boi_token": "<start>", "eoi_token": "<end>"}
    return config, _processor(tf.Gemma3Processor, images, "<start>", roles, image_seq_length=16)


def _paligemma():
    vision, text = (
        _VISION | {"model_type": "siglip_vision_model", "projection_dim": 32},
        _TEXT | {"model_type": "gemma"},
    )
    config = tf.PaliGemmaConfig(vision_config=vision, text_config=text, image_token_index=_IMAGE, projection_dim=32)
    return config, tf.PaliGemmaProcessor(tf.SiglipImageProcessorPil(size=_SQUARE, image_seq_length=16), _tokenizer())


_WIDTHS = {"intermediate_size": 48, "out_hidden_size": 32}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"], "partial_rotary_factor": 1.0}
_LINEAR |= {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
_PINPOINTS = [[32, 64], [64, 32], [64, 64], [96, 32]]
FAMILIES = {
    "qwen2_vl": lambda: _qwen(tf.Qwen2VLConfig, tf.Qwen2VLProcessor, embed_dim=32),
    "qwen2_5_vl": lambda: _qwen(tf.Qwen2_5_VLConfig, tf.Qwen2_5_VLProcessor, **_WIDTHS, fullatt_block_indexes=[1]),
    "qwen3_vl": lambda: _qwen(tf.Qwen3VLConfig, tf.Qwen3VLProcessor, **_WIDTHS, deepstack_visual_indexes=[0]),
    "qwen3_5": lambda: _qwen(tf.Qwen3_5Config, tf.Qwen3VLProcessor, _LINEAR, **_WIDTHS),
    "qwen3_5_moe": lambda: _qwen(tf.Qwen3_5MoeConfig, tf.Qwen3VLProcessor, _LINEAR | _EXPERTS, **_WIDTHS),
    "internvl": _internvl,
    "llava_next": lambda: _llava(
        tf.LlavaNextConfig, tf.LlavaNextProcessor, tf.LlavaNextImageProcessorPil, image_grid_pinpoints=_PINPOINTS
    ),
    "gemma3": _gemma3,
    # These two are not in inksift's table, and the last has no chat template.
    "llava": lambda: _llava(tf.LlavaConfig, tf.LlavaProcessor, tf.CLIPImageProcessorPil),
    "paligemma": _paligemma,
}


def save_family(name, folder):
    config, processor = FAMILIES[name]()
    torch.manual_seed(0)
    model = tf.AutoModelForImageTextToText.from_config(config)
    # Some projectors start at zero, which would hide the page.
    for weight in (weight for weight in model.parameters() if weight.ndim > 1 and not weight.any()):
        torch.nn.init.normal_(weight, std=0.2)
    model.generation_config.update(do_sample=True, eos_token_id=_TEXT["eos_token_id"])
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
