"""The experiments on the two papers, at sizes too small to show anything but that they are run and scored rightly."""

import importlib
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import inksift
from inksift.cli.main import main
from inksift.evaluation.data import Question
from inksift.training import ChatCollator, VisFocusCollator

from .original_docowl import ORACLE


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


def modified(folder, pattern):
    return {path: path.stat().st_mtime_ns for path in folder.glob(pattern)}


@pytest.mark.parametrize(
    ("value", "error", "bar", "verdict"),
    [(5, 2, 0, "Holds"), (3, 2, 0, "Undecided"), (-5, 2, 0, "Fails"), (80, 2, 89, "Fails"), (0, 0, 0, "Undecided")],
)
def test_a_verdict_needs_two_standard_errors(script, value, error, bar, verdict):
    assert script("verdicts").Claim("", "", value, error, bar).verdict == verdict


@pytest.mark.parametrize("density", [3, 9, 23])
def test_a_form_has_ink_in_its_fields_alone_and_one_answer(script, density):
    form = script("boxed_forms").Form.draw(random.Random(density), density)

    def inked(pixels):
        return np.flatnonzero(pixels.reshape(4, 32, 6, 32).min((1, 3)) < 128).tolist()

    assert inked(form.pixels()) == list(form.fields) and len(dict(form.fields.values())) == density
    assert inked(form.pixels(with_question=True)) == [0, *form.fields]


def test_the_small_model_is_trained_on_what_the_collator_would_give_it(script):
    small, form = script("small_visfocus"), script("boxed_forms").Form.draw(random.Random(0), 9)
    processor = small.new_processor()
    row = {"image": Image.fromarray(form.pixels()), "question": form.question, "answers": [form.answer]}
    batch = small.make_batch(processor, [form], small.Stage("qa", 1), draws=None)
    torch.testing.assert_close(batch, VisFocusCollator(processor)([row]))
    caption = processor.tokenizer.decode(batch["input_ids"][0, script("visfocus_density").CAPTION_TOKEN])
    assert form.answer.startswith(caption)


def test_the_small_model_is_asked_through_the_pipeline(script, tmp_path):
    replies = script("small_visfocus").demonstrate(tmp_path, steps=(1, 1))
    qa = inksift.pipeline(tmp_path / "model")
    assert qa.model.config.vilma_stages == [1, 2, 3] and len({question for question, *_ in replies}) == 3
    assert qa(tmp_path / "form.png", replies[0][0])[0]["answer"] == replies[0][1]


def test_the_density_experiment_gives_every_arm_equal_steps_and_resumes(script, tmp_path):
    density = script("visfocus_density")
    size = density.Size(reading=1, steps=3, masking=1, forms=3)
    report = density.run(tmp_path, size)
    assert report.count("0.0 ± 0.0") >= 15 and len(list(tmp_path.glob("*.png"))) == 2
    for arm, seeds in {"baseline": 3, "drawn": 1, "vilma": 1, "full": 3}.items():
        states = [json.loads(path.read_text()) for path in tmp_path.glob(f"*/{arm}-*/trainer_state.json")]
        assert sum(state["global_step"] for state in states) == seeds * size.steps
        config = inksift.VisFocusConfig.from_pretrained(tmp_path / "seed-0" / f"{arm}-qa")
        assert bool(config.vilma_stages) == (arm in ("vilma", "full"))
    assert inksift.VisFocusConfig.from_pretrained(tmp_path / "seed-0" / "full-lmpm").prompt_dropout == 0.5

    stopped, others = tmp_path / "seed-2" / "full-qa", modified(tmp_path, "seed-[01]/*/model.safetensors")
    weights = (stopped / "model.safetensors").read_bytes()
    stopped.rename(stopped.with_suffix(".partial"))
    assert density.run(tmp_path, size) == report and (stopped / "model.safetensors").read_bytes() == weights
    assert modified(tmp_path, "seed-[01]/*/model.safetensors") == others


def test_a_single_seed_borrows_the_spread_of_its_like(script):
    exact = {"baseline": np.array([[0.0, 0, 40], [0, 0, 50], [0, 0, 60]]), "drawn": np.array([[0.0, 0, 80]])}
    scores = script("visfocus_density").Scores(exact, forms=10**12)
    assert scores.lead("drawn", "baseline", (0, 0, 1)) == pytest.approx((30, (100 + 100 / 3) ** 0.5))


@pytest.mark.parametrize("name", ["idefics3"])
@pytest.mark.parametrize("compression", ["none", "tokencorr,keep_ratio=0.3"])
def test_logits_at_the_answers_alone_give_the_same_loss(script, model, processor, page_file, compression):
    messages = [{"role": role, "content": text} for text in ("8", "ACME") for role in ("user", "assistant")]
    batch = ChatCollator(model.config, processor)([{"image": [page_file], "messages": messages}])
    short = model(**script("tokencorr_tuning").with_answer_logits(batch), compression=compression)
    assert short.logits.shape[1] == (batch["labels"] >= 0).sum()
    torch.testing.assert_close(short.loss, model(**batch, compression=compression).loss)


def test_the_tuning_experiment_trains_both_models_and_resumes(script, checkpoints, data, tmp_path_factory):
    tuning, sets, out = script("tokencorr_tuning"), tmp_path_factory.mktemp("sets"), tmp_path_factory.mktemp("out")
    for name in (*tuning.TRAINING_SETS, *tuning.TEST_SETS):
        shutil.copytree(data, sets / name)
    arguments = str(checkpoints("idefics3")), out, sets, list(tuning.PARTS), 1
    report = tuning.run(*arguments)
    assert "page downscaled to 512" in report and (out / "score-against-tokens.png").exists()
    rows = [json.loads(line)["settings"] for line in (out / "predictions.jsonl").read_text().splitlines()]
    assert len({row["model_sha256"] for row in rows}) == 3
    assert len(rows) == sum(setting.draws for part in tuning.PARTS.values() for setting in part)
    before = modified(out, "*/model.safetensors"), (out / "predictions.jsonl").read_text()
    assert tuning.run(*arguments) == report
    assert (modified(out, "*/model.safetensors"), (out / "predictions.jsonl").read_text()) == before


def test_the_tuning_experiment_learns_the_answerable_questions_of_drawn_pages(
    script, checkpoints, data, tmp_path_factory
):
    tuning, (sets, drawn, out) = script("tokencorr_tuning"), map(tmp_path_factory.mktemp, ("sets", "drawn", "out"))
    for name in tuning.TEST_SETS:
        shutil.copytree(data, sets / name)
    main(["data", "documents", "--pages", "3", "--output-dir", str(drawn)])
    rows = tuning.drawn_conversations(drawn)
    assert len(rows) == 3 and all(turn.answers[0] for row in rows for turn in row.turns)
    report = tuning.run_on_drawn_pages(str(checkpoints("idefics3")), out, sets, drawn, 1)
    assert "Tuning wins back" in report and "PruMerge" not in report
    saved = [json.loads(line)["settings"] for line in (out / "predictions.jsonl").read_text().splitlines()]
    assert len({row["model_sha256"] for row in saved}) == 3


def test_the_fewest_tokens_are_chosen_on_other_pages_than_they_are_scored_on(script):
    claims = script("tokencorr_claims")
    questions = [Question(Path(f"{page}.png"), "Total?", ("8",)) for page in range(4)]
    (few, more, _), right = claims.by_question("untuned"), "8888"

    def answered(answers, tokens):
        rows = ({"answer": answer, "compression": {"tokens_kept": tokens}} for answer in answers)
        return [dict(zip(questions, rows, strict=True))]

    predictions = {claims.STOCK: answered(right, 100), few: answered("888x", 15), more: answered(right, 30)}
    table = claims.budget_table(claims.Results({"set": questions}, predictions))
    assert "keep_ratio=0.2 | 15%      | 50 ± 50" in table and table.count("None is enough") == 3


ONE_STEP = ["--max-steps", 1, "--gradient-accumulation-steps", 1, "--bf16", "no", "--warmup-steps", 0]


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:6]] for line in table.splitlines()[2:]]


def test_docowl_is_converted_tuned_scored_and_set_beside_the_paper(script, page_file, tmp_path, monkeypatch):
    docowl = script("docowl_table")
    (tmp_path / "test").mkdir()
    answers = {"train": "8", "test/ChartQA_test": "Inc..", "test/TextVQA_test": "", "test/VisualMRC_test": "8"}
    for file, answer in answers.items():
        chat = [{"role": "user", "content": "<|image|>Total?"}, {"role": "assistant", "content": answer}]
        (tmp_path / f"{file}.jsonl").write_text(json.dumps({"image": [page_file.name], "messages": chat}))
    # The authors take one full stop from the label, and none from the answer.
    monkeypatch.setattr(inksift.TokenCorrDocOwlProcessor, "decode", lambda *_, **__: "Inc.")
    rows = [row for row in docowl.ROWS if "low_layer" not in row]
    arguments = ORACLE / "checkpoint", tmp_path / "out", tmp_path, rows, None, 2, ONE_STEP
    found = cells(table := docowl.run(*arguments))
    assert len(found) == 3 * 5 + 7 and ["fine-tuned", "ChartQA", "68.9", "100.0", "31.1"] in found
    assert ["none", "TextVQA", "68.8", "", ""] in found
    assert (tmp_path / "out" / "fine-tuned" / "adapter_model.safetensors").exists()
    monkeypatch.setattr(docowl, "answer", lambda *_, **__: 1 / 0)
    assert docowl.run(*arguments) == table


def test_visfocus_is_trained_for_each_row_and_set_beside_the_paper(script, checkpoints, page_file, tmp_path):
    words = {"image": page_file.name, "words": ["Total", "due", "8"], "boxes": [[0, 0, 9, 9]] * 3}
    (pages := tmp_path / "ocr.jsonl").write_text(json.dumps(words))
    entry = {"questionId": 1, "question": "Total?", "image": page_file.name, "answers": ["8"]}
    (docvqa := tmp_path / "docvqa.json").write_text(json.dumps({"data": [entry]}))
    choice = {"image": str(page_file), "question": "Which?", "options": ["a", "b"], "answer": "1"}
    (ai2d := tmp_path / "ai2d").mkdir()
    (ai2d / "train.jsonl").write_text(json.dumps(choice))
    sets = {"DocVQA": (str(docvqa), str(docvqa)), "AI2D": (f"{ai2d}@train", f"{ai2d}@train")}
    visfocus, root, t5 = script("visfocus_table"), tmp_path / "out", checkpoints("stock_t5")
    table = visfocus.run(checkpoints("visfocus"), root, str(pages), sets, t5=t5, max_new_tokens=2, flags=ONE_STEP)
    assert [row[:3] for row in cells(table)[2:4]] == [["visfocus", "DocVQA", "72.9"], ["visfocus", "AI2D", "47.8"]]
    for title, row in visfocus.ROWS.items():
        tuned = root / title / "DocVQA"
        assert inksift.VisFocusConfig.from_pretrained(tuned).vilma_stages == list(row.vilma_stages)
        assert inksift.VisFocusProcessor.from_pretrained(tuned).render_question == row.draws_question


def test_tuning_that_was_stopped_ends_as_an_unbroken_run(script, checkpoints, page_file, tmp_path, monkeypatch):
    tuning, source = script("tokencorr_tuning"), str(checkpoints("idefics3"))
    rows = [tuning.Example(page_file, (tuning.Turn("Total?", (str(total),)),)) for total in range(14)]
    tuning.tune(source, "tuned", tmp_path / "unbroken", rows)
    step, steps = tuning.ExampleTrainer.training_step, []

    def stopping_once(trainer, *args):
        steps.append(trainer.state.global_step)
        if len(steps) == 23:
            raise KeyboardInterrupt
        return step(trainer, *args)

    monkeypatch.setattr(tuning.ExampleTrainer, "training_step", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        tuning.tune(source, "tuned", tmp_path / "stopped", rows)
    tuning.tune(source, "tuned", tmp_path / "stopped", rows)
    assert steps[23:] == list(range(20, 26))
    torch.testing.assert_close(*(load_file(path) for path in tmp_path.glob("*/tuned/model.safetensors")))
