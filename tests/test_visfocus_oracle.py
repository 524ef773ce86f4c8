"""VisFocus against the outputs of its official code."""

import json

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from inksift import VisFocusConfig, VisFocusForConditionalGeneration

from .tiny_models import VISFOCUS_ORACLE as ORACLE

EXPECTED = json.loads((ORACLE / "expected.json").read_text())
TENSORS = load_file(ORACLE / "expected.safetensors")
PROMPTS = pytest.mark.parametrize("index", [0, 1])


@pytest.fixture
def model(checkpoints):
    return AutoModelForImageTextToText.from_pretrained(checkpoints("visfocus"))


def prepare(checkpoints, index):
    prompt = EXPECTED["prompts"][index]
    with Image.open(ORACLE / "page.png") as page:
        processor = AutoProcessor.from_pretrained(checkpoints("visfocus"))
        return processor(images=page, text=prompt["question"], text_target=prompt["answer"], return_tensors="pt")


def assert_close(actual, name):
    if stride := EXPECTED["token_stride"].get(name.partition(".")[2]):
        actual = actual[:, ::stride]
    torch.testing.assert_close(
        actual, TENSORS[name], atol=EXPECTED["atol"], rtol=0, msg=lambda text: f"{name}: {text}"
    )


@PROMPTS
def test_every_tensor(model, checkpoints, index):
    swin, seen = model.vision_model, {}
    modules = {"prompt_encoder": model.prompt_encoder, "patch_embed": swin.embeddings, "projector": model.projector}
    modules |= {f"stage{number}.blocks": stage for number, stage in enumerate(swin.encoder.layers)}
    modules |= {f"stage{number}.vilma": merge.norm for number, merge in enumerate(swin.merges)}
    modules |= {"stage3.vilma": swin.vilma["4"], "vision_output": swin}

    def record(name, output):
        seen[name] = (output if torch.is_tensor(output) else output[0]).flatten(1, -2)

    for name, module in modules.items():
        module.register_forward_hook(lambda _, __, output, name=name: record(name, output))
    model.language_model.encoder.register_forward_pre_hook(
        lambda _, __, given: record("encoder_inputs_embeds", given["inputs_embeds"]), with_kwargs=True
    )
    inputs = prepare(checkpoints, index)
    output = model(**inputs)
    seen |= {name: output[name] for name in ("encoder_last_hidden_state", "logits", "loss")}
    seen |= {"input_ids": inputs.input_ids, "labels": inputs.labels}
    seen["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(inputs.labels)
    seen["greedy"] = model.generate(inputs.input_ids, pixel_values=inputs.pixel_values, max_new_tokens=12)
    results = dict(seen)
    model.config.prompt_in_encoder = False
    results["logits_prompt_dropped"] = model(**inputs).logits

    assert_close(inputs.pixel_values, "pixel_values")
    for name in (name for name in TENSORS if name.startswith(f"p{index}.")):
        assert_close(results[name.partition(".")[2]], name)


def test_padding_is_masked_unless_the_mask_says_otherwise(model):
    inputs = {"input_ids": TENSORS["padded.input_ids"], "labels": TENSORS["padded.labels"]}
    inputs["pixel_values"] = TENSORS["pixel_values"]
    official = model(**inputs, attention_mask=torch.ones_like(inputs["input_ids"]))
    assert_close(official.logits, "padded.logits")
    assert_close(official.loss, "padded.loss")
    assert_close(model(**inputs, attention_mask=inputs["input_ids"] != 0).logits[:1], "p0.logits")


@pytest.mark.parametrize(
    ("size", "baseline", "trainable", "total"),
    [("small", 110_121_914, 131_226_170, 169_656_250), ("base", 273_043_386, 295_917_114, 408_644_922)],
)
def test_parameter_counts(size, baseline, trainable, total):
    with torch.device("meta"):
        full, plain = (
            VisFocusForConditionalGeneration(VisFocusConfig.from_size(size, vilma_stages=stages))
            for stages in (None, [])
        )
    assert plain.num_parameters() == baseline
    assert (full.num_parameters(only_trainable=True), full.num_parameters()) == (trainable, total)
