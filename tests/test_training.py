"""`inksift train` on every model, with tiny checkpoints in float32."""

import json
import resource
import shutil
import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file

import inksift
from inksift.cli.main import main
from inksift.modeling.compression import crop_cache
from inksift.training import run

from .shared_cases import assert_close
from .tiny_models import HOSTS, MODELS, draw_page

ANSWERS = ["8", "twenty one", "no", "yes"]
FLAGS = {"stock_idefics3": ["--compression", "tokencorr,keep_ratio=0.5"]}


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    with (folder / "questions.jsonl").open("w") as file:
        for seed, answer in enumerate(ANSWERS):
            draw_page((128, 192 - 40 * seed), seed).save(folder / f"{seed}.png")
            row = {"image": f"{seed}.png", "question": "Total" + "?" * seed, "answers": [answer, answer.upper()]}
            print(json.dumps(row), file=file)
    return folder


@pytest.fixture
def command(checkpoint, name, data, tmp_path):
    def command(output, *flags):
        paths = "--model", checkpoint, "--data", data, "--output-dir", tmp_path / output
        defaults = "--max-steps", 2, "--learning-rate", 1e-2, "--use-cpu", "--disable-tqdm", "true"
        return ["train", *map(str, (*paths, *defaults, *FLAGS.get(name, ()), *flags))]

    return command


@pytest.fixture
def train(command, tmp_path):
    def train(output, *flags):
        assert main(command(output, *flags)) == 0
        return tmp_path / output

    return train


def weights(folder):
    (file,) = folder.glob("*model.safetensors")
    return load_file(file)


def ask(qa, data):
    (best,) = qa(data / "0.png", "Total", max_new_tokens=4)
    return best["answer"], pytest.approx(best["score"], rel=1e-3), best["compression"]


@pytest.mark.parametrize("lora", ["--lora", "--no-lora"])
@pytest.mark.parametrize("name", ["stock_idefics3", "docowl", "visfocus", "donut"])
def test_reloaded_model_answers_as_the_trained_one(train, checkpoint, data, lora, monkeypatch):
    trained, prepare = [], run._prepare_model
    monkeypatch.setattr(run, "_prepare_model", lambda *args: trained.append(prepare(*args)) or trained[0])
    folder = train("any name", lora, "--activation-checkpointing")
    assert (folder / "adapter_config.json").exists() == (lora == "--lora")

    task, model = "document-question-answering", trained[0].eval()
    processor = transformers.AutoProcessor.from_pretrained(folder)
    expected = ask(transformers.pipeline(task, model=model, processor=processor), data)
    assert ask(inksift.pipeline(checkpoint, dtype="float32", compression=None), data) != expected
    assert ask(inksift.pipeline(folder, dtype="float32"), data) == expected
    assert ask(transformers.pipeline(task, model=str(folder), dtype="float32"), data) == expected
    if lora == "--lora":
        assert main(["convert", "lora", str(folder), str(folder.with_name("merged"))]) == 0
        assert ask(inksift.pipeline(folder.with_name("merged"), dtype="float32"), data) == expected


@pytest.mark.parametrize("name", HOSTS)
def test_adapter_that_is_saved_again_keeps_its_compression(train, data, tmp_path):
    qa = inksift.pipeline(train("out", "--compression", "question,keep_ratio=0.05"), dtype="float32")
    qa.save_pretrained(tmp_path / "again")
    again = inksift.pipeline(tmp_path / "again", dtype="float32")
    assert again.model.config.compression.keep_ratio == 0.05
    assert ask(again, data) == ask(qa, data)


@pytest.mark.parametrize("name", ["stock_idefics3"])
def test_adapter_learns_from_drawn_documents(checkpoint, tmp_path, name):
    pages, out = tmp_path / "pages", tmp_path / "out"
    assert main(["data", "documents", "--pages", "2", "--output-dir", str(pages)]) == 0
    flags = "--model", checkpoint, "--data", pages, pages / "line_items.jsonl", "--output-dir", out, "--use-cpu"
    assert main(["train", "--recipe", "sheets", "--lora-vision", *map(str, flags)]) == 0
    assert json.loads((out / "trainer_state.json").read_text())["global_step"] == 2
    changed = [key for key, value in weights(out).items() if "lora_B" in key and value.any()]
    assert all(any(part in key for key in changed) for part in ("vision_model", "connector", "text_model"))
    assert inksift.pipeline(out).model.config.compression.method == "sift"


@pytest.mark.parametrize("name", MODELS)
def test_resumed_run_ends_with_the_weights_of_an_unbroken_one(train):
    flags = "--max-steps", 7, "--save-steps", 1, "--per-device-train-batch-size", 2
    whole = train("whole", *flags)
    # What a kill leaves while step 4 is being saved.
    for step in (3, 4):
        shutil.copytree(whole / f"checkpoint-{step}", whole.with_name("killed") / f"checkpoint-{step}")
    (whole.with_name("killed") / "checkpoint-4" / "trainer_state.json").write_text("{")
    torch.testing.assert_close(weights(train("killed", *flags, "--resume")), weights(whole), atol=0, rtol=0)


@pytest.fixture
def without_noise(name, checkpoint, tmp_path):
    """Flags under which a step depends on its rows alone, and is proportional to its gradient."""
    folder = shutil.copytree(checkpoint, tmp_path / "quiet")
    quiet = json.loads(
        (folder / "config.json").read_text(),
        object_hook=lambda part: part | {key: 0.0 for key in part if "dropout" in key or "drop_path" in key},
    )
    (folder / "config.json").write_text(json.dumps(quiet))
    compression = ("--compression", "tokencorr,sampling=uniform,keep_ratio=0.5,unit=cell") * (name in HOSTS)
    return "--model", folder, "--lora-dropout", 0, "--optim", "sgd", "--max-grad-norm", 1e9, *compression


@pytest.mark.parametrize("name", MODELS)
def test_accumulation_equals_the_larger_batch(train, without_noise):
    large = train("large", *without_noise, "--per-device-train-batch-size", 4)
    small = train("small", *without_noise, "--per-device-train-batch-size", 1, "--gradient-accumulation-steps", 4)
    assert_close(weights(small), weights(large))
    losses = [json.loads((each / "trainer_state.json").read_text())["log_history"][-1] for each in (small, large)]
    assert losses[0]["train_loss"] == pytest.approx(losses[1]["train_loss"], rel=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_two_processes_equal_one(train, command, without_noise, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launcher += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1", "-m", "inksift"]
    flags = "--per-device-train-batch-size", 2, "--ddp-find-unused-parameters", "false"
    result = subprocess.run([*launcher, *command("two", *without_noise, *flags)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert_close(weights(tmp_path / "two"), weights(train("one", *without_noise, "--per-device-train-batch-size", 4)))


@pytest.mark.parametrize("compression", ["none", "tokencorr", "skip-blank", "question"])
@pytest.mark.parametrize("name", HOSTS)
def test_frozen_encoder_runs_only_in_the_first_epoch(train, compression, monkeypatch):
    calls, encode = [], crop_cache.encode_crops
    monkeypatch.setattr(crop_cache, "encode_crops", lambda *args: calls.append(1) or encode(*args))
    flags = "--compression", compression, "--optim", "sgd", "--per-device-train-batch-size", 4
    train("one epoch", *flags, "--max-steps", 1)
    first_epoch = len(calls)
    cached = train("cached", *flags)
    assert len(calls) == 2 * first_epoch > 0
    assert not list(cached.glob("_*"))
    assert_close(weights(cached), weights(train("plain", *flags, "--no-tower-cache")))


@pytest.mark.parametrize("name", ["docowl"])
def test_lora_covers_both_branches_and_nothing_but_the_decoder(train):
    trained = [key for key, value in weights(train("out")).items() if "lora_B" in key and value.any()]
    assert len(trained) == 2 * 9 and all(".text_model." in key for key in trained)
    assert sum("image_" in key for key in trained) == 2 * 2


@pytest.mark.parametrize("name", ["idefics3", "visfocus"])
def test_training_learns_the_answers_and_reports_anls(train, data):
    rows = [json.loads(line) for line in (data / "questions.jsonl").read_text().splitlines()[::2]]
    (data / "questions.jsonl").write_text("\n".join(json.dumps(row | {"answers": row["answers"][:1]}) for row in rows))
    flags = "--max-steps", 60, "--per-device-train-batch-size", 2, "--learning-rate", 5e-3, "--no-lora"
    folder = train("out", *flags, "--eval-data", data, "--eval-strategy", "steps", "--eval-steps", 30)
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    assert [entry["step"] for entry in history if "eval_anls" in entry] == [30, 60]
    assert json.loads((folder / "eval_results.json").read_text())["eval_anls"] == 1


@pytest.mark.parametrize("name", MODELS)
def test_bfloat16_keeps_trained_weights_in_float32(train, data):
    saved = weights(train("out", "--bf16", "--eval-data", data, "--max-steps", 1)).values()
    assert all(value.dtype == torch.float32 and value.isfinite().all() for value in saved if value.is_floating_point())


@pytest.mark.parametrize("name", ["stock_idefics3"])
def test_adapter_trains_on_and_loads_without_its_config(train, data, checkpoint):
    first = train("first")
    second = train("second", "--model", first, "--learning-rate", 0)
    torch.testing.assert_close(weights(second), weights(first), atol=0, rtol=0)
    expected = ask(inksift.pipeline(second, dtype="float32", compression="sift"), data)
    for file in second.glob("*.*"):
        if not file.name.startswith("adapter_"):
            file.unlink()
    assert ask(inksift.pipeline(second, dtype="float32"), data) == expected


@pytest.mark.parametrize("name", ["visfocus"])
def test_three_stages_each_start_from_the_last(train, tmp_path):
    pages = tmp_path / "pages"
    assert main(["data", "synthetic", "--output-dir", str(pages), "--pages", "2"]) == 0
    ltr = train("ltr", "--data", pages, "--stage", "ltr", "--max-length", 20)
    lmpm = train("lmpm", "--data", pages, "--stage", "lmpm", "--model", ltr, "--learning-rate", 0)
    qa = train("qa", "--data", pages, "--model", lmpm)
    configs = [inksift.VisFocusConfig.from_pretrained(folder) for folder in (ltr, lmpm, qa)]
    settings = [(bool(each.vilma_stages), each.prompt_in_encoder, each.prompt_dropout) for each in configs]
    assert settings == [(False, False, 0), (True, True, 0.5), (True, True, 0)]
    assert all(weights(lmpm)[key].equal(value) for key, value in weights(ltr).items())
    before, after = weights(lmpm), weights(qa)
    changed = [key for key in before if not before[key].equal(after[key])]
    assert any("vilma" in key for key in changed) and not any("prompt_encoder" in key for key in changed)


@pytest.mark.parametrize("name", ["idefics3"])
def test_recipe_gives_defaults_that_flags_override(train):
    folder = train("out", "--recipe", "tokencorr", "--gradient-accumulation-steps", 1, "--bf16", "false")
    assert json.loads((folder / "adapter_config.json").read_text())["r"] == 128
    assert json.loads((folder / "trainer_state.json").read_text())["epoch"] == 0.5


@pytest.mark.parametrize("name", ["idefics3"])
@pytest.mark.parametrize("flags", [(), ("--resume",)])
def test_existing_folder_is_left_alone(command, data, capsys, flags):
    before = {path: path.read_bytes() for path in data.iterdir()}
    assert main(command("data", *flags)) == 1
    assert "has files" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in data.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("idefics3", ("--stage", "ltr"), "VisFocus only"),
        ("idefics3", ("--max-length", 10), "no room for the answer"),
        ("idefics3", ("--learning-rte", 1), "--learning-rte"),
        ("idefics3", ("--eval-strategy", "epoch"), "--eval-data"),
        ("idefics3", ("--teacher-weight", 1), "under 1"),
        ("idefics3", ("--teacher-weight", 0.5, "--no-lora"), "needs an adapter"),
        ("visfocus", ("--compression", "tokencorr"), "supports only none"),
        ("visfocus", ("--lora", "--vilma-stages", 1), "cannot add or drop"),
    ],
)
def test_bad_options_name_the_cause(command, capsys, tmp_path, flags, message):
    assert main(command("out", *flags)) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("name", ["idefics3"])
def test_only_the_same_run_resumes_and_a_finished_one_takes_no_step(train, command, data, capsys):
    folder = train("out", "--max-steps", 3)
    before = {key: value.clone() for key, value in weights(folder).items()}
    torch.testing.assert_close(weights(train("out", "--max-steps", 3, "--resume")), before, atol=0, rtol=0)
    assert json.loads((folder / "trainer_state.json").read_text())["global_step"] == 3

    assert main(command("out", "--resume", "--lora-rank", 4)) == 1
    assert "was trained with lora_rank 16, not 4" in capsys.readouterr().err
    train("out", "--max-steps", 4, "--resume", "--logging-steps", 1)
    (data / "questions.jsonl").write_text((data / "questions.jsonl").read_text().replace("twenty", "thirty"))
    assert main(command("out", "--resume")) == 1 and "other data" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["idefics3", "visfocus"])
def test_grouping_by_length_and_metrics_by_batch(train, data):
    flags = "--train-sampling-strategy", "group_by_length", "--batch-eval-metrics", "--eval-data", data
    assert "eval_anls" in json.loads((train("out", *flags) / "eval_results.json").read_text())


@pytest.mark.parametrize("name", ["idefics3"])
def test_model_learns_to_say_nothing_and_is_asked_as_it_was_trained(train, data):
    messages = [{"role": "user", "content": "Tip?"}, {"role": "assistant", "content": ""}]
    (data / "questions.jsonl").write_text(json.dumps({"image": ["0.png"], "messages": messages}))
    folder = train("out", "--max-steps", 20, "--no-lora", "--eval-data", data)
    assert json.loads((folder / "eval_results.json").read_text())["eval_exact_match"] == 1
    qa = inksift.pipeline(folder, dtype="float32")
    assert qa.model.config.answer_instruction == "" == qa(data / "0.png", "Tip?")[0]["answer"]


@pytest.mark.parametrize("name", ["idefics3"])
@pytest.mark.parametrize("flags", [(), ("--no-tower-cache",)])
def test_full_disk_is_an_error_and_no_traceback(command, capsys, flags):
    arguments, limits = command("out", *flags), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        status = main(arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "out: could not be written, since the disk is full" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["idefics3"])
def test_one_process_that_sees_several_gpus_trains_on_one(train, monkeypatch):
    monkeypatch.setattr(transformers.TrainingArguments, "n_gpu", property(lambda self: self._n_gpu or 2))
    monkeypatch.setattr(torch.nn, "DataParallel", type("Refused", (), {}))
    with pytest.warns(UserWarning, match="one GPU of 2"):
        assert json.loads((train("out") / "trainer_state.json").read_text())["train_batch_size"] == 1


@pytest.mark.parametrize("name", ["stock_idefics3"])
@pytest.mark.parametrize("flags", [["--compression", "none"], ["--compression", "skip-blank", "--pack-questions"]])
def test_teacher_is_the_base_model_and_has_its_share_of_the_loss(train, without_noise, flags):
    flags = *without_noise, *flags, "--per-device-train-batch-size", 2, "--gradient-accumulation-steps", 2
    flags += "--save-steps", 1, "--lr-scheduler-type", "constant"
    plain = train("plain", *flags, "--learning-rate", 0.1)
    taught = train("taught", *flags, "--learning-rate", 0.4, "--teacher-weight", 0.75)
    # A new adapter agrees with its teacher, so the first gradient is only the labels' quarter of the plain one.
    torch.testing.assert_close(weights(taught / "checkpoint-1"), weights(plain / "checkpoint-1"), atol=1e-5, rtol=1e-3)
    # Then they part. They would stay equal if the adapter were its own teacher.
    assert max((weights(taught)[key] - each).abs().max() for key, each in weights(plain).items()) > 1e-3
