"""DocOwl against the outputs of its authors' code."""

import hashlib
import itertools
import json
import math

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

from inksift import TokenCorrDocOwlConfig, TokenCorrDocOwlForConditionalGeneration, pipeline
from inksift.modeling.compression.encoder import encode_crops
from inksift.processing.docowl_images import GRIDS, choose_grid

from .original_docowl import ORACLE, shapes
from .tiny_models import draw_page, encode

EXPECTED = json.loads((ORACLE / "expected.json").read_text())
TENSORS = load_file(ORACLE / "expected.safetensors")
CASES = pytest.mark.parametrize("case", EXPECTED["cases"], ids=lambda case: case["name"])


@pytest.fixture(scope="module")
def model(checkpoints):
    loaded = AutoModelForImageTextToText.from_pretrained(checkpoints("oracle_docowl"), compression="none")
    return loaded.requires_grad_(False)


@pytest.fixture
def processor(checkpoints):
    return AutoProcessor.from_pretrained(checkpoints("oracle_docowl"))


def assert_close(actual, name, tolerance):
    torch.testing.assert_close(actual, TENSORS[name], atol=EXPECTED["atol"][tolerance], rtol=0)


def prepare(processor, case):
    prompt = processor.apply_chat_template(
        case["messages"], add_generation_prompt=case["messages"][-1]["role"] == "user"
    )
    options = {"add_global_image": case.get("add_global_image", True), "return_tensors": "pt"}
    with Image.open(ORACLE / case["page"]) as page:
        return processor(images=page, text=prompt, **options)


def expand(ids, values, filler):
    """The oracle has one entry where we have a crop's 257."""
    pairs = zip(ids, values, strict=True)
    return list(itertools.chain.from_iterable([filler] * 257 if token == -200 else [value] for token, value in pairs))


def pixel_hash(processor, page, **options):
    crops = processor.image_processor(page, do_rescale=False, do_normalize=False, **options).pixel_values
    return hashlib.sha256(crops.tobytes()).hexdigest()


def test_grids():
    anchors = json.loads((ORACLE / "anchors.json").read_text())
    assert anchors["anchors_rows_cols"] == GRIDS
    chosen = [[*choose_grid((case["height"], case["width"]), (448, 448), GRIDS)] for case in anchors["cases"]]
    assert chosen == [case["grid_rows_cols"] for case in anchors["cases"]]


@pytest.mark.parametrize("case", EXPECTED["cases"] + EXPECTED["resize"])
def test_pixels(processor, case):
    with Image.open(ORACLE / case["page"]) as page:
        digest = pixel_hash(
            processor, page.crop(case.get("crop_box_ltrb")), add_global_image=case.get("add_global_image", True)
        )
    assert digest == case["pixel_uint8_sha256"]


@pytest.mark.parametrize("case", EXPECTED["cases"] + EXPECTED["tokenization"] + EXPECTED["training"])
def test_ids(processor, case):
    ids = case["input_ids"]
    assert prepare(processor, case).input_ids[0].tolist() == expand(ids, ids, processor.image_token_id)


@pytest.mark.parametrize("case", EXPECTED["tokenization"])
def test_ids_without_the_legacy_flag(processor, case):
    ids, processor.space_after_eos = case.get("input_ids_legacy_false", case["input_ids"]), False
    assert prepare(processor, case).input_ids[0].tolist() == expand(ids, ids, processor.image_token_id)


@CASES
def test_features_logits_and_greedy_tokens(model, processor, case):
    inputs, name = prepare(processor, case), case["name"]
    assert_close(inputs.pixel_values[:, :, ::29, ::29], f"{name}.pixel_values", "pixel_values")
    features = model.get_image_features(inputs.pixel_values)
    assert_close(features.last_hidden_state[:, ::41], f"{name}.vision", "vision")
    assert_close(torch.stack(features.pooler_output)[:, ::16], f"{name}.reducer", "reducer")
    logits = model(**inputs).logits[0]
    assert_close(logits[::37, ::16], f"{name}.prefill_logits", "logits")
    assert_close(logits[-1], f"{name}.last_logits", "logits")
    output = model.generate(**inputs, max_new_tokens=12, output_logits=True, return_dict_in_generate=True)
    assert_close(torch.cat(output.logits), f"{name}.step_logits", "logits")
    assert output.sequences[0, -12:].tolist() == case["greedy_ids"]
    assert processor.decode(output.sequences[0, -12:]).strip() == case["greedy_text"]


def test_text_only_prompt(model, processor):
    inputs = processor(text=EXPECTED["text_only"]["prompt"], return_tensors="pt")
    assert inputs.input_ids[0].tolist() == EXPECTED["text_only"]["input_ids"]
    assert_close(model(**inputs).logits[0, -1], "text_only.last_logits", "logits")


@pytest.mark.parametrize("case", EXPECTED["training"])
def test_loss(model, processor, case):
    labels = torch.tensor([expand(case["input_ids"], case["labels"], -100)])
    loss = model(**prepare(processor, case), labels=labels).loss
    assert loss.item() == pytest.approx(case["loss"], abs=EXPECTED["atol"]["loss"])


def test_chat_template_marks_the_tokens_that_the_original_trains_on(processor):
    case = EXPECTED["training"][0]
    question, answer = (message["content"].removeprefix("<|image|>") for message in case["messages"])
    page = {"type": "image", "path": str(ORACLE / case["page"])}
    chat = [
        {"role": "user", "content": [page, {"type": "text", "text": question}]},
        {"role": "assistant", "content": [{"type": "text", "text": answer}]},
    ]
    inputs = processor.apply_chat_template(chat, tokenize=True, return_dict=True, return_assistant_tokens_mask=True)
    labels = [label != -100 for label in expand(case["input_ids"], case["labels"], -100)]
    assert [bool(marked) for marked in inputs["assistant_masks"][0]] == labels


def test_compressors_inputs(model, processor):
    pixels = prepare(processor, EXPECTED["cases"][0]).pixel_values[1:2]
    config = model.config.resolve_compression("tokencorr")
    assert (config.similarity_threshold, config.similarity_limit, config.low_layer) == (0.7, 50, 8)
    _, layers = encode_crops(model.host.vision_encoder(), pixels, torch.arange(1024)[None], (8, config.deep_layer))
    for number, name in ((8, "layer8"), (config.deep_layer, "last")):
        expected = TENSORS[f"portrait.cls_attention_{name}"].mean(0)[1:]
        torch.testing.assert_close(layers[number].attention[0], expected, atol=1e-6, rtol=0)
    keys = TENSORS["portrait.keys_layer8"].transpose(0, 1).flatten(1)[1:]
    torch.testing.assert_close(layers[8].keys[0, 7::8], keys, atol=1e-4, rtol=0)


def test_pipeline_gives_the_originals_answer(checkpoints):
    case = EXPECTED["cases"][0]
    qa = pipeline(checkpoints("oracle_docowl"), compression="none", dtype="float32", max_new_tokens=12)
    question = case["messages"][0]["content"].removeprefix("<|image|>")
    assert qa(ORACLE / case["page"], question)[0]["answer"] == case["greedy_text"]


def test_default_config_has_the_released_size_less_the_unused_norm():
    with torch.device("meta"):
        model = TokenCorrDocOwlForConditionalGeneration(TokenCorrDocOwlConfig())
    assert sum(map(math.prod, shapes({}).values())) == 8_141_566_976
    assert model.num_parameters() == 8_141_566_976 - 2 * 1024


@pytest.mark.parametrize("compression", ["none", "tokencorr,keep_ratio=0.5"])
def test_each_branch_runs_only_on_its_own_positions(checkpoints, compression):
    model = AutoModelForImageTextToText.from_pretrained(checkpoints("docowl"), compression=compression)
    inputs = encode(AutoProcessor.from_pretrained(checkpoints("docowl")), [draw_page()], ["Total?"])
    attention, text, image = model.model.text_model.layers[0].self_attn, [], []
    for module, seen in ((attention.k_proj, text), (attention.image_k_proj, image)):
        module.register_forward_pre_hook(lambda _, given, seen=seen: seen.append(given[0].shape[:-1].numel()))
    report = model.generate(**inputs, min_new_tokens=3, max_new_tokens=3, return_dict_in_generate=True).compression
    assert image == [report.tokens_kept.sum()]
    assert text == [(inputs.input_ids != model.config.image_token_id).sum(), 1, 1]


def test_image_processor_loads_by_itself(checkpoints):
    images = AutoImageProcessor.from_pretrained(checkpoints("docowl"))
    assert images([draw_page(), draw_page((200, 60))]).image_layouts.tolist() == [[3, 2, 1], [1, 3, 1]]


@pytest.mark.parametrize("bits", [8, 4])
def test_bitsandbytes_stays_near_the_full_model(checkpoints, bits):
    folder = checkpoints("wide_docowl")
    inputs = encode(AutoProcessor.from_pretrained(folder), [draw_page()], ["Total?"])
    quantization = BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4")
    quantized = AutoModelForImageTextToText.from_pretrained(folder, quantization_config=quantization, device_map="cpu")
    with torch.no_grad():
        expected = AutoModelForImageTextToText.from_pretrained(folder)(**inputs, compression="skip-blank").logits
        actual = quantized(**inputs, compression="skip-blank").logits
    assert "bitsandbytes" in type(quantized.model.text_model.layers[0].self_attn.image_k_proj).__module__
    assert torch.cosine_similarity(actual, expected, dim=-1).mean() > 0.9
    assert quantized.generate(**inputs, min_new_tokens=2, max_new_tokens=2).shape[1] == inputs.input_ids.shape[1] + 2
