"""`inksift convert donut`: turns a trained Donut into a VisFocus whose ViLMA layers start as the identity."""

import torch
from transformers import AutoTokenizer, DonutImageProcessorPil, T5EncoderModel, VisionEncoderDecoderModel

from ..configuration.visfocus import VisFocusConfig
from ..processing.visfocus import VisFocusProcessor
from ..transformers_internals import detach_from_model_config
from .checkpoint import Converted
from .source import Source
from .swin_t5 import assemble, load_t5_tokenizer
from .weights import load_stock

_SUMMARY = (
    "A Donut with the ViLMA layers of [VisFocus](https://huggingface.co/papers/2407.12594). **Those layers have not "
    "been trained**: they are the identity, so it answers exactly as its source does until you fine-tune it. Its "
    "prompt encoder is from `{t5}`, under that model's terms."
)
# The tags that Transformers' own pipeline puts before and after a question for Donut.
_DECODER_PROMPT = ["<s_docvqa><s_question>", "</s_question><s_answer>"]


def convert(source: Source, t5_source: Source) -> Converted:
    """
    Convert a Donut to a VisFocus model that gives the same answers until it is fine-tuned.

    Args:
        source: A Donut checkpoint that takes the DocVQA prompt.
        t5_source: The T5 checkpoint whose encoder becomes the prompt encoder.
    """
    original = source.read_config("vision-encoder-decoder")
    kinds = [original.get(part, {}).get("model_type") for part in ("encoder", "decoder")]
    if kinds != ["donut-swin", "mbart"]:
        raise ValueError(f"{source.location}: joins {kinds[0]} with {kinds[1]}, and so is not a Donut")
    t5_source.read_config("t5")
    source.require("tokenizer_config.json")
    tokenizer = AutoTokenizer.from_pretrained(source.location)
    images = DonutImageProcessorPil.from_pretrained(source.location)
    donut = load_stock(VisionEncoderDecoderModel, source)
    t5 = load_stock(T5EncoderModel, t5_source, unused=r"lm_head\.weight")

    donut.config.encoder.image_size = [images.size["height"], images.size["width"]]
    config = VisFocusConfig(
        vision_config=donut.config.encoder,
        text_config=donut.config.decoder,
        prompt_config=t5.config,
        # At Donut's resolution, the position embeddings would be as large as the whole encoder.
        vilma_positions=False,
        freeze_merge_queries=False,
        task_token_ids=[],
        decoder_start_token_id=tokenizer.encode(_DECODER_PROMPT[0], add_special_tokens=False)[0],
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = assemble(config, donut.encoder, donut.decoder, t5)
    if hasattr(donut, "enc_to_dec_proj"):
        model.projector.load_state_dict(donut.enc_to_dec_proj.state_dict())
    # Zeroing the final norm's weight makes a layer the identity. Zeroing the output projection instead would train
    # unstably, and zeroing both would not train at all.
    for layer in model.vision_model.vilma.values():
        torch.nn.init.zeros_(layer.norm.weight)

    settings = donut.generation_config.to_diff_dict()
    model.generation_config.update(**{name: value for name, value in settings.items() if not name.startswith("_")})
    detach_from_model_config(model.generation_config)
    processor = VisFocusProcessor(images, tokenizer, load_t5_tokenizer(t5_source), _DECODER_PROMPT, "</s_answer>")
    return Converted(model, processor, _SUMMARY.format(t5=t5_source.name))
