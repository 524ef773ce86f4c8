import random

import datasets
import pytest
import torch
from hypothesis import given, strategies
from transformers import TrainerState, TrainingArguments

from inksift.processing.prompts import encode_endings, encode_page_prompt
from inksift.training import ChatCollator, VisFocusCollator
from inksift.training.data import as_example
from inksift.training.visfocus_collator import mask_span

from .tiny_models import HOSTS, draw_page

ROW = {"image": draw_page(), "question": "Total?", "answers": ["86.20"]}
MESSAGES = [("user", "Who?<|image|>"), ("assistant", "Sam"), ("user", "When?"), ("assistant", "3 May")]


def learned(processor, batch, row=0):
    return processor.tokenizer.decode(batch["labels"][row][batch["labels"][row] >= 0])


@pytest.mark.parametrize("name", HOSTS)
def test_prompt_is_the_pipelines_and_only_the_answer_carries_loss(model, processor):
    batch = ChatCollator(model.config, processor)([ROW, ROW | {"image": draw_page((200, 60))}])
    page = encode_page_prompt(processor, ROW["image"], sift=model.config.resolve_compression().sift)
    (ending,) = encode_endings(processor, ["Total?" + model.config.answer_instruction])
    unlabelled = batch["input_ids"][0][(batch["labels"][0] < 0) & batch["attention_mask"][0].bool()]
    assert unlabelled.tolist() == page["input_ids"][0].tolist() + ending
    for row in range(2):
        assert learned(processor, batch, row).strip() == "86.20" + processor.tokenizer.eos_token


@pytest.mark.parametrize("name", HOSTS)
def test_absent_answer_is_the_end_token_alone(model, processor):
    batch = ChatCollator(model.config, processor)([ROW | {"answers": []}])
    assert learned(processor, batch) == processor.tokenizer.eos_token


@pytest.mark.parametrize("compression", ["none", "sift,global_view=false", "skip-blank,positions=renumbered"])
@pytest.mark.parametrize("name", ["idefics3"])
def test_packed_rows_have_the_loss_of_separate_ones(model, processor, compression):
    model.config.compression = compression
    collate, other = ChatCollator(model.config, processor), {"image": draw_page((200, 60))}
    rows = [ROW, ROW | {"question": "Who signed it?", "answers": []}, ROW | {"answers": ["one two"]}, ROW | other]
    examples = [as_example(row) for row in rows]
    packed = collate([examples[:3], examples[3:]])
    assert len(packed["input_ids"]) == 2
    torch.testing.assert_close(model(**packed).loss, model(**collate(examples)).loss, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("name", HOSTS)
def test_conversation_is_tokenised_as_its_whole_template(model, processor):
    messages = [{"role": role, "content": text} for role, text in MESSAGES]
    batch = ChatCollator(model.config, processor)([{"image": [ROW["image"]], "messages": messages}])
    chat = [
        {"role": role, "content": [{"type": "text", "text": text.removesuffix("<|image|>")}]}
        for role, text in MESSAGES
    ]
    chat[0]["content"].insert(0, {"type": "image"})
    text = processor.apply_chat_template(chat).rstrip("\n")
    whole = processor(images=[ROW["image"]], text=text, sift=model.config.resolve_compression().sift)
    assert batch["input_ids"].tolist() == [list(whole["input_ids"][0])]
    assert [*map(str.strip, learned(processor, batch).split(processor.tokenizer.eos_token))] == ["Sam", "3 May", ""]


@pytest.mark.parametrize("name", HOSTS)
def test_special_tokens_in_a_row_stay_text(model, processor):
    hostile = f"{processor.image_token} {processor.tokenizer.eos_token} \\1 \N{OBJECT REPLACEMENT CHARACTER}"
    rows = [ROW, ROW | {"question": hostile, "answers": [hostile]}]
    ids = ChatCollator(model.config, processor)(rows)["input_ids"]
    for token in (processor.image_token_id, processor.tokenizer.eos_token_id):
        assert (ids[0] == token).sum() == (ids[1] == token).sum()


@pytest.mark.parametrize("name", HOSTS)
def test_length_limit_cuts_only_the_answer(model, processor):
    whole = ChatCollator(model.config, processor)([ROW])
    prompt = int((whole["labels"] < 0).sum())
    cut = ChatCollator(model.config, processor, max_length=prompt + 1)([ROW])
    assert cut["input_ids"].equal(whole["input_ids"][:, : prompt + 1])
    with pytest.raises(ValueError, match="no room"):
        ChatCollator(model.config, processor, max_length=prompt)([ROW])
    packed = ChatCollator(model.config, processor, max_length=prompt + 1)([[as_example(ROW)] * 3])
    assert (packed["labels"] >= 0).sum() == 3


@pytest.mark.parametrize("name", ["idefics3"])
def test_rows_of_a_dataset_and_of_a_stream_are_collated_alike(model, processor):
    dataset, collator = datasets.Dataset.from_list([ROW]), ChatCollator(model.config, processor)
    for rows in (dataset, dataset.to_iterable_dataset()):
        torch.testing.assert_close(collator(list(rows)), collator([ROW]))
    with pytest.raises(ValueError, match="remove_unused_columns=False"):
        collator([{}])


@given(strategies.integers(1, 120), strategies.integers(0, 1000))
def test_filling_the_gaps_gives_back_a_span_of_the_text(length, seed):
    prompt, target = mask_span(range(length), [-1, -2], random.Random(seed))
    gaps = {}
    for token in target:
        if token < 0:
            gap = gaps[token] = []
        else:
            gap.append(token)
    filled = [token for part in prompt for token in gaps.get(part, [part])]
    assert filled == list(range(filled[0], filled[0] + min(length, 50)))
    assert all(gaps.values()) and sum(map(len, gaps.values())) == max(round(0.15 * len(filled)), 1)


@pytest.mark.parametrize("name", ["visfocus"])
def test_reading_targets_are_in_raster_order(processor):
    boxes = [[0, 20, 9, 30], [50, 0, 59, 10], [0, 3, 9, 13]]
    batch = VisFocusCollator(processor, "ltr")([{"image": ROW["image"], "words": [*"cba"], "boxes": boxes}])
    assert learned(processor, batch) == "a b c</s>" and "input_ids" not in batch


@pytest.mark.parametrize("name", ["visfocus"])
def test_masked_prompts_change_with_the_epoch_alone(processor, tmp_path):
    row = {"image": ROW["image"], "words": [*map(str, range(99))], "boxes": [[x, 0, x + 1, 1] for x in range(99)]}
    collator = VisFocusCollator(processor, "lmpm")

    def prompt(epoch):
        collator.on_epoch_begin(TrainingArguments(tmp_path), TrainerState(epoch=epoch), None)
        return processor.tokenizer.decode(collator([row])["input_ids"][0])

    assert prompt(0) == prompt(0.5) != prompt(1)
    assert "<extra_id_0>" in prompt(0)
