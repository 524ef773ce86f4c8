"""What every model must do, on tiny checkpoints in float32."""

import re

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, TextIteratorStreamer, pipeline

from inksift import VisFocusProcessor

from .shared_cases import COMPRESSIONS, DETAILED, HALF, PAGES, QUESTIONS, assert_close
from .tiny_models import HOSTS, MODELS, chat, encode


def each_model(*compressions):
    """Hosts run under each of `compressions`, and the other models as they are."""
    cases = [(name, each) for name in MODELS for each in (compressions if name in HOSTS else ["none"])]
    return pytest.mark.parametrize(("name", "compression"), cases)


def rows_for(name):
    """Only the decoder-only models take a prompt with no page."""
    return (PAGES, QUESTIONS) if name in HOSTS else (PAGES[:2], QUESTIONS[:2])


def labelled(processor, pages, questions):
    """Each row has as many tokens that carry loss."""
    if isinstance(processor, VisFocusProcessor):
        return processor(
            images=pages, text=questions, text_target=["7"] * len(pages), padding=True, return_tensors="pt"
        )
    inputs = encode(processor, pages, questions)
    inputs["labels"] = torch.full_like(inputs["input_ids"], -100)
    inputs["labels"][:, -4:] = inputs["input_ids"][:, -4:]
    return inputs


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("beams", [1, 3])
@each_model(*COMPRESSIONS)
def test_padded_batch_equals_single_calls(name, checkpoint, processor, compression, beams, attention):
    model = AutoModelForImageTextToText.from_pretrained(
        checkpoint, dtype=torch.float32, attn_implementation=attention, compression=compression
    )
    pages, questions = rows_for(name)
    batch = model.generate(**encode(processor, pages, questions), num_beams=beams, **DETAILED)
    for row, (page, question) in enumerate(zip(pages, questions, strict=True)):
        single = model.generate(**encode(processor, [page], [question]), num_beams=beams, **DETAILED)
        assert batch.sequences[row, -5:].tolist() == single.sequences[0, -5:].tolist()
        assert_close(batch.logits[0][row * beams], single.logits[0][0])


@each_model(*COMPRESSIONS)
def test_generate_equals_repeated_forward(model, inputs, compression):
    output = model.generate(**inputs, compression=compression, **DETAILED)
    side = "decoder_" if model.config.is_encoder_decoder else ""
    inputs = {**inputs, f"{side}input_ids": output.sequences[:, :-1], f"{side}attention_mask": None}
    if compression == "question":
        # Only labels tell the answer from the question.
        inputs["labels"] = inputs["input_ids"].clone()
        inputs["labels"][:, :-4] = -100
    with torch.no_grad():
        assert_close(model(**inputs, compression=compression).logits[0, -5:], torch.cat(output.logits))


@each_model("none", "skip-blank", "question", HALF)
def test_batch_loss_is_the_mean_of_single_losses(name, model, processor, compression):
    def loss(pages, questions, **options):
        return model(**labelled(processor, pages, questions), compression=compression, **options).loss

    pages, questions = rows_for(name)
    batch, singles = (
        loss(pages, questions),
        [loss([page], [text]) for page, text in zip(pages, questions, strict=True)],
    )
    assert_close(batch, torch.stack(singles).mean())
    # Trainer passes the count of all accumulated batches.
    count = (labelled(processor, pages, questions)["labels"] != -100).sum()
    assert_close(loss(pages, questions, num_items_in_batch=2 * count), batch / 2)
    batch.backward()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in trained)


@each_model("none", HALF)
def test_static_cache_equals_dynamic(model, processor, compression):
    settings = {**encode(processor, PAGES[:2], QUESTIONS[:2]), "compression": compression, **DETAILED}
    assert_close(model.generate(**settings, cache_implementation="static").logits, model.generate(**settings).logits)


@each_model("none", HALF)
def test_streaming_gives_the_generated_text(model, processor, inputs, compression):
    streamer = TextIteratorStreamer(processor.tokenizer, skip_prompt=True)
    output = model.generate(**inputs, compression=compression, streamer=streamer, repetition_penalty=1.2, **DETAILED)
    assert "".join(streamer) == processor.decode(output.sequences[0, -5:])


@pytest.mark.parametrize("name", MODELS)
def test_image_text_to_text_pipeline_equals_generate(name, checkpoint, model, inputs):
    messages = chat(QUESTIONS[0])
    messages[0]["content"][0] = {"type": "image", "image": PAGES[0]}
    request = {"text": messages} if name in HOSTS else {"images": PAGES[0], "text": QUESTIONS[0]}
    describe = pipeline("image-text-to-text", model=str(checkpoint), dtype=torch.float32)
    (result,) = describe(**request, max_new_tokens=5, return_tensors=True)
    assert result["generated_token_ids"].tolist() == model.generate(**inputs, max_new_tokens=5)[0].tolist()


@pytest.mark.parametrize("offloaded", [r"vision_model.encoder|connector|vilma", r"(layers|block)\.1$"])
@each_model("none", "question", "tokencorr,keep_ratio=0.5,skip_blank=true")
def test_offloading_to_disk_changes_nothing(checkpoint, model, inputs, tmp_path, compression, offloaded):
    def place(path, module):
        if re.search(offloaded, path):
            return {path: "disk"}
        children = {f"{path}.{part}".lstrip("."): child for part, child in module.named_children()}
        if not any(re.search(offloaded, inner) for inner, _ in module.named_modules(prefix=path)):
            return {path: "cpu"}
        return {key: device for item in children.items() for key, device in place(*item).items()}

    spread = AutoModelForImageTextToText.from_pretrained(
        checkpoint, device_map=place("", model), offload_folder=tmp_path
    )
    assert any(weight.is_meta for weight in spread.parameters())
    actual, expected = (each.generate(**inputs, compression=compression, **DETAILED) for each in (spread, model))
    assert_close(actual.logits, expected.logits)


@each_model("skip-blank", "question")
def test_activation_checkpointing_keeps_the_gradients(model, processor, compression):
    def gradients():
        model.zero_grad()
        torch.manual_seed(0)
        model(
            **labelled(processor, PAGES[:1], QUESTIONS[:1]), compression=compression, use_cache=False
        ).loss.backward()
        return [weight.grad.clone() for weight in model.parameters() if weight.requires_grad]

    model.train()
    expected = gradients()
    model.activation_checkpointing_enable()
    assert_close(gradients(), expected)


@each_model("skip-blank", "question", HALF)
def test_bfloat16_runs(model, inputs, compression):
    output = model.to(torch.bfloat16).generate(**inputs, compression=compression, **DETAILED)
    assert torch.cat(output.logits).isfinite().all()


@pytest.mark.parametrize("name", MODELS)
def test_saved_keys_are_the_models_own(model, tmp_path):
    """Trainer resumes with `load_state_dict`, which renames nothing."""
    model.save_pretrained(tmp_path)
    assert load_file(tmp_path / "model.safetensors").keys() <= model.state_dict().keys()


@pytest.mark.parametrize("name", MODELS)
def test_model_built_from_its_config_runs(model, inputs):
    fresh = AutoModelForImageTextToText.from_config(model.config).eval()
    assert all(weight.abs().max() < 100 for weight in fresh.parameters())
    assert torch.cat(fresh.generate(**inputs, **DETAILED).logits).isfinite().all()
