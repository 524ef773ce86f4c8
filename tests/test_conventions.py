"""The three models, with and without compression, combined with the rest of Transformers, TRL and FSDP."""

import copy
import socket
import subprocess
import sys

import datasets
import pytest
import torch
import transformers
import trl
from transformers import AutoModelForImageTextToText, DynamicCache, Trainer, TrainingArguments

from inksift import VisFocusProcessor
from inksift.modeling.compression import compressor
from inksift.training import ChatCollator, VisFocusCollator

from .shared_cases import DETAILED, PAGES, QUESTIONS, assert_close
from .tiny_models import HOSTS, MODELS, chat, encode

ORIGINAL = "tokencorr,keep_ratio=0.3,unit=cell,positions=original"
RENUMBERED = "tokencorr,keep_ratio=0.3,unit=patch,positions=renumbered"
COMPRESSED = [(name, each) for name in HOSTS for each in (ORIGINAL, RENUMBERED)]
PLAIN = [(name, "none") for name in MODELS]

each_compressed = pytest.mark.parametrize(("name", "compression"), COMPRESSED)
each_host = pytest.mark.parametrize(("name", "compression"), [*COMPRESSED, *PLAIN[: len(HOSTS)]])
each_model = pytest.mark.parametrize(("name", "compression"), [*COMPRESSED, *PLAIN])


@pytest.fixture
def model(checkpoint, compression):
    return AutoModelForImageTextToText.from_pretrained(checkpoint, dtype="float32", compression=compression)


@pytest.fixture
def batch(processor):
    return dict(encode(processor, PAGES[:2], QUESTIONS[:2]))


@pytest.fixture
def labelled(processor, batch):
    if isinstance(processor, VisFocusProcessor):
        return dict(processor(PAGES[:2], QUESTIONS[:2], ["7", "Me"], padding=True, return_tensors="pt"))
    labels = torch.full_like(batch["input_ids"], -100)
    labels[:, -4:] = batch["input_ids"][:, -4:]
    return batch | {"labels": labels}


def decoded_lengths(model):
    """A list that gets the number of tokens of each pass through the decoder."""
    lengths = []
    model.get_decoder().norm.register_forward_hook(lambda _, __, output: lengths.append(output.shape[1]))
    return lengths


def trainer_for(model, labelled, folder, metrics=None, **arguments):
    arguments = TrainingArguments(folder, max_steps=1, use_cpu=True, save_strategy="no", **arguments)
    return Trainer(model, arguments, lambda _: dict(labelled), [{}], [{}], compute_metrics=metrics)


@each_compressed
def test_base_model_compresses_and_returns_a_state_for_every_token(model, checkpoint, compression, batch):
    base = transformers.AutoModel.from_pretrained(checkpoint, dtype="float32", compression=compression)
    lengths, states = decoded_lengths(base), base(**batch).last_hidden_state
    assert lengths[0] < states.shape[1] == batch["input_ids"].shape[1]
    assert_close(model.lm_head(states), model(**batch).logits)


@each_compressed
def test_token_after_a_gap_is_predicted_from_the_last_kept_one(model, inputs):
    output = model(**inputs)
    dropped = (~output.compression.keep_mask[0]).nonzero()[:, 0]
    assert len(dropped) > 0
    assert_close(output.logits[0, dropped], output.logits[0, dropped - 1])


def sft_trainer(model, processor, folder, **arguments):
    answer = [{"role": "assistant", "content": [{"type": "text", "text": "12"}]}]
    data = datasets.Dataset.from_list([{"images": PAGES[:1], "prompt": chat("Total?"), "completion": answer}])
    options = {"max_steps": 1, "max_length": None, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    config = trl.SFTConfig(folder, **options, **arguments)
    return trl.SFTTrainer(model, config, train_dataset=data, processing_class=processor)


@each_host
def test_trl_trains_on_the_kept_tokens(model, processor, compression, tmp_path, monkeypatch):
    reference, lengths = copy.deepcopy(model).train(), decoded_lengths(model)
    # Training draws fresh noise, which would make two passes keep different tokens.
    monkeypatch.setattr(compressor, "gumbel_noise", lambda crops, count, _: torch.zeros(len(crops), count))
    trainer = sft_trainer(model, processor, tmp_path)
    batch = trainer.data_collator([dict(trainer.train_dataset[0])])
    assert trainer.train().training_loss == pytest.approx(reference(**batch).loss.item(), rel=1e-3)
    assert (lengths[0] < batch["input_ids"].shape[1]) == (compression != "none")


@pytest.mark.parametrize(("name", "compression"), [("idefics3", "question")])
def test_trl_cannot_show_the_answer_to_the_method_question(model, processor, tmp_path):
    with pytest.raises(ValueError, match="only with labels"):
        sft_trainer(model, processor, tmp_path).train()


@pytest.mark.parametrize(("name", "compression"), PLAIN[len(HOSTS) :])
def test_trl_takes_the_template_of_visfocus_but_trains_no_encoder_decoder(model, processor, tmp_path):
    trainer = sft_trainer(model, processor, tmp_path)
    with pytest.raises((ValueError, AttributeError), match=r"encoder-decoder|last_hidden_state"):
        trainer.train()


@each_model
@pytest.mark.parametrize("drafter", ["prompt_lookup_num_tokens", "assistant_model"])
def test_drafting_gives_the_greedy_tokens(model, inputs, drafter):
    settings = {"max_new_tokens": 10, "min_new_tokens": 10}
    drafting = {drafter: copy.deepcopy(model) if drafter == "assistant_model" else 3}
    assert model.generate(**inputs, **settings, **drafting).equal(model.generate(**inputs, **settings))


@each_host
@pytest.mark.parametrize("new_page", [False, True])
@pytest.mark.parametrize("make_cache", [DynamicCache, lambda config: transformers.StaticCache(config, 1200)])
def test_second_turn_goes_on_from_the_cache(model, processor, batch, new_page, make_cache):
    cache = make_cache(config=model.config)
    first = model.generate(**batch, cache=cache, **DETAILED).sequences
    turn = dict(encode(processor, [PAGES[1] if new_page else None] * 2, ["And the date?", "Why?"]))
    mask = torch.nn.functional.pad(batch["attention_mask"], (0, 5), value=1)
    whole = {
        "input_ids": torch.cat([first, turn.pop("input_ids")], 1),
        "attention_mask": torch.cat([mask, turn.pop("attention_mask")], 1),
    }
    turn.pop("mm_token_type_ids", None)
    found = model.generate(**whole, **turn, cache=cache, **DETAILED)

    for row in range(2):
        # The images of each row alone, in the order of its prompt.
        pages = [PAGES[row], *[PAGES[1]] * new_page]
        images = dict(processor.image_processor([pages], return_tensors="pt"))
        ids = whole["input_ids"][row, whole["attention_mask"][row].bool()][None]
        assert_close(torch.stack(found.logits)[:, row], torch.cat(model.generate(ids, **images, **DETAILED).logits))


@each_host
@torch.no_grad()
def test_forward_goes_on_from_its_cache_with_the_callers_mask(model, batch):
    expected = model(**batch).logits[:, -3:]
    start = {name: batch[name][:, :-3] for name in ("input_ids", "attention_mask")}
    cache = model(**batch | start, use_cache=True).cache
    assert_close(
        model(batch["input_ids"][:, -3:], attention_mask=batch["attention_mask"], cache=cache).logits, expected
    )


@each_compressed
@torch.no_grad()
def test_cache_can_be_reset_but_not_cropped_into_an_image(model, inputs):
    cache, text = model(**inputs, use_cache=True).cache, torch.tensor([[7, 8, 9]])
    with pytest.raises(ValueError, match="attention_mask"):
        model(text, attention_mask=torch.ones(1, cache.get_seq_length() + 3), cache=cache)
    cache.crop(5 - cache.get_seq_length())
    with pytest.raises(ValueError, match="cache has been cropped"):
        model(text, cache=cache)
    cache.reset()
    assert_close(model(text, cache=cache).logits, model(text).logits)


@each_host
@pytest.mark.parametrize("drafter", ["prompt_lookup_num_tokens", "assistant_model"])
def test_drafting_after_a_filled_cache_is_refused_by_name(model, inputs, drafter):
    first = model.generate(**inputs, **DETAILED)
    with pytest.raises(ValueError, match=drafter):
        model.generate(first.sequences, cache=first.cache, **{drafter: model if drafter == "assistant_model" else 3})


@each_host
def test_static_cache_has_room_for_the_kept_tokens_only(model, inputs):
    output = model.generate(**inputs, cache_implementation="static", **DETAILED)
    assert output.cache.get_max_length() == output.compression.keep_mask.sum() + 4


@each_model
def test_generation_without_a_cache_reads_everything_again(model, batch):
    expected = model.generate(**batch, **DETAILED)
    found = model.generate(**batch, use_cache=False, output_hidden_states=True, **DETAILED)
    assert_close(found.logits, expected.logits)
    steps = found.get("hidden_states") or found.decoder_hidden_states
    assert [step[0].shape[1] for step in steps] == [found.sequences.shape[1] - left for left in range(5, 0, -1)]


@each_host
def test_embeddings_serve_in_place_of_ids(model, batch):
    expected = model(**batch).logits
    embeds = model.get_input_embeddings()(batch.pop("input_ids"))
    assert_close(model(**batch, inputs_embeds=embeds).logits, expected)


@each_host
def test_image_outputs_serve_in_place_of_pixels(model, batch):
    output = model(**batch)
    text = {name: batch[name] for name in ("input_ids", "attention_mask")}
    assert_close(model(**text, mm_encoder_outputs={"image": output.image_outputs}).logits, output.logits)


@each_host
def test_attentions_and_hidden_states_cover_the_callers_tokens(model, batch):
    model.set_attn_implementation("eager")
    output = model.generate(**batch, output_attentions=True, output_hidden_states=True, **DETAILED)
    length = batch["input_ids"].shape[1]
    assert {each.shape[1] for each in output.hidden_states[0]} == {length}
    assert [step[0].shape[2:] for step in output.attentions[:2]] == [(length, length), (1, length + 1)]
    is_read = output.compression.keep_mask & batch["attention_mask"].bool()
    assert (output.attentions[1][0][:, 0, 0, :length] > 0).equal(is_read)


@pytest.mark.parametrize(("name", "compression"), PLAIN[len(HOSTS) :])
def test_visfocus_returns_its_attentions(checkpoint, compression, labelled):
    model = AutoModelForImageTextToText.from_pretrained(checkpoint, attn_implementation="eager")
    output = model(**labelled, output_attentions=True)
    assert output.cross_attentions[0].shape[2:] == (
        labelled["labels"].shape[1],
        output.encoder_last_hidden_state.shape[1],
    )


@each_model
def test_metrics_get_a_logit_for_each_label(model, labelled, tmp_path):
    def metrics(found):
        logits = found.predictions[0] if isinstance(found.predictions, tuple) else found.predictions
        return {"is_paired": logits.shape[:2] == found.label_ids.shape}

    assert trainer_for(model, labelled, tmp_path, metrics).evaluate()["eval_is_paired"]


@each_model
def test_slight_label_smoothing_gives_nearly_the_plain_loss(model, processor, tmp_path):
    def loss(factor):
        collator = (
            VisFocusCollator(processor) if model.config.is_encoder_decoder else ChatCollator(model.config, processor)
        )
        options = {"use_cpu": True, "label_smoothing_factor": factor, "remove_unused_columns": False}
        rows = [
            {"image": page, "question": "Total?", "answers": [text]}
            for page, text in zip(PAGES, ["7", "Me"], strict=False)
        ]
        trainer = Trainer(model, TrainingArguments(tmp_path, **options), collator, callbacks=[collator])
        return trainer.evaluate(rows)["eval_loss"]

    plain, smoothed = loss(0), loss(1e-5)
    assert smoothed == pytest.approx(plain, rel=1e-3)


@each_compressed
def test_checkpointing_covers_the_vision_encoder(model, labelled):
    def saved_bytes():
        saved = {}

        def pack(tensor):
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            model(**labelled, use_cache=False)
        return sum(saved.values())

    calls = []
    model.train().host.vision_model.encoder.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    plain = saved_bytes()
    model.activation_checkpointing_enable()
    assert saved_bytes() < plain
    calls.clear()
    model(**labelled, use_cache=False).loss.backward()
    assert len(calls) == 2


def test_sharded_models_get_the_gradients_of_whole_ones(checkpoints):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    cases = [f"{checkpoints(name)}|{each}" for name, each in [*PLAIN, *COMPRESSED[::2], ("idefics3", "sift")]]
    command = [sys.executable, "-m", "tests.sharded_step", str(port)]
    ranks = [subprocess.Popen([*command, str(rank), *cases]) for rank in range(2)]
    try:
        assert [each.wait(240) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()


@pytest.mark.parametrize(("name", "compression"), PLAIN)
def test_multimodal_auto_class_loads_the_model(model, checkpoint):
    assert type(transformers.AutoModelForMultimodalLM.from_pretrained(checkpoint)) is type(model)
    assert isinstance(transformers.AutoModel.from_pretrained(checkpoint), type(model.base_model))


@pytest.mark.parametrize(("name", "compression"), PLAIN)
def test_added_token_can_be_asked_and_survives_saving(model, processor, tmp_path):
    processor.tokenizer.add_tokens([f"[new{number}]" for number in range(600)])
    model.resize_token_embeddings(len(processor.tokenizer))
    inputs = encode(processor, PAGES[:1], ["Is [new599] there?"])
    assert len(processor.tokenizer) - 1 in inputs.get("decoder_input_ids", inputs["input_ids"])
    model.save_pretrained(tmp_path)
    loaded = AutoModelForImageTextToText.from_pretrained(tmp_path)
    assert_close(loaded.generate(**inputs, **DETAILED).logits, model.generate(**inputs, **DETAILED).logits)


@each_model
def test_pipeline_takes_objects_and_answers_through_generate(model, processor, monkeypatch):
    calls, generate = [], model.generate
    monkeypatch.setattr(model, "generate", lambda **kwargs: calls.append(kwargs) or generate(**kwargs))
    parts = {"tokenizer": processor.tokenizer, "image_processor": processor.image_processor}
    qa = transformers.pipeline("document-question-answering", model=model, **parts)
    qa.generation_config.update(max_new_tokens=2, min_new_tokens=2)
    qa.generation_config.forced_eos_token_id = None
    assert qa(PAGES[0], "Total?")[0]["truncated"]
    assert len(calls) == 1 and qa.processor.tokenizer is processor.tokenizer
