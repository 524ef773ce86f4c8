"""An argument of Transformers means the same in the pipeline, or is refused by name."""

import io
import json
import sys

import peft
import pytest
import torch
import transformers
from transformers.models.swinv2.modeling_swinv2 import Swinv2Layer

import inksift
from inksift.modeling.visfocus.swinv2_block import Swinv2Block

from .shared_cases import about
from .tiny_models import HOSTS, MODELS, draw_page

PAGE = draw_page()


@pytest.fixture
def qa(checkpoint):
    return inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=6)


@pytest.mark.parametrize("name", ["visfocus", "donut"])
def test_a_static_cache_keeps_the_answer(qa):
    assert qa(PAGE, "Total?", cache_implementation="static") == about(qa(PAGE, "Total?"))


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize("argument", ["prompt_lookup_num_tokens", "prefill_chunk_size"])
def test_other_ways_to_feed_a_prompt_are_refused(qa, argument):
    with pytest.raises(ValueError, match=f"{argument} is not supported"):
        qa(PAGE, "Total?", **{argument: 3})


@pytest.mark.parametrize("name", ["visfocus"])
@pytest.mark.parametrize("argument", ["prompt_lookup_num_tokens", "prefill_chunk_size"])
def test_an_encoder_decoder_takes_them_and_keeps_its_answer(qa, argument):
    assert qa(PAGE, "Total?", **{argument: 3}) == about(qa(PAGE, "Total?"))


@pytest.mark.parametrize("name", MODELS)
def test_arguments_for_length_and_sampling(qa):
    (greedy,) = qa(PAGE, "Total?")
    assert qa(PAGE, "Total?", max_answer_len=2) == qa(PAGE, "Total?", max_new_tokens=2) != [greedy]
    assert qa(PAGE, "Total?", generate_kwargs={"do_sample": True, "top_k": 1}) == about([greedy])
    assert len(qa(PAGE, "Total?", num_beams=3, generate_kwargs={"top_k": 5})) == 1
    assert qa(PAGE, "Total?", num_beams=3, num_return_sequences=3) == qa(PAGE, "Total?", num_beams=3, top_k=3)
    torch.manual_seed(0)
    assert len(qa(PAGE, "Total?", do_sample=True, temperature=9.0, num_return_sequences=3)) == 3
    with pytest.raises(ValueError, match="num_return_sequences"):
        qa(PAGE, "Total?", num_return_sequences=2)


@pytest.mark.parametrize("name", ["idefics3", "visfocus"])
def test_only_an_answer_that_the_limit_ends_is_marked(qa):
    letter = qa.processor.tokenizer.encode("a", add_special_tokens=False)[-1]
    forced = {"sequence_bias": [[[letter], 1e4]]}
    assert qa(PAGE, "Total?", **forced)[0]["truncated"]
    (stopped,) = qa(PAGE, "Total?", **forced, stop_strings=["a"])
    assert stopped["answer"] == "a" and "truncated" not in stopped
    assert "truncated" not in qa(PAGE, "Total?", **forced, eos_token_id=letter, max_new_tokens=1)[0]


@pytest.mark.parametrize("name", ["idefics3"])
def test_instruction_takes_the_place_of_the_models_own(qa, run, page_file):
    own = qa.model.config.answer_instruction
    assert qa(PAGE, "Total?") == qa(PAGE, "Total?", instruction=own.strip())
    assert qa(PAGE, "Total?")[0]["score"] == qa(PAGE, f"Total?{own}", instruction="")[0]["score"]
    (bare,) = qa(PAGE, "Total?", instruction="")
    _, output, errors = run(
        "ask", page_file, "Total?", "--instruction", "", "--max-new-tokens", 6, "--json", model="idefics3"
    )
    assert str(bare["score"]) in output and "raise --max-new-tokens" in errors


def test_ask_prints_to_a_terminal_that_lacks_the_answers_letters(run, page_file, monkeypatch):
    _, answer, _ = run("ask", page_file, "Total?")
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert run("ask", page_file, "Total?")[0] == 0
    assert (
        terminal.buffer.getvalue() == answer.encode("cp1252", "backslashreplace") != answer.encode("cp1252", "ignore")
    )


@pytest.mark.parametrize("name", ["idefics3"])
def test_dora_adapter_loads_whole_and_saves_again(model, processor, tmp_path):
    tuned = peft.get_peft_model(model, peft.LoraConfig(target_modules=r".*text_model.*v_proj", use_dora=True))
    for weight in (weight for weight in tuned.parameters() if weight.requires_grad):
        weight.data += 0.1
    tuned.save_pretrained(tmp_path / "dora")
    task = "document-question-answering"
    (expected,) = transformers.pipeline(task, model=tuned.eval(), processor=processor)(
        PAGE, "Total?", max_new_tokens=3
    )
    inksift.pipeline(tmp_path / "dora", dtype="float32").save_pretrained(tmp_path / "again")
    for folder in ("dora", "again"):
        assert inksift.pipeline(tmp_path / folder, dtype="float32")(PAGE, "Total?", max_new_tokens=3) == [expected]


@pytest.mark.parametrize("name", ["donut", "visfocus"])
@pytest.mark.parametrize("mode", ["L", "RGBA", "P"])
def test_visfocus_processor_takes_any_mode(processor, mode):
    given, plain = (processor(page, "Total?", return_tensors="pt") for page in (PAGE.convert("L").convert(mode), PAGE))
    assert given.pixel_values.equal(plain.pixel_values)


def test_padded_windows_stay_finite_in_float16():
    config = transformers.Swinv2Config(window_size=4)
    block = Swinv2Block(Swinv2Layer(config, 8, (6, 6), 2), window=4, shifted=False).half().eval()
    assert block(torch.randn(1, 36, 8).half(), (6, 6))[0].isfinite().all()


def test_downscale_turns_compression_off_unless_one_is_named(run, page_file):
    named, plain = (
        json.loads(run("ask", page_file, "Total?", "--downscale", 128, "--json", "--max-new-tokens", 1, *flags)[1])
        for flags in (["--compression", "skip-blank"], [])
    )
    assert named["compression"]["patches_kept"] < plain["compression"]["patches_kept"] == 5 * 256
