import csv
import json
import signal
import socket
import subprocess
import sys
import time
from unittest import mock

import pytest

import inksift
from inksift.cli import ask
from inksift.cli.main import main
from inksift.documents.pdf import PdfPages
from inksift.jobs.batch import QuestionJob, local_runner, run_job
from inksift.jobs.output import MAIN, Output
from inksift.tables.text_tables import open_table

from .commands import wait_for
from .scripted_reader import Scripted
from .shared_cases import about
from .tiny_models import draw_page

QUESTIONS = ["Total?", "=Who signed?"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans" / "more").mkdir(parents=True)
    for seed, name in enumerate(["a.png", "b.PDF", "more/c, é.jpg", "more/d.png"]):
        draw_page(seed=seed).save(tmp_path / "scans" / name)
    for name in ("broken.pdf", "notes.txt", "._a.png"):
        (tmp_path / "scans" / name).write_text("Dear reader")
    return tmp_path / "scans"


@pytest.fixture
def flags(checkpoints, folder, tmp_path):
    (tmp_path / "questions.txt").write_bytes("\ufeffTotal?\r\n\r\n=Who signed?\r\nTotal?".encode())
    model = ["--model", checkpoints("idefics3"), "--dtype", "float32"]
    return [*map(str, ["batch", folder, "--questions", tmp_path / "questions.txt", *model, "-o"])]


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def assert_each_once(path):
    rows = rows_of(path)
    assert len(rows) == len({(row["file"], row["question"]) for row in rows}) == 5 * len(QUESTIONS)


def test_rows_have_the_pipelines_answers_or_the_error(flags, folder, checkpoints, tmp_path):
    output = tmp_path / "out.jsonl"
    assert main([*flags, str(output)]) == 0
    assert_each_once(output)
    rows = {row["file"]: row for row in rows_of(output) if row["question"] == "Total?"}
    (best,) = inksift.pipeline(checkpoints("idefics3"), dtype="float32")(folder / "b.PDF", "Total?")
    assert all(rows[str(folder / "b.PDF")][key] == about(best)[key] for key in ("answer", "score", "page"))
    assert [file for file, row in rows.items() if row["error"]] == [str(folder / "broken.pdf")]

    written = output.read_bytes()
    assert main([*flags, str(output)]) == 0 and main([*flags, str(output), "--compression", "none"]) == 1
    assert output.read_bytes() == written


def test_killed_run_is_finished_by_two_processes(flags, tmp_path):
    output = tmp_path / "out.csv"
    with subprocess.Popen([sys.executable, "-m", "inksift", *flags, output]) as process:
        while process.poll() is None and not (output.exists() and output.read_bytes().count(b"\n") > 1):
            time.sleep(0.01)
        process.kill()
    before = output.read_bytes()
    # This flag makes Accelerate start several processes, with GPUs or without.
    launch = "-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port 0 -m inksift"
    result = subprocess.run([sys.executable, *launch.split(), *flags, output], capture_output=True, text=True)
    assert result.returncode == 0 and result.stderr.count("Wrote") == 2, result.stderr
    assert output.read_bytes().startswith(before)
    assert_each_once(output)


def test_any_failure_is_one_files_error_and_is_tried_again(flags, folder, tmp_path, monkeypatch, capsys):
    for name in ("broken.pdf", "notes.txt"):
        (folder / name).unlink()
    arguments = [*flags, str(output := tmp_path / "out.csv"), "--strict", "--pages", "1-3", "--max-new-tokens", "2"]
    arguments += ["--workers", "0"]
    with monkeypatch.context() as patch:
        patch.setattr(PdfPages, "render", lambda *_: bytearray(2**60))
        for summary in ("3 answered, 1 unreadable, 0 done", "0 answered, 1 unreadable, 3 done"):
            assert main(arguments) == 1 and summary in capsys.readouterr().err
    assert {row["error"] for row in rows_of(output)} == {"", f"{folder / 'b.PDF'}: MemoryError"}
    assert main(arguments) == 0
    assert [(row["error"], row["page"], row["truncated"]) for row in rows_of(output)] == [("", "1", "true")] * 8

    monkeypatch.setattr(ask, "pipeline", None)
    assert main(arguments) == 0 and "4 done before" in capsys.readouterr().err


def test_progress_counts_the_pages_of_a_file_that_is_not_finished(run, tmp_path):
    draw_page().save(tmp_path / "long.pdf", save_all=True, append_images=[draw_page(seed=1), draw_page(seed=2)])
    flags = "-q", "Total?", "--max-pages", "all", "--max-new-tokens", 1, "-o", tmp_path / "out.csv"
    shown = run("batch", tmp_path / "long.pdf", *flags)[2].split("\r")
    assert any("0/1" in line and "pages: reading 3" in line for line in shown) and "1/1" in shown[-1]


def test_files_behind_a_slow_one_are_stored_at_once_and_exported_in_order(tmp_path):
    class SlowAtFirst(Scripted):
        concurrency = 2

    def work(_, query, questions):
        if query.source.stem == "0":
            wait_for(lambda: len(stored()) == 3)
        return json.dumps([{"question": questions[0], "answer": query.source.stem}])

    def stored():
        with output.opened() as store:
            return store.rows()

    files = [tmp_path / f"{number}.png" for number in range(4)]
    for file in files:
        file.write_text(file.name)
    output = Output({MAIN: open_table(tmp_path / "out.csv")}, "test")
    with mock.patch.object(QuestionJob, "work", staticmethod(work)), mock.patch("inksift.jobs.output._LEAST_PAUSE", 0):
        run_job(QuestionJob(["Which?"], output), files, local_runner(lambda: inksift.pipeline(SlowAtFirst({}))))
    assert [row["answer"] for row in rows_of(output.path)] == list("0123")


def test_ctrl_c_does_not_wait_for_a_server(page_file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        flags = [
            "--model",
            "m",
            "--base-url",
            f"http://127.0.0.1:{server.getsockname()[1]}",
            "-o",
            tmp_path / "out.csv",
        ]
        command = [sys.executable, "-m", "inksift", "batch", page_file, "-q", "Total?", *flags]
        with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
            server.settimeout(120)
            with server.accept()[0]:
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 130
