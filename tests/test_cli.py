import json
import shlex
import subprocess
import sys
from unittest.mock import ANY

import pytest

from inksift.readers.chat import ChatReader

from .commands import table_rows
from .shared_cases import about
from .tiny_models import draw_page


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "inksift", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "ask" in result.stdout
    assert "inksift.cli.parser" in result.stderr and "torch" not in result.stderr


def test_import_opens_no_connection():
    watch = "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(9))"
    result = subprocess.run(
        [sys.executable, "-c", f"import os, sys; {watch}; import inksift, transformers"], capture_output=True
    )
    assert (result.returncode, result.stdout) == (0, b"")


def test_ask_prints_a_line_for_each_question(run, page_file):
    status, text, _ = run("ask", page_file, "Total?", "Date?")
    rows = [json.loads(line) for line in run("ask", page_file, "Total?", "Date?", "--json")[1].splitlines()]
    assert status == 0
    assert [row["question"] for row in rows] == ["Total?", "Date?"]
    assert text.splitlines() == [" ".join(row["answer"].splitlines()) for row in rows]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", "gone.png", "Total?"], "gone.png: no such file"),
        (["ask", "questions.jsonl", "Total?"], "questions.jsonl: not a readable image"),
        (["ask", "0.png", ""], "the question is empty"),
        (["ask", "0.png", "Total?", "--compression", "quick"], "method must be one of"),
        (["ask", "0.png", "Total?", "--compression", "tokencorr,low_layer=9"], "the vision encoder has 4 layers"),
        (["ask", "0.png", "Total?", "--device", "toaster"], "toaster"),
        (["eval", "gone.jsonl"], "gone.jsonl"),
        (["bench", "--repeats", "0"], "--repeats"),
        (["bench", "--runtime", "stock=true"], "a name of its own"),
    ],
)
def test_errors_are_one_line(run, data, monkeypatch, arguments, message):
    monkeypatch.chdir(data)
    status, output, error = run(*arguments)
    assert status != 0 and output == ""
    assert len(error.splitlines()) == 1 and message in error


@pytest.mark.parametrize("model", ["docowl", "visfocus"])
def test_eval_scores_every_model(run, data, model):
    status, table, _ = run("eval", data, "--max-pages", 1, "--predictions", data / "saved.jsonl", model=model)
    assert status == 0 and "1 questions on 1 pages" in table


def test_eval_compares_variants_and_resumes(run, data, monkeypatch):
    saved = data / "predictions.jsonl"
    arguments = ("eval", data, "--compression", "none", "skip-blank", "--downscale", 128, "--predictions", saved)
    status, table, _ = run(*arguments)
    rows = table_rows(table)
    assert status == 0 and "2 questions on 2 pages" in table
    assert rows["none"][2:] == ["100%", "100%"]
    assert all(int(rows[name][2].rstrip("%")) < 100 for name in ("skip-blank", "downscale to 128"))

    lines, asked, read = saved.read_text().splitlines(keepends=True), [], ChatReader.read_batch
    saved.write_text("".join(lines[:-1]))
    monkeypatch.setattr(ChatReader, "read_batch", lambda *a, **k: asked.append(a) or read(*a, **k))
    assert run(*arguments)[1] == table
    *kept, added = saved.read_text().splitlines(keepends=True)
    assert len(asked) == 1 and kept == lines[:-1]
    assert json.loads(added) == about(json.loads(lines[-1])) | {"seconds": ANY, "signals": ANY}


def test_downscaling_in_8_bits_keeps_the_size_and_has_its_own_predictions(run, data):
    saved = data / "predictions.jsonl"
    sizes = "--downscale", 128, "--downscale-int8", 128
    status, table, _ = run("eval", data, "--compression", "none", *sizes, "--predictions", saved)
    rows, predictions = table_rows(table), map(json.loads, saved.read_text().splitlines())
    assert status == 0 and rows["downscale to 128, int8"][2:] == rows["downscale to 128"][2:] != rows["none"][2:]
    used = {row["variant"]: row["settings"]["compression"] for row in predictions}
    assert used["downscale to 128"] == "none" and used["downscale to 128, int8"]["int8"]


@pytest.mark.parametrize(("model", "baseline"), [("idefics3", "stock"), ("docowl", "none")])
def test_bench_reports_each_phase_and_memory(run, data, model, baseline):
    flags = ["--no-warm-up"] * (model == "docowl")
    program = (
        "import json, sys\nfor line in sys.stdin: print('log', json.dumps({'answer': '8.'}), sep='\\n', flush=True)"
    )
    flags += ["--runtime", f"other={shlex.join([sys.executable, '-c', program])}"]
    status, table, _ = run("bench", data, "--compression", "skip-blank", "--max-new-tokens", 2, *flags, model=model)
    rows = table_rows(table)
    assert status == 0
    assert rows["Variant"][2:9] == ["First token", "Prepare", "Vision", "Compress", "Prefill", "Decode", "Cache"]
    assert rows["other"][2:-1] == [""] * 7 + ["100.0 ± 0.0"]
    for name in (baseline, "skip-blank"):
        first_token, *phases = map(float, rows[name][2:7])
        assert min(phases) >= 0 and first_token == pytest.approx(sum(phases), abs=0.03)
        assert float(rows[name][-1].removesuffix(" GB")) > 0


def test_ask_reads_chosen_pages_of_a_pdf(run, tmp_path):
    draw_page().save(tmp_path / "scan.pdf", save_all=True, append_images=[draw_page(seed=1)])
    assert json.loads(run("ask", tmp_path / "scan.pdf", "Total?", "--pages", 2, "--json")[1])["page"] == 2
    assert run("ask", tmp_path / "scan.pdf", "Total?", "--min-score", 1)[:2] == (0, "\n")
    assert "scan.pdf: has no page 3" in run("ask", tmp_path / "scan.pdf", "Total?", "--pages", 3)[2]


def test_ask_with_a_box_and_explain(run, page_file, tmp_path):
    status, printed, _ = run("ask", page_file, "Total?", "--box")
    answer = json.loads(printed)
    assert status == 0 and answer["box"] is None and answer["page_size"] == [128, 192]
    assert run("explain", page_file, "Total?", "-o", tmp_path / "out.png")[:2] == run("ask", page_file, "Total?")[:2]
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("output", "cause"), [("page.png", "would replace"), ("out.txt", "must end in"), ("no/out.png", "does not exist")]
)
def test_explain_refuses_a_bad_output(run, page_file, tmp_path, output, cause):
    before = page_file.read_bytes()
    status, _, error = run("explain", page_file, "Total?", "-o", tmp_path / output)
    assert status == 1 and output in error and cause in error and page_file.read_bytes() == before
