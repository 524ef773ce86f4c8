import json
import re
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import inksift

from .shared_cases import DETAILED, QUESTIONS
from .test_conversion import convert, edit_config, edit_weights, truncate
from .tiny_models import VISFOCUS_ORACLE, draw_page

VILMA_KEY = "vision_model.vl_cross_attn_layers.3.c_proj.weight"


@pytest.fixture
def official(tmp_path):
    return shutil.copytree(VISFOCUS_ORACLE / "checkpoint-1", tmp_path / "run" / "checkpoint-1")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("architecture", "stages", "prompt_in_encoder", "dropout", "task", "trained"),
    [
        ("VisFocus", [], False, 0, 190, False),
        ("VisFocus_MPM_ALTERNATE_CONCAT", [1, 2, 3, 4], True, 0.5, 77, False),
        ("VisFocus_MPM_VQA_CONCAT_LV", [1, 2, 3, 4], True, 0, 193, True),
        ("VisFocus_VQAConcat_LV", [], True, 0, 190, True),
    ],
)
def test_each_official_stage(official, output, architecture, stages, prompt_in_encoder, dropout, task, trained):
    def as_that_stage(weights):
        weights["task_token_ids.mpm_alt_concat"] = torch.tensor([77, 1])
        for key in [key for key in weights if not stages and re.search("cross_attn|text_embedder", key)]:
            del weights[key]

    edit_config(official, architectures=[architecture])
    edit_weights(official, as_that_stage)
    assert convert(official, output, kind="visfocus") == 0
    qa = inksift.pipeline(output, max_new_tokens=2)
    config = qa.model.config
    assert (config.vilma_stages, config.prompt_in_encoder, config.prompt_dropout) == (
        stages,
        prompt_in_encoder,
        dropout,
    )
    assert config.task_token_ids == [task, 1]
    assert ("not been trained" in (output / "README.md").read_text()) != trained
    assert 0 < qa(draw_page(), "Total?")[0]["score"] <= 1


def test_an_experiment_stands_for_its_last_checkpoint(official, output):
    edit_config(shutil.copytree(official, official.with_name("checkpoint-10")), hidden_dropout_prob=0.25)
    official.rename(official.with_name("checkpoint-9"))
    assert convert(official.parent, output, kind="visfocus") == 0
    assert json.loads((output / "config.json").read_text())["projector_dropout"] == 0.25


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda source: edit_weights(source, lambda weights: weights.pop(VILMA_KEY)), f"lack {VILMA_KEY}"),
        (lambda source: edit_weights(source, lambda w: w.pop("task_token_ids.pm_vqa_concat")), "lack task_token_ids"),
        (lambda source: edit_weights(source, lambda w: w.update({"lm_head.weight": w["lm_head.weight"] + 1})), "tied"),
        (lambda source: edit_config(source, architectures=["T5ForConditionalGeneration"]), "is of a T5For"),
        (lambda source: edit_config(source, vision={}), "config.json: lacks 'model'"),
        (lambda source: truncate(source / "pytorch_model.bin"), "pytorch_model.bin: is truncated"),
        (lambda source: (source / "spiece.model").unlink(), "spiece.model was not found"),
    ],
)
def test_bad_official_checkpoints_are_named(official, output, capsys, damage, message):
    damage(official)
    assert convert(official, output, kind="visfocus") == 1
    assert message in capsys.readouterr().err and not output.exists()


def test_swin_t5_starts_from_both_pretrained_models(checkpoints, output):
    swin, t5 = checkpoints("stock_swinv2"), checkpoints("stock_t5")
    assert convert(swin, output, "--t5", t5, "--image-size", 128, 64, kind="swin-t5") == 0
    assert "has not been trained" in (output / "README.md").read_text()
    qa = inksift.pipeline(output, dtype="float32", max_new_tokens=2)
    ours, stock = qa.model, transformers.T5ForConditionalGeneration.from_pretrained(t5)
    torch.testing.assert_close(ours.language_model.state_dict(), stock.state_dict())
    torch.testing.assert_close(ours.prompt_encoder.encoder.state_dict(), stock.encoder.state_dict())
    assert ours.prompt_encoder.shared.weight is not ours.language_model.shared.weight
    for key, tensor in transformers.Swinv2Model.from_pretrained(swin).state_dict().items():
        assert ours.vision_model.state_dict()[re.sub(r"encoder.layers.(\d).downsample", r"merges.\1", key)].equal(
            tensor
        )
    assert 0.015 < ours.vision_model.vilma["2"].o_proj.weight.std() < 0.025
    assert ours.vision_model.vilma["2"].positions.std().item() == pytest.approx(64**-0.5, rel=0.1)
    assert qa(draw_page(), "Total?")[0]["compression"]["tokens"] == 8 * 4


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("name", ["new_donut"])
def test_converted_donut_gives_exactly_the_stock_logits(checkpoint, model, processor, beams):
    source = checkpoint.with_name("stock")
    stock = transformers.VisionEncoderDecoderModel.from_pretrained(source)
    stock_processor = transformers.DonutProcessor.from_pretrained(source)
    prompt = f"<s_docvqa><s_question>{QUESTIONS[1]}</s_question><s_answer>"
    prefix = stock_processor.tokenizer(prompt, add_special_tokens=False, return_tensors="pt").input_ids
    pixels = stock_processor(draw_page(), return_tensors="pt").pixel_values
    expected = stock.generate(pixels, decoder_input_ids=prefix, num_beams=beams, **DETAILED)
    actual = model.generate(**processor(draw_page(), QUESTIONS[1], return_tensors="pt"), num_beams=beams, **DETAILED)
    assert actual.sequences.equal(expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["new_donut"])
def test_training_makes_a_converted_donut_follow_the_question(model, processor):
    inputs = processor(draw_page(), QUESTIONS[:2], text_target=["7", "Me"], padding=True, return_tensors="pt")

    def difference():
        features = model.encode(inputs.input_ids, inputs.pixel_values, inputs.attention_mask).visual_features
        return (features[0] - features[1]).abs().max()

    assert difference() < 1e-4
    optimizer = torch.optim.SGD(model.vision_model.vilma.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        model(**inputs).loss.backward()
        optimizer.step()
    assert difference() > 1e-2
    assert all(layer.k_proj.weight.grad.any() for layer in model.vision_model.vilma.values())


def test_incomplete_donut_is_named(checkpoints, tmp_path, output, capsys):
    weights = shutil.copytree(checkpoints("stock_donut"), tmp_path / "cut") / "model.safetensors"
    save_file({key: tensor for key, tensor in load_file(weights).items() if key != "enc_to_dec_proj.bias"}, weights)
    assert convert(weights.parent, output, "--t5", checkpoints("stock_t5"), kind="donut") == 1
    assert "lack enc_to_dec_proj.bias" in capsys.readouterr().err and not output.exists()
