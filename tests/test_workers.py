"""Pages are prepared in other processes, which take the fall for a bad file."""

import ctypes
import functools
import io
import json
import operator
import os
import signal
import subprocess
import sys
import time
import warnings

import psutil
import pytest

import inksift
from inksift import Sheet
from inksift.documents import workers
from inksift.documents.document import DocumentOptions
from inksift.documents.workers import Workers
from inksift.jobs import batch
from inksift.jobs.listing import list_files
from inksift.jobs.output import MAIN, Output
from inksift.sifting.prepare import prepare_page
from inksift.tables.text_tables import open_table

from .scripted_reader import Batching, marked_page
from .tiny_models import draw_page
from .typed_pdfs import typed_pdf


class Fatal(Batching):
    """Its sheets end the process that makes them, by the colour of the page's corner."""

    def sheet_maker(self, options):
        # A worker gets this function by value, and so imports no test.
        def make_sheet(page, ink):
            number = page.getpixel((0, 0))[0]
            if number == 1:
                ctypes.string_at(0)
            if number == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            if number == 5:
                time.sleep(600)
            return Sheet.of_page(page)

        return make_sheet


def test_a_crash_a_kill_and_a_hang_cost_one_row_each(tmp_path, monkeypatch):
    for number in range(7):
        marked_page(number).save(tmp_path / f"{number}.png")
    monkeypatch.setattr(workers, "STEP_SECONDS", 15)
    job = batch.QuestionJob(["8"], Output({MAIN: open_table(output := tmp_path / "out.jsonl")}, "model=m"))
    qa = inksift.pipeline(Fatal(), num_workers=2)
    counts = batch.run_job(job, list_files([tmp_path]).files, batch.local_runner(lambda: qa))
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert +counts == {"answered": 4, "failed": 3} and [row["answer"] for row in rows[::2]] == ["8"] * 4
    assert [row["error"] for row in rows[1::2]] == [
        f"{tmp_path / '1.png'}: reading it crashed, or ran out of memory",
        f"{tmp_path / '3.png'}: reading it crashed, or ran out of memory",
        f"{tmp_path / '5.png'}: a page took more than the limit of 15 seconds to prepare",
    ]


def test_a_worker_that_was_killed_while_idle_costs_nothing(page_file):
    with Workers(1).open(page_file, DocumentOptions()) as apply:
        os.kill(first := apply(lambda _: os.getpid()), signal.SIGKILL)
        assert apply(lambda _: os.getpid()) not in (first, os.getpid())


def test_workers_see_every_form_of_a_file_under_its_own_name(tmp_path, file_server, monkeypatch):
    (tmp_path / "two.pdf").write_bytes(content := typed_pdf(["first", "second"]))
    pool = Workers(1)
    with pool.open(content, DocumentOptions()) as apply:
        apply(operator.methodcaller("outline"))
    # The worker has started in another folder by now.
    monkeypatch.chdir(tmp_path)
    with open("two.pdf", "rb") as file:
        for source in ("two.pdf", f"{file_server}/two.pdf", file, io.BytesIO(content), f"/dev/fd/{file.fileno()}"):
            with pool.open(source, DocumentOptions()) as apply:
                assert apply(operator.methodcaller("texts", [2])) == ["second"]
    with (
        pytest.raises(ValueError, match=r"^two\.pdf: has no page 3"),
        pool.open("two.pdf", DocumentOptions(3)) as apply,
    ):
        apply(operator.methodcaller("outline"))


def test_a_workers_warning_reaches_the_caller(page_file):
    with Workers(1).open(page_file, DocumentOptions()) as apply, pytest.warns(UserWarning, match="no such font"):
        apply(lambda _: warnings.warn("no such font", stacklevel=1))


@pytest.mark.parametrize("name", ["idefics3", "docowl", "qwen2_vl"])
def test_workers_give_the_same_answers_and_load_no_torch(checkpoint, tmp_path):
    for seed in range(3):
        pages = [draw_page(seed=seed + 3 * more) for more in range(1 + 2 * seed)]
        pages[0].save(tmp_path / f"{seed}.pdf", save_all=True, append_images=pages[1:])
    qa = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=2, cached_pages=0, return_box=True, batch_size=1)
    requests = [{"image": tmp_path / f"{seed}.pdf", "question": "Total?"} for seed in range(3)]
    assert qa(requests, num_workers=1) == [qa(each) for each in requests]
    make_sheet = qa.reader.sheet_maker(qa.query().reading)
    workers._idle_workers(os.getpid()).clear()
    with Workers(1).open(tmp_path / "0.pdf", DocumentOptions()) as apply:
        assert apply(functools.partial(prepare_page, 1, make_sheet, None, True)).sheet
        assert apply(lambda _: {"torch", "transformers"} & sys.modules.keys()) == set()


SCRIPT = """
import sys, time, psutil, inksift

class Echo(inksift.Reader):
    def read(self, sheet, questions, options):
        return [[inksift.Reading(question)] for question in questions]

qa = inksift.pipeline(Echo())
print(qa(sys.argv[1], "one")[0]["answer"], len(psutil.Process().children()))
results = qa([{"image": sys.argv[1], "question": str(at), "rotate": 90 * at} for at in range(3)])
print(*(best["answer"] for (best,) in results), bool(psutil.Process().children()))
print("done", flush=True)
time.sleep(600)
"""


def test_a_script_needs_no_guard_one_question_starts_no_worker_and_none_outlives_a_kill(page_file, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script, page_file], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert [process.stdout.readline() for _ in range(3)] == ["one 0\n", "0 1 2 True\n", "done\n"]
            children = psutil.Process(process.pid).children()
        finally:
            process.kill()
    _, left = psutil.wait_procs(children, timeout=5)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in left)


LATE = """
import multiprocessing, sys, threading, time, inksift

class Echo(inksift.Reader):
    def read(self, sheet, questions, options):
        return [[inksift.Reading(question)] for question in questions]

def ask(word):
    requests = [{"image": sys.argv[1], "question": word, "rotate": turn} for turn in (0, 90)]
    print(*(best["answer"] for (best,) in qa(requests)), flush=True)

qa = inksift.pipeline(Echo())
ask("main")
(fork := multiprocessing.get_context("fork").Process(target=ask, args=["fork"])).start()
fork.join(30)
print(fork.exitcode)
threading.Thread(target=lambda: threading.main_thread().join() or ask("late")).start()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_and_a_thread_that_outlives_the_main_one_get_their_answers(page_file):
    result = subprocess.run([sys.executable, "-c", LATE, page_file], capture_output=True, text=True, timeout=200)
    assert result.stdout.splitlines() == ["main main", "fork fork", "0", "late late"], result.stderr


def test_bad_numbers_are_named(page_file):
    for setting in ({"num_workers": -1}, {"batch_size": 0}):
        with pytest.raises(ValueError, match=f"{next(iter(setting))} must be a whole number"):
            inksift.pipeline(Batching())(page_file, "Total?", **setting)


def test_a_worker_that_loads_something_large_is_kept(page_file):
    def hold(megabytes, document):
        sys.held = b"x" * megabytes * 10**6
        # loky looks at a worker's memory at most once a second.
        time.sleep(1.1)
        return os.getpid()

    with Workers(1).open(page_file, DocumentOptions()) as apply:
        assert len({apply(functools.partial(hold, megabytes)) for megabytes in (0, 400, 0)}) == 1
