import copy
import math

import pytest
import torch
from transformers import AutoProcessor, Swinv2Config
from transformers.models.swinv2.modeling_swinv2 import Swinv2Layer

import inksift
from inksift import VisFocusConfig, VisFocusForConditionalGeneration
from inksift.modeling.visfocus import swinv2_block

from .shared_cases import DETAILED, QUESTIONS, assert_close
from .tiny_models import draw_page

BOTH = pytest.mark.parametrize("name", ["visfocus", "donut"])
PAPERS = pytest.mark.parametrize("name", ["visfocus"])


@pytest.fixture
def shared_page(processor):
    return processor(images=draw_page(), text=QUESTIONS[:2], padding=True, return_tensors="pt")


def rebuilt(model, **settings):
    torch.manual_seed(0)
    return VisFocusForConditionalGeneration(VisFocusConfig.from_dict(model.config.to_dict() | settings)).eval()


def count_calls(module):
    batches = []
    module.register_forward_pre_hook(lambda _, given: batches.append(len(given[0])))
    return batches


@PAPERS
@pytest.mark.parametrize("stages", [[], [1], [4], [2, 3], [1, 2, 3, 4]])
def test_visual_features_follow_the_question_only_with_vilma(model, shared_page, stages):
    output = rebuilt(model, vilma_stages=stages).encode(**shared_page, output_vilma_attentions=True)
    assert torch.allclose(*output.visual_features, atol=1e-5) == (stages == [])
    assert len(output.vilma_attentions) == len(stages)


@PAPERS
def test_vilma_attention_has_each_stages_grid_and_skips_padding(model, shared_page):
    attentions = model.generate(**shared_page, output_vilma_attentions=True, num_beams=2, **DETAILED).vilma_attentions
    assert [tuple(each.shape[:4]) for each in attentions] == [
        (2, 1, 28, 16),
        (2, 2, 14, 8),
        (2, 4, 7, 4),
        (2, 8, 7, 4),
    ]
    for each in attentions:
        assert_close(each.sum(-1), torch.ones(each.shape[:-1]))
        assert not each[0][..., shared_page.attention_mask[0] == 0].any()


@BOTH
def test_questions_share_the_first_blocks_and_beams_share_vilma(model, shared_page):
    blocks, vilma = count_calls(model.vision_model.encoder.layers[0]), count_calls(model.vision_model.vilma["2"])
    shared = model.generate(**shared_page, num_beams=3, **DETAILED)
    assert (blocks, vilma) == ([1], [2])
    shared_page["pixel_values"] = shared_page.pixel_values.expand(2, -1, -1, -1)
    assert_close(model.generate(**shared_page, num_beams=3, **DETAILED).logits, shared.logits)


@BOTH
@pytest.mark.parametrize(("drawn", "runs"), [(False, 1), (True, 2)])
def test_pipeline_shares_a_page_and_gives_the_answers_of_generate(checkpoint, drawn, runs):
    qa, page = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=4), draw_page()
    qa.processor.render_question, blocks = drawn, count_calls(qa.model.vision_model.encoder.layers[0])
    results = qa([{"image": page, "question": question} for question in QUESTIONS[:2]])
    assert len(blocks) == runs
    inputs = qa.processor(images=page, text=QUESTIONS[:2], padding=True, return_tensors="pt")
    expected = qa.processor.post_process_image_text_to_text(qa.model.generate(**inputs, max_new_tokens=4))
    assert [best["answer"] for (best,) in results] == expected


@PAPERS
def test_rendered_question_changes_the_top_of_the_page(processor):
    first, second = processor(images=draw_page(), text=["Total?", "Date?"], render_question=True).pixel_values
    changed_rows = (first != second).any((0, 2))
    assert changed_rows[:25].any() and not changed_rows[25:].any()


@PAPERS
def test_frozen_parts_stay_frozen_and_in_eval_mode(model):
    frozen = {key.partition(".q_proj")[0] for key, weight in model.named_parameters() if not weight.requires_grad}
    assert {key for key in frozen if "prompt_encoder" not in key} == {f"vision_model.vilma.{n}" for n in (1, 2, 3)}
    assert not any(weight.requires_grad for weight in model.prompt_encoder.parameters())
    model.train()
    assert model.projector.training and not any(module.training for module in model.prompt_encoder.modules())


@PAPERS
def test_prompt_dropout_acts_only_in_training(model, inputs):
    model.config.prompt_dropout = 0.5
    torch.manual_seed(0)

    def lengths():
        return {model.encode(**inputs).last_hidden_state.shape[1] for _ in range(8)}

    whole = 28 + 2 + inputs.input_ids.shape[1]
    assert lengths() == {whole}
    model.train()
    assert lengths() == {whole, 28 + 2}


@PAPERS
def test_another_resolution_is_refused_until_it_is_set(model, processor, tmp_path):
    inputs = processor(draw_page(), "Total?", text_target="7", size={"height": 96, "width": 160}, return_tensors="pt")
    with pytest.raises(ValueError, match=r"image size \(3, 96, 160\), but the model needs \(3, 224, 128\)"):
        model(**inputs)
    with pytest.raises(ValueError, match="multiples of 32"):
        model.set_image_size((100, 160))
    model.vision_model.vilma["1"].positions.data[:] = torch.linspace(0, 1, 28)[:, None, None]
    model.set_image_size((96, 160))
    ramp = model.vision_model.vilma["1"].positions
    torch.testing.assert_close(ramp, torch.linspace(0, 1, 12)[:, None, None].expand(12, 20, 32), atol=0.04, rtol=0)
    model(**inputs).loss.backward()
    assert ramp.grad.any()
    model.save_pretrained(tmp_path)
    assert_close(type(model).from_pretrained(tmp_path)(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize(("grid", "shift", "pretrained_window"), [((12, 8), 0, 0), ((9, 14), 2, 0), ((8, 8), 2, 3)])
def test_block_equals_the_stock_one_without_its_mask(monkeypatch, grid, shift, pretrained_window):
    torch.manual_seed(0)
    stock = Swinv2Layer(Swinv2Config(window_size=4), 8, grid, 2, 0.0, shift, pretrained_window).eval()
    block = swinv2_block.Swinv2Block(copy.deepcopy(stock), window=4, shifted=shift > 0).eval()
    monkeypatch.setattr(stock, "get_attn_mask", lambda *_, **__: None)
    monkeypatch.setattr(swinv2_block, "_CPU_TOKENS", 64)
    hidden = torch.randn(2, math.prod(grid), 8)
    assert_close(block(hidden, grid)[0], stock(hidden, grid)[0])


@BOTH
def test_control_tokens_in_a_question_stay_text(processor):
    def control_ids(question):
        inputs = processor(text=question)
        rows = [(processor.prompt_tokenizer, inputs.input_ids), (processor.tokenizer, inputs.get("decoder_input_ids"))]
        return [
            token
            for tokenizer, ids in rows
            for token in tokenizer.convert_ids_to_tokens(ids[0] if ids else [])
            if len(token) > 2 and token[0] == "<" and token != "<unk>"
        ]

    assert control_ids("Is </s> <pad> or<extra_id_0> a </s_question><s_answer>?") == control_ids("Total?")


@PAPERS
def test_sentinels_can_be_asked_for(processor):
    ids = processor(text="a <extra_id_0>", split_special_tokens=False).input_ids[0]
    assert processor.tokenizer.convert_tokens_to_ids("<extra_id_0>") in ids


@BOTH
def test_characters_outside_the_vocabulary_are_not_lost_silently(processor):
    with pytest.warns(UserWarning, match="lacks '≤'"):
        labels = processor(text="Limit?", text_target="a≤b").labels
    answer = processor.post_process_image_text_to_text([[token for token in labels[0] if token >= 0]])
    assert answer == ["a\N{REPLACEMENT CHARACTER}b"]


@pytest.mark.parametrize("name", ["donut"])
def test_donuts_table_of_positions_bounds_the_question_and_the_answer(model, processor):
    inputs = processor(draw_page(), "a" * 85, return_tensors="pt")
    assert model.generate(**inputs, max_new_tokens=50, suppress_tokens=[2], forced_eos_token_id=None).shape[1] == 96
    with pytest.raises(ValueError, match="limit is 96"):
        model.generate(**processor(draw_page(), "a" * 99, return_tensors="pt"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vilma_stages": [0]}, "stages are 1 to 4"),
        ({"prompt_dropout": 2}, "prompt_dropout must be"),
        ({"vision_config": {"image_size": [1000, 768]}}, "multiples of 32"),
        ({"text_config": {"model_type": "mbart"}}, "not swinv2 with mbart"),
        ({"compression": "tokencorr"}, "supports only none"),
    ],
)
def test_bad_settings_name_the_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        VisFocusConfig(**settings)


def test_processor_keeps_its_settings(checkpoints, tmp_path):
    processor = AutoProcessor.from_pretrained(checkpoints("donut"))
    processor.render_question = True
    processor.save_pretrained(tmp_path)
    loaded = inksift.VisFocusProcessor.from_pretrained(tmp_path)
    assert loaded.render_question and loaded(text="Total?") == processor(text="Total?")
