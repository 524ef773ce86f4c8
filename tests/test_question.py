"""The `question` method, on tiny checkpoints in float32."""

import itertools
import math
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText

import inksift
from inksift.modeling.compression.grid import PageLayout, PatchGrid
from inksift.modeling.compression.relevance import REACH, relevant_cells, spread_over_page

from .shared_cases import DETAILED, QUESTIONS, about, assert_close, page_layouts
from .tiny_models import HOSTS, chat, draw_page, encode

FEW = "question,keep_ratio=0.05"
each_host = pytest.mark.parametrize("name", HOSTS)
grids = st.sampled_from([PatchGrid((4, 4), (2, 2)), PatchGrid((3, 8), (1, 4))])
layouts = st.builds(PageLayout, st.integers(1, 3), st.integers(1, 3), st.sampled_from([None, 0]))


@pytest.fixture
@torch.no_grad()
def checkpoint(checkpoints, name, tmp_path):
    """Fresh weights attend evenly, whatever is asked. These point somewhere."""
    folder = shutil.copytree(checkpoints(name), tmp_path / "pointed")
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype="float32")
    for layer in model.get_decoder().layers:
        layer.self_attn.q_proj.weight.mul_(100)
    model.save_pretrained(folder)
    return folder


def random_cells(crops, grid, seed):
    return torch.rand(crops, math.prod(grid.cell_grid), generator=torch.Generator().manual_seed(seed))


def with_answer(inputs, answer):
    ids = torch.cat([inputs["input_ids"], torch.tensor([answer])], dim=1)
    labels = torch.full_like(ids, -100)
    labels[0, -len(answer) :] = ids[0, -len(answer) :]
    return {**inputs, "input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels}


@given(layouts, grids, st.integers(0, 99))
def test_relevance_falls_with_the_distance_on_the_page(layout, grid, seed):
    weights, (height, width) = random_cells(len(layout.tiles), grid, seed), grid.cell_shape
    corners = [
        (row * grid.shape[0] + y * height, column * grid.shape[1] + x * width)
        for row, column, y, x in itertools.product(*map(range, (layout.rows, layout.columns, *grid.cell_grid)))
    ]
    side = max(layout.rows * grid.shape[0], layout.columns * grid.shape[1])
    falloff = [
        [math.exp(-(abs(y - v) / REACH[0] + abs(x - u) / REACH[1]) / side) for v, u in corners] for y, x in corners
    ]
    assert_close(spread_over_page(weights, layout, grid).flatten(), torch.tensor(falloff) @ weights.flatten())


@given(layouts, grids, st.integers(0, 99), st.floats(0.001, 1))
def test_budget_is_spent_on_candidates_and_spares_the_global_view(layout, grid, seed, share):
    weights, candidates = random_cells(layout.crops, grid, seed), random_cells(layout.crops, grid, seed + 1) < 0.6
    keep, tiles = relevant_cells(weights, candidates, layout, grid, share), layout.tiles
    assert not (keep & ~candidates).any()
    assert keep[tiles].sum() == min(max(round(share * keep[tiles].numel()), 1), candidates[tiles].sum())
    assert layout.global_index is None or keep[0].equal(candidates[0])


@each_host
@pytest.mark.parametrize("layers", [1, 2])
@torch.no_grad()
def test_choice_follows_the_attention_of_a_plain_pass(model, inputs, layers):
    kept = model(**inputs, compression=f"{FEW},question_layers={layers}").compression.keep_mask[0]

    model.set_attn_implementation("eager")
    plain = model(**inputs, compression="skip-blank", output_attentions=True)
    seen, is_image = plain.compression.keep_mask[0], inputs["input_ids"][0] == model.config.image_token_id
    text = len(is_image) - 1 - int(is_image.nonzero()[-1])
    weights = plain.attentions[layers - 1][0, :, -text:].square().sum((0, 1))
    (layout,), grid = page_layouts(model, inputs), model.host.vision_encoder().grid
    weights, seen, cells = (
        each[is_image].view(layout.crops, -1)[:, : math.prod(grid.cell_grid)] for each in (weights, seen, kept)
    )
    assert cells.equal(relevant_cells(weights, seen, layout, grid, 0.05))
    assert cells.sum() < seen.sum()
    assert kept[~is_image].all()


@each_host
def test_another_question_keeps_other_cells(model, processor):
    inputs = encode(processor, [draw_page()] * 2, QUESTIONS[:2])
    keep = model(**inputs, compression=FEW).compression.keep_mask
    first, second = keep[inputs["input_ids"] == model.config.image_token_id].chunk(2)
    assert first.sum() == second.sum()
    assert not first.equal(second)


@each_host
def test_room_for_all_ink_gives_blank_skipping(model, inputs):
    expected = model(**inputs, compression="skip-blank").logits
    assert_close(model(**inputs, compression="question,keep_ratio=1").logits, expected)


@each_host
def test_each_page_of_a_prompt_has_its_own_budget(model, processor):
    pages = [draw_page(), draw_page((200, 60), seed=1)]
    prompt = processor.apply_chat_template(chat("Total?", images=2), add_generation_prompt=True)
    both = model(**processor(images=[pages], text=[prompt], return_tensors="pt"), compression=FEW).compression
    alone = [model(**encode(processor, [page], ["Total?"]), compression=FEW).compression for page in pages]
    on_pages = both.tokens_kept[0].split([each.tokens.shape[1] for each in alone])
    assert [counts.sum() for counts in on_pages] == [each.tokens_kept.sum() for each in alone]


@each_host
def test_labelled_answer_has_no_say_in_the_choice(model, inputs):
    expected, length = model(**inputs, compression=FEW).compression.keep_mask, inputs["input_ids"].shape[1]
    answered = with_answer(inputs, list(range(40, 240)))
    assert model(**answered, compression=FEW).compression.keep_mask[:, :length].equal(expected)
    unlabelled = model(**answered | {"labels": None}, compression=FEW)
    assert not unlabelled.compression.keep_mask[:, :length].equal(expected)


@each_host
def test_prompt_that_is_all_answer_is_refused(model, inputs):
    with pytest.raises(ValueError, match="needs text after the page"):
        model(**inputs, labels=inputs["input_ids"], compression=FEW)
    assert model.get_decoder().config.num_hidden_layers == 2


@each_host
def test_cache_of_another_question_is_refused(model, inputs):
    start = model.generate(**inputs, compression=FEW, **DETAILED)
    longer = {**inputs, "input_ids": start.sequences, "attention_mask": torch.ones_like(start.sequences)}
    with pytest.raises(ValueError, match="another question"):
        model.generate(**longer, cache=start.cache, compression=FEW, **DETAILED)


@each_host
def test_every_adapter_learns_under_autocast(model, inputs):
    tuned = get_peft_model(
        model, LoraConfig(target_modules=r".*text_model.*\.q_proj", init_lora_weights=False)
    ).train()
    with torch.autocast("cpu", torch.bfloat16):
        loss = tuned(**with_answer(inputs, [50, 51]), compression=FEW).loss
    loss.backward()
    assert all(weight.grad is not None and weight.grad.any() for weight in tuned.parameters() if weight.requires_grad)
    assert all(module.training for module in tuned.modules())


@each_host
def test_pipeline_encodes_a_page_once_and_chooses_for_each_question(checkpoint):
    qa, passes = inksift.pipeline(checkpoint, dtype="float32", compression=FEW, max_new_tokens=3), []
    qa.model.model.connector.register_forward_hook(lambda *_: passes.append(1))
    alone = [qa(draw_page(), question, return_box=True) for question in QUESTIONS]
    requests = [{"image": draw_page(), "question": question} for question in reversed(QUESTIONS)]
    assert qa(requests, batch_size=3, return_box=True) == about(alone[::-1])
    assert len(passes) == 1
