"""Stock families, used as they are."""

import json
import math
import types

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import inksift
from inksift.cli.main import main
from inksift.configuration.compression import sift_or_none
from inksift.modeling.hardware import choose_dtype
from inksift.processing import families
from inksift.processing.sheets import SheetMaker, processor_arguments
from inksift.processing.stock import chat_about, encode_chats, encode_question
from inksift.readers.stock import StockReader
from inksift.training.stock_collator import StockCollator

from .commands import table_rows
from .tiny_families import FAMILIES
from .tiny_models import draw_page, encode

TASK = "document-question-answering"
PAGES = [draw_page(), draw_page((250, 90), seed=1)]
WITH_CHAT = [name for name in FAMILIES if name != "paligemma"]
IDEFICS = ["stock_idefics3", "stock_smolvlm"]


@pytest.fixture
def qa(checkpoint):
    """Transformers' own factory keeps a model's stock class, even where inksift has a host for it."""
    return transformers.pipeline(TASK, model=str(checkpoint), dtype="float32", max_new_tokens=4)


def approximately(results):
    return [each | {"score": pytest.approx(each["score"], rel=1e-3)} for each in results]


@torch.no_grad()
def fresh_call(qa, page, question, **kwargs):
    inputs = encode_question(qa.processor, page, question + families.instruction_of(qa.model.config))
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    output = qa.model.generate(**inputs, **options, **kwargs)
    tokens = output.sequences[0, inputs["input_ids"].shape[1] :]
    steps = qa.model.compute_transition_scores(output.sequences, output.logits, output.get("beam_indices"), True)
    text = qa.processor.decode(tokens, skip_special_tokens=True).strip().removesuffix(".")
    return text, pytest.approx(float(steps.sum().exp()), rel=1e-3)


def test_every_row_of_the_table_has_a_tiny_model():
    assert families.FAMILIES.keys() <= {*FAMILIES, "idefics3", "smolvlm"}


@pytest.mark.parametrize("name", [*FAMILIES, *IDEFICS])
def test_questions_that_share_a_page_get_the_answers_of_fresh_calls(qa, monkeypatch):
    seen = []
    qa.model.get_encoder("image").register_forward_hook(lambda *_: seen.append(1))
    # The pages take turns, so that positions left over from the other page would show.
    asked = [(page, question) for question in ("Total?", "Who signed it?") for page in PAGES]
    found = [qa(page, question, compression="none")[0] for page, question in asked]
    assert len(seen) == (2 if families.family_of(qa.model.config).shares_cache else 4)
    assert [(each["answer"], each["score"]) for each in found] == [fresh_call(qa, *pair) for pair in asked]
    (beamed,) = qa(PAGES[0], "Total?", compression="none", num_beams=2)
    assert (beamed["answer"], beamed["score"]) == fresh_call(qa, PAGES[0], "Total?", num_beams=2)


@pytest.mark.parametrize("name", WITH_CHAT)
def test_processor_takes_a_sheet_as_it_is(qa):
    images = qa.processor.image_processor

    @settings(max_examples=10)
    @given(st.integers(60, 500), st.integers(60, 500), st.integers(2, 30))
    def is_not_scaled(width, height, print_size):
        options = qa.query(compression=f"sift,print_size={print_size}").reading
        sheet = qa.reader.sheet(draw_page((width, height)), options).image
        pixels = encode_question(qa.processor, sheet, "Total?")["pixel_values"].numel() // 3
        # Qwen has each patch twice, as two frames. Models with several crops add one of the whole picture.
        assert pixels // getattr(images, "temporal_patch_size", 1) - math.prod(sheet.size) in (0, 32**2)

    is_not_scaled()


def sheet_for(images, page):
    """With any processor that has these `images`, and no defaults of its own."""
    processor = types.SimpleNamespace(image_processor=images, _merge_kwargs=lambda: {"images_kwargs": {}})
    sheet = SheetMaker.of(processor, sift_or_none(None, ""))(page)
    return sheet, images(sheet.image, **processor_arguments(processor, sheet), return_tensors="pt")


TILE = {"height": 32, "width": 32}
GRIDS = [[32 * rows, 32 * columns] for rows in range(1, 7) for columns in range(1, 7)]


@pytest.mark.parametrize(
    ("kind", "given", "least"),
    [
        ("LlavaOnevision", {"image_grid_pinpoints": GRIDS}, 16),
        ("GotOcr2", {"crop_to_patches": True}, 9),
        ("GraniteDocling", {}, 16),
        ("Mllama", {"max_image_tiles": 4}, 4),
    ],
)
def test_a_model_that_cuts_tiles_gets_as_many_as_small_print_needs(kind, given, least):
    images = getattr(transformers, f"{kind}ImageProcessorPil")(size=TILE, **given)
    sheet, inputs = sheet_for(images, draw_page((500, 500)))
    tiles = math.prod(sheet.image.size) / 32**2
    assert tiles >= least and inputs["pixel_values"].numel() / 3 / 32**2 - tiles in (0, 1)


def test_a_model_of_unknown_geometry_gets_the_page_unshrunk():
    page = draw_page((1500, 1200))
    assert sheet_for(transformers.AriaImageProcessorPil(), page)[0].image.tobytes() == page.tobytes()
    assert families.sizing_of(transformers.Gemma3ImageProcessorPil(do_pan_and_scan=True)) is None


@pytest.mark.parametrize("name", ["gemma3", "qwen2_5_vl"])
def test_some_families_never_get_float16_by_default_and_an_overflow_is_an_error(qa, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: (9, 0) if gpu.index else (7, 5))
    dtypes = [choose_dtype(torch.device(each), None, qa.model.config) for each in ("cuda:0", "cuda:1", "mps")]
    assert dtypes == [torch.float32, torch.bfloat16, torch.bfloat16]
    qa.model.get_output_embeddings().register_forward_hook(lambda *given: given[-1] * math.nan)
    for beams in (1, 2):
        with pytest.raises(ValueError, match="logits are not numbers"):
            qa(PAGES[0], "Total?", num_beams=beams)


@pytest.mark.parametrize("name", ["qwen3_vl"])
@pytest.mark.parametrize("opening", ["{{ '<think></think>' if enable_thinking is false else '' }}", "<think>"])
def test_a_thinking_model_is_asked_to_answer_at_once(qa, opening):
    qa.processor.chat_template = qa.processor.chat_template.replace("assistant:", f"assistant:{opening}")
    prompt = qa.processor.decode(encode_question(qa.processor, PAGES[0], "Total?")["input_ids"][0])
    assert "".join(prompt.split()).endswith("assistant:<think></think>")


@pytest.mark.parametrize("name", ["qwen3_vl", "llava"])
def test_a_thought_that_is_written_anyway_is_left_out(qa):
    def says(text, limit):
        script = iter([*qa.processor.tokenizer.encode(text), qa.processor.tokenizer.eos_token_id])
        # Each token of the thought is unlikely, and each of the answer certain.
        sureness = iter([1] * text.rfind(">") + [99] * 99)

        def write(_, __, logits):
            if logits.ndim == 3 and qa.reader.shares_cache:
                return logits
            return torch.zeros_like(logits).index_fill(-1, torch.tensor(next(script)), next(sureness))

        with qa.model.get_output_embeddings().register_forward_hook(write):
            return qa(PAGES[0], "Total?", max_new_tokens=limit)[0]

    best = says("<think>2 sums</think> 86,20 €", 64)
    assert (best["answer"], best["score"]) == ("86,20 €", 1)
    with pytest.raises(ValueError, match="limit of 9 tokens"):
        says("<think>2 sums</think> 86.20", 9)


@pytest.mark.parametrize("name", ["qwen3_vl"])
def test_sheet_costs_a_free_grid_less_than_its_page_and_so_does_downscaling(qa):
    page = draw_page((250, 250))
    tokens = [
        qa(page, "Total?", **each)[0]["compression"]["tokens"]
        for each in ({"compression": "none"}, {}, {"downscale": 128})
    ]
    assert tokens[0] == 16**2 > 2 * tokens[1] and tokens[2] == 8**2


@pytest.mark.parametrize("name", ["qwen2_5_vl", "gemma3"])
def test_pages_are_weighed_by_the_questions_probability(qa):
    @torch.no_grad()
    def fit(page):
        inputs = encode_question(qa.processor, page, "Total?")
        ids = inputs["input_ids"][0].tolist()
        start = ids.index(qa.processor.tokenizer.encode("T")[0]) + 1
        steps = qa.model(**inputs).logits[0].log_softmax(-1)
        return sum(float(steps[at - 1, ids[at]]) for at in range(start, start + 4))

    alone, fits = [qa(page, "Total?", compression="none")[0]["score"] for page in PAGES], [*map(fit, PAGES)]
    together = sorted(qa(PAGES, "Total?", compression="none", top_k=2), key=lambda each: each["page"])
    expected = [score * math.exp(each - max(fits)) for score, each in zip(alone, fits, strict=True)]
    assert [each["score"] for each in together] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_own_factory_gives_the_same_and_refuses_what_cannot_be_done(qa, checkpoint, name):
    own = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=4)
    assert isinstance(own.reader, StockReader) and own(PAGES[0], "Total?") == qa(PAGES[0], "Total?")
    assert own(PAGES[0], "Total?", return_box=True)[0]["box"] is None
    with pytest.raises(ValueError, match=f"a {name} model supports only focus, sift and none, not tokencorr"):
        inksift.pipeline(checkpoint, compression="tokencorr")


@pytest.mark.parametrize("name", WITH_CHAT)
def test_special_tokens_in_a_question_stay_text(qa):
    plain, marked = (
        encode_question(qa.processor, PAGES[0], text)["input_ids"] for text in ("0123456789abcdefg", "<image></s>")
    )
    assert plain.shape == marked.shape


@pytest.mark.parametrize("name", WITH_CHAT)
def test_only_answers_carry_loss_after_the_pipelines_prompt(qa):
    turns = [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant"] * 2, ["A?", "</s>", "B?", "2"], strict=True)
    ]
    rows = [{"image": PAGES[0], "question": "Total?", "answers": ["86"]}, {"image": PAGES[1], "messages": turns}]
    batch = StockCollator(qa.model.config, qa.processor)(rows)
    assert [qa.processor.decode(labels[labels >= 0]) for labels in batch["labels"]] == [
        "86</s>",
        "<\u200b/s></s>2</s>",
    ]
    sheet = qa.reader.sheet(PAGES[0], qa.query().reading).image
    (prompt,) = encode_chats(
        qa.processor, [chat_about(qa.processor, sheet, ["Total?" + families.instruction_of(qa.model.config)])]
    )["input_ids"]
    assert batch["input_ids"][0, : len(prompt)].equal(prompt) and qa.model(**batch).loss.isfinite()


@pytest.mark.parametrize("name", ["qwen3_vl", "internvl", "llava_next", "gemma3"])
def test_adapter_is_trained_and_loads_with_its_settings_and_in_plain_transformers(checkpoint, data, tmp_path):
    flags = f"--max-steps 2 --learning-rate 0.01 --use-cpu --compression sift,print_size=5 --eval-data {data}"
    assert main(f"train --model {checkpoint} --data {data} --output-dir {tmp_path / 'out'} {flags}".split()) == 0
    tuned, plain = (
        inksift.pipeline(each, dtype="float32", max_new_tokens=3) for each in (tmp_path / "out", checkpoint)
    )
    assert tuned.reader.resolve_compression(None).print_size == 5
    assert tuned(PAGES[0], "Total?") != plain(PAGES[0], "Total?", compression="sift,print_size=5")
    model = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "out")
    adapted = [name for name, _ in model.named_parameters() if "lora_B" in name]
    assert len(adapted) == 2 * 7 and all("language_model" in name for name in adapted)
    assert main(["convert", "lora", str(tmp_path / "out"), str(tmp_path / "merged")]) == 0
    merged = inksift.pipeline(tmp_path / "merged", dtype="float32", max_new_tokens=3)
    assert merged(PAGES[0], "Total?") == approximately(tuned(PAGES[0], "Total?"))


def test_commands_take_a_stock_family(run, data, tmp_path):
    flags = "--compression", "none", "sift", "--downscale", 64, "--max-new-tokens", 2
    status, table, _ = run(
        "eval", data, *flags, "--predictions", tmp_path / "p.jsonl", "--report", tmp_path / "r", model="qwen3_vl"
    )
    assert status == 0 and table_rows(table)["downscale to 64"][-1] == "12%"
    status, table, _ = run("bench", data, "--max-pages", 1, "--max-new-tokens", 2, "--no-warm-up", model="qwen3_vl")
    assert status == 0 and all(float(seconds) >= 0 for seconds in table_rows(table)["sift"][1:8])
    assert (
        run("batch", data, "-q", "Total?", "-o", tmp_path / "out.jsonl", "--max-new-tokens", 2, model="qwen3_vl")[0]
        == 0
    )
    assert all(json.loads(line)["score"] > 0 for line in (tmp_path / "out.jsonl").read_text().splitlines())
    assert run("explain", data / "0.png", "Total?", "-o", tmp_path / "a.png", model="qwen3_vl")[0] == 0


@pytest.mark.parametrize("name", ["stock_smolvlm"])
def test_smolvlm2_is_a_host_that_computes_what_its_stock_class_does(qa, checkpoint, tmp_path):
    assert type(qa.model) is transformers.SmolVLMForConditionalGeneration
    assert main(["convert", "idefics3", str(checkpoint), str(tmp_path / "ours")]) == 0
    for folder in (checkpoint, tmp_path / "ours"):
        host = inksift.pipeline(folder, dtype="float32", max_new_tokens=4)
        inputs = encode(host.processor, PAGES[:1], ["Total?"])
        assert inputs.input_ids.equal(encode_question(qa.processor, PAGES[0], "Total?").input_ids)
        torch.testing.assert_close(host.model(**inputs, compression="none").logits, qa.model(**inputs).logits)
    for method in ("fast", "skip-blank", "tokencorr", "prumerge", "prumerge+", "question"):
        (best,) = host(PAGES[0], "Total?", compression=method, return_box=True)
        assert any(best["compression"][f"{each}_kept"] < best["compression"][each] for each in ("patches", "tokens"))
