import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import inksift
from inksift.extraction.record import jsonable
from inksift.readers.chat import ChatReader
from inksift.serving.forms import Limits
from inksift.serving.service import build_service

from .commands import wait_for
from .scripted_reader import Batching, Gated, Scripted, marked_page
from .tiny_models import draw_page
from .typed_pdfs import typed_pdf


def png(page):
    page.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


PAGE = png(marked_page(0))


def post(url, content=PAGE, timeout=60, headers=None, **fields):
    fields = {"question": "total"} | fields if url.endswith("/ask") else fields
    return httpx.post(url, files={"file": ("scan.png", content)}, data=fields, timeout=timeout, headers=headers)


def in_hand(url, count):
    for _ in range(600):
        if f"inksift_queue {count}.0" in httpx.get(f"{url}/metrics").text:
            return True
        time.sleep(0.05)
    return False


def test_replies_are_the_pipeline_s_own_and_a_repeated_page_is_cached(serve, checkpoints, monkeypatch):
    qa, page = inksift.pipeline(checkpoints("idefics3"), dtype="float32", max_new_tokens=3), png(draw_page())
    prefills, prefill = [], ChatReader._prefill
    monkeypatch.setattr(ChatReader, "_prefill", lambda *arguments: prefills.append(1) or prefill(*arguments))
    url = serve(build_service(qa, Limits()))
    assert post(f"{url}/ask", page, return_box="true").json() == qa(page, "total", return_box=True)
    assert post(f"{url}/ask", page, question=["Who?", "total"]).json() == qa(page, ["Who?", "total"])
    assert len(prefills) == 1
    assert post(f"{url}/extract", page, schema="tip: amount").json() == jsonable(qa.extract(page, {"tip": "amount"}))
    assert "question" in json.dumps(httpx.get(f"{url}/openapi.json").json()["paths"]["/ask"])


def test_bad_requests_get_a_status_and_a_cause(serve, tmp_path, file_server):
    url = serve(build_service(inksift.pipeline(Scripted({"total": "8"})), Limits(megabytes=1, pages=2)))
    (tmp_path / "own.yaml").write_text("total: amount")
    (tmp_path / "page.png").write_bytes(PAGE)
    named = [
        {"file": (None, place), "question": (None, "total")}
        for place in (str(tmp_path / "page.png"), f"{file_server}/page.png")
    ]
    chunked = {
        "content": iter(
            [b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n', bytes(1_100_000)]
        )
    }
    replies = [
        (422, "scan.png: not a readable", post(f"{url}/ask", b"words")),
        (422, "limit of 2 pages", post(f"{url}/ask", typed_pdf(["a", "b", "c"]))),
        (422, "the question is empty", post(f"{url}/ask", question=" ")),
        (422, "reranker", post(f"{url}/ask", reranker=str(tmp_path))),
        (422, "schema: must have a line", post(f"{url}/extract", schema=str(tmp_path / "own.yaml"))),
        *((422, "file: must be an upload", httpx.post(f"{url}/ask", files=each)) for each in named),
        (422, "multipart", httpx.post(f"{url}/ask", json={})),
        (413, "1 MB", post(f"{url}/ask", bytes(1_100_000))),
        (
            413,
            "1 MB",
            httpx.post(f"{url}/ask", headers={"content-type": "multipart/form-data; boundary=x"}, **chunked),
        ),
        (404, "Not Found", httpx.get(f"{url}/other")),
    ]
    for status, cause, reply in replies:
        assert reply.status_code == status and cause in reply.json()["error"], reply.text
    assert 'inksift_requests_total{route="/ask",status="413"} 2.0' in httpx.get(f"{url}/metrics").text


def test_a_large_upload_never_touches_the_disk(serve, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    url = serve(build_service(inksift.pipeline(Scripted({"total": "8"})), Limits()))
    assert post(f"{url}/ask", PAGE + bytes(3_000_000)).json()[0]["answer"] == "8"


def test_a_key_guards_all_but_health(serve):
    url = serve(build_service(inksift.pipeline(Scripted({"total": "8"})), Limits(), "k3y"))
    keys = [None, {"Authorization": "Bearer other"}, {"Authorization": "Bearer k3y"}, {"X-API-Key": "k3y"}]
    assert [post(f"{url}/ask", headers=each).status_code for each in keys] == [401, 401, 200, 200]
    assert [httpx.get(f"{url}/{route}").status_code for route in ("health", "metrics")] == [200, 401]


def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(serve):
    reader = Gated({"total": "8"})
    url = serve(build_service(inksift.pipeline(reader), Limits(queue=2)))
    with ThreadPoolExecutor(2) as clients:
        first = clients.submit(post, f"{url}/ask")
        assert reader.started.acquire(timeout=30)
        with pytest.raises(httpx.ReadTimeout):
            post(f"{url}/ask", question="abandoned", timeout=httpx.Timeout(30, read=0.3))
        assert in_hand(url, 1)
        second = clients.submit(post, f"{url}/ask")
        assert in_hand(url, 2) and post(f"{url}/ask").status_code == 429
        reader.gate.release(2)
        assert first.result().status_code == second.result().status_code == 200
    assert reader.asked == ["total", "total"]


def test_the_command_binds_loopback_and_finishes_its_work_on_sigterm(checkpoints):
    command = [sys.executable, "-m", "inksift", "serve", "--model", checkpoints("idefics3"), "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "INKSIFT_API_KEY"}
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server,
        ThreadPoolExecutor(1) as client,
    ):
        try:
            url = server.stdout.readline().split()[-1]
            reply = client.submit(post, f"{url}/ask", question=[f"Question {n}?" for n in range(8)])
            assert url.startswith("http://127.0.0.1:") and in_hand(url, 1)
            server.send_signal(signal.SIGTERM)
            assert len(reply.result().json()) == 8 and server.wait(60) == 0
        finally:
            server.kill()


def test_clients_share_batches_and_a_bad_file_does_not_wait_for_them(serve):
    reader = Batching()
    url, gate = serve(build_service(qa := inksift.pipeline(reader), Limits())), threading.Event()
    qa.engine.call(lambda: gate.wait(60), qa.query().reading)
    with ThreadPoolExecutor(4) as clients:
        replies = [clients.submit(post, f"{url}/ask", question=str(number)) for number in range(4)]
        wait_for(lambda: len(qa.engine._waiting) == 4)
        # This one has a good header, and fails only when its page is drawn.
        assert post(f"{url}/ask", PAGE[:-200]).status_code == 422 and not reader.sizes
        gate.set()
        assert [reply.result().json()[0]["answer"] for reply in replies] == list("0123") and reader.sizes == [4]
