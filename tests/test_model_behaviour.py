"""What every model must do, on tiny checkpoints in float32."""

import copy

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, TextIteratorStreamer, pipeline

from inksift import CompressionConfig
from inksift.configuration.compression import METHODS

from .tiny_models import chat, draw_page, encode

COMPRESSIONS = [
    *METHODS,
    "tokencorr,keep_ratio=0.4,unit=patch,positions=renumbered",
    "tokencorr,keep_ratio=0.4,unit=cell,positions=original,skip_blank=true",
]
HALF = CompressionConfig("tokencorr", keep_ratio=0.5)
PAGES = [draw_page(), draw_page((200, 60), seed=1, paper="wheat"), None]
QUESTIONS = ["Total?", "Who signed this letter, and when?", "Hello"]
DETAILED = {"max_new_tokens": 5, "min_new_tokens": 5, "return_dict_in_generate": True, "output_logits": True}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-3)


@pytest.fixture
def model(checkpoint):
    return AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32)


@pytest.fixture(scope="session")
def processor(checkpoint):
    return AutoProcessor.from_pretrained(checkpoint)


@pytest.fixture
def inputs(processor):
    return encode(processor, PAGES[:1], QUESTIONS[:1])


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_padded_batch_equals_single_calls(checkpoint, processor, compression, beams, attention):
    model = AutoModelForImageTextToText.from_pretrained(
        checkpoint, dtype=torch.float32, attn_implementation=attention, compression=compression
    )
    batch = model.generate(**encode(processor, PAGES, QUESTIONS), num_beams=beams, **DETAILED)
    for row, (page, question) in enumerate(zip(PAGES, QUESTIONS, strict=True)):
        single = model.generate(**encode(processor, [page], [question]), num_beams=beams, **DETAILED)
        assert batch.sequences[row, -5:].tolist() == single.sequences[0, -5:].tolist()
        assert_close(batch.logits[0][row * beams], single.logits[0][0])


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_generate_equals_repeated_forward(model, inputs, compression):
    output = model.generate(**inputs, compression=compression, **DETAILED)
    sequences = output.sequences[:, :-1]
    with torch.no_grad():
        whole = model(**{**inputs, "input_ids": sequences, "attention_mask": None}, compression=compression)
    assert_close(whole.logits[0, -5:], torch.cat(output.logits))


def test_cache_holds_only_kept_tokens(model, inputs):
    output = model.generate(**inputs, compression=HALF, **DETAILED)
    report, length = output.compression, inputs["input_ids"].shape[1]
    dropped = (report.tokens - report.tokens_kept).sum()
    assert dropped > 0
    assert report.keep_mask.sum() == length - dropped
    assert output.cache.get_seq_length() == length - dropped + 4
    assert output.sequences[:, :length].equal(inputs["input_ids"])


def test_report_counts_each_crop(model, processor):
    report = model(**encode(processor, PAGES, QUESTIONS), compression="skip-blank,drop_blank_cells=true").compression
    crops = (report.patches > 0).sum(-1).tolist()
    assert crops[0] > crops[1] > crops[2] == 0
    assert (report.patches_kept <= report.patches).all()
    assert report.patches_kept[0].min() == 0
    assert report.tokens_kept[0].min() == 1 + model._closing_tokens
    assert (report.patches_kept[0] == report.patches[0]).any()


def test_global_view_is_never_compressed(model, inputs):
    report = model(**inputs, compression="tokencorr,keep_ratio=0.1,global_branch=false").compression
    assert (report.tokens_kept == report.tokens).sum() == 1


@pytest.mark.parametrize("unit", ["patch", "cell"])
def test_keeping_everything_changes_nothing(model, inputs, unit):
    everything = CompressionConfig(keep_ratio=1, merge_neighbors=0, unit=unit)
    logits = model(**inputs, compression=everything).logits
    # Packed patches fill a square cell in another order than the page's.
    if unit == "cell" or model._tower().grid.cell_shape[0] == 1:
        assert_close(logits, model(**inputs, compression="none").logits)
    assert logits.shape[1] == inputs["input_ids"].shape[1]


def test_skipping_changes_nothing_when_every_patch_is_ink(model, processor):
    noise = torch.randint(2, (48, 32), generator=torch.Generator().manual_seed(0)).mul(255).byte()
    inputs = encode(processor, [Image.fromarray(noise.numpy()).convert("RGB")], ["Total?"])
    output = model(**inputs, compression="skip-blank,ink_margin=4")
    assert output.compression.patches_kept.equal(output.compression.patches)
    assert_close(output.logits, model(**inputs, compression="none").logits)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_blank_page_is_answered(model, processor, compression):
    output = model(**encode(processor, [Image.new("RGB", (90, 130), "white")], ["Total?"]), compression=compression)
    assert output.logits.isfinite().all()
    assert output.compression.tokens_kept.min() >= 1


def test_draws_follow_the_seed_and_not_the_global_generator(model, inputs):
    def kept(seed):
        return model(**inputs, compression=f"tokencorr,keep_ratio=0.3,unit=cell,seed={seed}").compression.keep_mask

    first, state = kept(0), torch.get_rng_state()
    assert torch.get_rng_state().equal(state)
    torch.rand(5)
    assert kept(0).equal(first)
    assert not kept(1).equal(first)
    model.train()
    assert not kept(0).equal(kept(0))


@pytest.mark.parametrize("compression", ["none", "skip-blank", HALF])
def test_batch_loss_is_the_mean_of_single_losses(model, processor, compression):
    def loss(pages, questions):
        inputs = encode(processor, pages, questions)
        labels = torch.full_like(inputs["input_ids"], -100)
        labels[:, -4:] = inputs["input_ids"][:, -4:]
        return model(**inputs, labels=labels, compression=compression).loss

    singles = [loss([page], [question]) for page, question in zip(PAGES, QUESTIONS, strict=True)]
    batch = loss(PAGES, QUESTIONS)
    assert_close(batch, torch.stack(singles).mean())
    batch.backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())


def test_static_cache_equals_dynamic(model, processor):
    inputs = encode(processor, PAGES[:2], QUESTIONS[:2])
    static = model.generate(**inputs, compression=HALF, cache_implementation="static", **DETAILED)
    assert_close(static.logits, model.generate(**inputs, compression=HALF, **DETAILED).logits)


@pytest.mark.parametrize("positions", ["original", "renumbered"])
def test_generation_continues_from_its_cache(model, inputs, positions):
    compression = CompressionConfig(keep_ratio=0.5, unit="cell", positions=positions)
    whole = model.generate(**inputs, compression=compression, **DETAILED)
    start = model.generate(**inputs, compression=compression, **DETAILED | {"max_new_tokens": 2, "min_new_tokens": 2})
    inputs = {**inputs, "input_ids": start.sequences, "attention_mask": torch.ones_like(start.sequences)}
    rest = model.generate(**inputs, cache=start.cache, compression=compression, **DETAILED)
    assert_close(rest.logits[:3], whole.logits[2:])


@pytest.mark.parametrize("compression", ["none", HALF])
def test_streaming_gives_the_generated_text(model, processor, inputs, compression):
    streamer = TextIteratorStreamer(processor.tokenizer, skip_prompt=True)
    output = model.generate(**inputs, compression=compression, streamer=streamer, repetition_penalty=1.2, **DETAILED)
    assert "".join(streamer) == processor.decode(output.sequences[0, -5:])


def test_image_text_to_text_pipeline_equals_generate(checkpoint, model, processor, inputs):
    messages = chat(QUESTIONS[0])
    messages[0]["content"][0] = {"type": "image", "image": PAGES[0]}
    describe = pipeline("image-text-to-text", model=str(checkpoint), dtype=torch.float32)
    (result,) = describe(text=messages, max_new_tokens=5, return_tensors=True)
    assert result["generated_token_ids"].tolist() == model.generate(**inputs, max_new_tokens=5)[0].tolist()


@pytest.mark.parametrize("compression", ["none", "tokencorr,keep_ratio=0.5,skip_blank=true"])
@pytest.mark.parametrize("offloaded", ["model.text_model.layers.1", ("model.vision_model.encoder", "model.conn")])
def test_offloading_to_disk_changes_nothing(checkpoint, model, inputs, tmp_path, compression, offloaded):
    parts = ["model.connector", "lm_head"]
    parts += [f"model.vision_model.{name}" for name, _ in model.model.vision_model.named_children()]
    parts += [f"model.text_model.{name}" for name in ("embed_tokens", "layers.0", "layers.1", "norm", "rotary_emb")]
    device_map = {part: "disk" if part.startswith(offloaded) else "cpu" for part in parts}
    spread = AutoModelForImageTextToText.from_pretrained(checkpoint, device_map=device_map, offload_folder=tmp_path)
    assert any(weight.is_meta for weight in spread.parameters())
    actual, expected = (each.generate(**inputs, compression=compression, **DETAILED) for each in (spread, model))
    assert_close(actual.logits, expected.logits)


def test_activation_checkpointing_keeps_the_gradients(model, inputs):
    def gradients():
        model.zero_grad()
        model(**inputs, labels=inputs["input_ids"], compression="skip-blank", use_cache=False).loss.backward()
        return [weight.grad.clone() for weight in model.parameters()]

    model.train()
    expected = gradients()
    model.activation_checkpointing_enable()
    assert_close(gradients(), expected)


def test_max_length_counts_the_callers_tokens(model, inputs):
    length = inputs["input_ids"].shape[1] + 3
    model.generation_config.max_new_tokens = None
    assert model.generate(**inputs, compression=HALF, max_length=length, min_length=length).shape[1] == length


def test_compression_is_saved_with_the_model(checkpoint, inputs, tmp_path):
    model = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32, compression=HALF)
    model.save_pretrained(tmp_path)
    loaded = AutoModelForImageTextToText.from_pretrained(tmp_path)
    assert loaded.config.compression == HALF
    assert_close(loaded(**inputs).logits, model(**inputs).logits)


@torch.no_grad()
def test_blank_crop_follows_changed_weights(model, inputs):
    before = model(**inputs, compression="skip-blank").logits
    for weight in model._tower().layers[0].parameters():
        weight.mul_(1.5)
    after = model(**inputs, compression="skip-blank").logits
    assert not torch.allclose(after, before, atol=1e-3)
    assert after.equal(copy.deepcopy(model)(**inputs, compression="skip-blank").logits)


@pytest.mark.parametrize("compression", ["skip-blank", HALF])
def test_bfloat16_runs(model, inputs, compression):
    logits = model.to(torch.bfloat16)(**inputs, compression=compression).logits
    assert logits.dtype == torch.bfloat16 and logits.isfinite().all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"compression": "fastest"}, "method must be one of"),
        ({"compression": "tokencorr,low_layer=99"}, "the vision tower has"),
        ({"compression": HALF, "prefill_chunk_size": 8}, "prefill_chunk_size"),
        ({"compression": HALF, "input_ids": torch.tensor([[5, 6]]), "attention_mask": None}, "image tokens"),
    ],
)
def test_bad_calls_name_the_cause(model, inputs, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.generate(**{**inputs, **arguments}, max_new_tokens=1)
