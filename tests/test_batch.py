import csv
import json
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import inksift
from inksift.cli.main import main
from inksift.jobs.result_files import ResultFile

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
    assert all(rows[str(folder / "b.PDF")][key] == best[key] for key in ("answer", "score", "page"))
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


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@given(share=st.floats(0, 1), text=st.text(max_size=8))
def test_file_cut_anywhere_resumes_to_the_same_bytes(tmp_path_factory, name, share, text):
    path = tmp_path_factory.mktemp("cut") / name
    rows = [{"file": file, "question": text, "answer": text, "score": 0.5} for file in ("=a", "'b", 'é "c"')]
    ResultFile(path, "settings").add(rows)
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    ResultFile(path, "settings").add(rows)
    assert path.read_bytes() == whole


def test_two_writers_never_double_a_row(tmp_path):
    writers = [ResultFile(tmp_path / "out.csv", "settings") for _ in range(2)]
    for writer in writers:
        writer.add([{"file": "a.png", "question": "Total?"}])
    assert len(rows_of(tmp_path / "out.csv")) == 1


def test_cells_never_become_formulas(tmp_path):
    formulas = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    rows = [{"file": "a", "question": str(n), "answer": text} for n, text in enumerate([*formulas, "-8.20", "a=b"])]
    ResultFile(tmp_path / "out.csv", "settings").add(rows)
    *marked, number, plain = (row["answer"] for row in rows_of(tmp_path / "out.csv"))
    assert all(cell.startswith("'") for cell in marked) and (number, plain) == ("-8.20", "a=b")


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize("content", ["name,total\n1,2\n", "no line end", '{"image": "a.png"}\n', "\nnotes"])
def test_another_programs_file_is_left_alone(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=rf"{name}, line \d: not written by inksift batch"):
        ResultFile(tmp_path / name, "settings")
    assert (tmp_path / name).read_text() == content
