"""A batch's table, as people move, edit and save it between runs. A file's answer here is its own text."""

import csv
import io
import json
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inksift.jobs import batch
from inksift.jobs.listing import list_files
from inksift.jobs.output import MAIN, Output
from inksift.tables.result_table import STAMP
from inksift.tables.text_tables import open_table

NAMES = ["out.csv", "out.jsonl"]


@pytest.fixture(autouse=True)
def reader(monkeypatch, tmp_path):
    def answer(file, questions):
        if (text := file.read_text()).startswith("locked"):
            return batch.Failure(f"{file}: needs a password")
        return json.dumps([{"question": question, "answer": text, "score": 0.5} for question in questions])

    monkeypatch.setattr(
        batch, "attempt_all", lambda _, qa, files, on_page: ((at, answer(*each)) for at, each in enumerate(files))
    )
    monkeypatch.chdir(tmp_path)


def make(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def run(output, *paths):
    files = list_files([Path(path) for path in paths or ["scans"]]).files
    job = batch.QuestionJob(["Total?"], Output({MAIN: open_table(Path(output))}, "model=m"))
    return +batch.run_job(job, files, batch.local_runner(lambda: None))


def rows_of(path, encoding="utf-8-sig", **dialect):
    with open(path, encoding=encoding, newline="") as file:
        return list(csv.DictReader(file, **dialect) if path.endswith(".csv") else map(json.loads, file))


def answers(path, **options):
    return [row["answer"] for row in rows_of(path, **options)]


def resave(rows, encoding="cp1252", **dialect):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    Path("out.csv").write_bytes(text.getvalue().rstrip().encode(encoding, "replace"))


@pytest.mark.parametrize("name", NAMES)
def test_files_are_told_apart_from_any_folder(name, monkeypatch, tmp_path):
    make({"2023/a.png": "1", "2024/a.png": "2", "2025/a.png": "2"})
    for year in ("2023", "2024", "2025", "2023"):
        monkeypatch.chdir(tmp_path / year)
        run(f"../{name}", ".")
    monkeypatch.chdir(tmp_path)
    assert run(name, ".") == {"done": 3} and answers(name) == ["1", "2", "2"]
    assert len({row["file"] for row in rows_of(name)}) == 3


def test_output_without_a_store_resumes_from_the_parent_folder_and_after_a_move(monkeypatch, tmp_path):
    make({"work/scans/a.png": "1"})
    monkeypatch.chdir("work/scans")
    run("../out.csv", ".")
    Path("../.out.csv.store").unlink()
    monkeypatch.chdir("..")
    assert run("out.csv") == {"done": 1}
    monkeypatch.chdir(tmp_path)
    Path("work").rename("moved")
    assert run("moved/out.csv", "moved") == {"done": 1}


@pytest.mark.parametrize("name", NAMES)
def test_replaced_file_deleted_row_and_error_are_asked_again(name):
    make({"scans/a.png": "1", "scans/b.png": "locked", "scans/c.png": "3"})
    assert run(name) == {"answered": 2, "failed": 1} and run(name) == {"done": 2, "failed": 1}
    make({"scans/a.png": "10", "scans/b.png": "2"})
    Path(name).write_bytes(b"".join(Path(name).read_bytes().splitlines(keepends=True)[:-1]))
    assert run(name) == {"answered": 3} and answers(name) == ["1", "2", "10", "3"]
    assert not any(row["error"] for row in rows_of(name))


@pytest.mark.parametrize(("encoding", "delimiter"), [("cp1252", ";"), ("utf-8", ","), ("utf-16", "\t")])
def test_table_saved_from_a_spreadsheet_keeps_all_that_was_typed(encoding, delimiter):
    make({"scans/a é.png": "1", "scans/b.png": "locked", "scans/c.png": "locked too", "scans/日本.png": "4"})
    run("out.csv")
    rows = [{"Note": ""} | row for row in rows_of("out.csv")]
    rows[0] |= {"Note": "vérifié;\nby phone", "score": "0,5"}
    rows[1] |= {"Note": "ask for the password"}
    rows[2] |= {"answer": "typed"}
    rows[3] |= {"answer": "4,00 €"}
    resave(rows, encoding, delimiter=delimiter)
    saved = [row | {STAMP: mock.ANY} for row in rows_of("out.csv", encoding, delimiter=delimiter)]
    encoding = encoding.replace("utf-8", "utf-8-sig")
    make({"scans/d.png": "5 €"})
    assert run("out.csv") == {"done": 3, "failed": 1, "answered": 1}
    assert answers("out.csv", encoding=encoding, delimiter=delimiter) == ["1", "", "typed", "4,00 €", "5 €"]

    make({"scans/b.png": "二", "scans/日本.png": "40"})
    assert run("out.csv") == {"done": 3, "answered": 2} and run("out.csv") == {"done": 5}
    after = rows_of("out.csv", encoding.replace("cp1252", "utf-8-sig"), delimiter=delimiter)
    assert [after[at] for at in (0, 2, 3)] == [saved[at] for at in (0, 2, 3)]
    assert (after[1]["Note"], after[1]["answer"], after[5]["answer"]) == ("ask for the password", "二", "40")


@pytest.mark.parametrize("name", NAMES)
def test_file_cut_anywhere_resumes_with_each_row_once(name):
    make({"scans/=a.png": "=1", "scans/'b.png": 'é "c"', "scans/c.png": "a,b;c}"})
    run(name)
    whole, expected = Path(name).read_bytes(), answers(name)

    # Cut inside a doubled quotation mark, a row looks like a whole one that somebody has typed.
    @given(st.integers(0, len(whole)).filter(lambda length: whole[length - 1 : length + 1] != b'""'))
    def resumes(length):
        Path(name).write_bytes(whole[:length])
        run(name)
        assert answers(name) == expected

    resumes()


def test_two_writers_never_double_a_row():
    for writer in [Output({MAIN: open_table(Path("out.csv"))}, "model=m") for _ in range(2)]:
        writer.record(Path("a.png"), "digest", [{"question": "Total?", "answer": "8"}])
        writer.export()
    assert answers("out.csv") == ["8"]


def test_cells_never_become_formulas():
    formulas, plain = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1"], ["-8.20", "-1,234.50", "-$5", "a=b"]
    make({f"scans/{number:02}.png": text for number, text in enumerate(formulas + plain)})
    run("out.csv")
    assert answers("out.csv") == [f"'{text.strip()}" for text in formulas] + plain


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("content", ["name,total\n1,2\n", "no line end", '{"image": "a.png"}\n', "\nnotes"])
def test_another_programs_file_is_left_alone(name, content):
    Path(name).write_text(content)
    with pytest.raises(ValueError, match=rf"{name}, line \d: not written by inksift batch"):
        Output({MAIN: open_table(Path(name))}, "model=m")
    assert Path(name).read_text() == content


def test_links_are_followed_and_what_cannot_be_read_gets_a_row(monkeypatch):
    make({"scans/a.png": "1", "elsewhere/b.png": "2", "scans/closed/c.png": "3", os.fsdecode(b"scans/\xe9.png"): "4"})
    for link, target in {"linked": "../elsewhere", "again": ".", "loop.pdf": "loop.pdf", "gone": "nowhere"}.items():
        Path("scans", link).symlink_to(target)
    os.mkfifo("scans/pipe.pdf")
    listing = Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listing(path / "denied" if path.name == "closed" else path))
    assert run("out.csv") == {"answered": 3, "failed": 4} and run("out.csv") == {"done": 3, "failed": 4}
    failed = [Path(row["file"]).name for row in rows_of("out.csv") if row["error"].startswith(row["file"])]
    assert failed == ["closed", "gone", "loop.pdf", "pipe.pdf"] and len(rows_of("out.csv")) == 7
