"""A model behind a server: a mock for what goes wrong, and `transformers serve` for the real protocol."""

import base64
import http.server
import io
import json
import math
import os
import socket
import subprocess
import sys
import threading
import time
import traceback

import pytest
from PIL import Image

import inksift
from inksift.cli.main import main

from .commands import table_rows
from .tiny_models import draw_page

PAGE, KEY = draw_page(), "sk-secret-123"
CHOICE = {"message": {"role": "assistant", "content": " 86.20."}, "finish_reason": "stop"}
SCORED = CHOICE | {"logprobs": {"content": [{"token": "8", "logprob": -0.5}, {"token": "6", "logprob": -0.25}]}}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server
        mock.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        mock.keys.add(self.headers["Authorization"])
        mock.gate()
        status, reply = (
            mock.replies.pop(0) if mock.replies else (200, {"choices": [SCORED], "usage": {"prompt_tokens": 321}})
        )
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(body), "Retry-After-Ms": 1}
        for name, value in (headers | {"Location": "/elsewhere"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies, server.keys, server.gate = [], [], set(), lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def qa(mock):
    return inksift.pipeline("served", base_url=mock.url)


def test_server_gets_the_sheet_and_gives_the_score_and_the_tokens(qa, mock):
    (best,) = qa(PAGE, "Total?", instruction="", max_new_tokens=9)
    assert (best["answer"], best["score"], best["compression"]["tokens"]) == ("86.20", math.exp(-0.75), 321)
    ((picture, text),) = [request["messages"][0]["content"] for request in mock.requests]
    sent = Image.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].partition(",")[2])))
    assert sent.tobytes() == inksift.sift(PAGE).image.tobytes() and text["text"] == "Total?"
    assert (mock.requests[0]["model"], mock.requests[0]["max_tokens"], mock.keys) == ("served", 9, {f"Bearer {KEY}"})


def test_score_is_none_without_log_probabilities(qa, mock):
    mock.replies = [(422, {"error": "Unsupported fields: logprobs"}), *[(200, {"choices": [CHOICE]})] * 4]
    assert [(each["answer"], each["score"]) for each in qa([PAGE, PAGE], "Total?", pages=1)] == [("86.20", None)]
    assert [each["page"] for each in qa([PAGE, PAGE], "Total?", top_k=2)] == [1, 2]
    assert ["logprobs" in request for request in mock.requests] == [True, False, False, False]
    with pytest.raises(ValueError, match="min_score needs scores"):
        qa(PAGE, "Total?", min_score=0.5)


def test_busy_or_failing_server_is_tried_again(qa, mock):
    mock.replies = [(429, {}), (500, {})]
    assert qa(PAGE, "Total?")[0]["answer"] == "86.20" and len(mock.requests) == 3


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([(500, {})] * 3, "500"),
        ([(401, {"error": f"Wrong key {KEY}"})], "Wrong key"),
        ([(200, {"choices": []})], "no answer"),
        ([(200, b"")], "Expecting value|no answer"),
        ([(307, {})], "307"),
    ],
)
def test_failure_names_the_server_and_never_the_key(qa, mock, replies, cause):
    mock.replies = list(replies)
    with pytest.raises(OSError, match=f"served at {mock.url}: .*({cause})") as caught:
        qa(PAGE, "Total?")
    assert len(mock.requests) == len(replies) and KEY not in "".join(traceback.format_exception(caught.value))


def test_server_that_hangs_times_out(mock):
    mock.gate = (released := threading.Event()).wait
    with pytest.raises(OSError, match="timed out"):
        inksift.pipeline("served", base_url=mock.url, timeout=0.2, max_retries=0)(PAGE, "Total?")
    released.set()


def test_what_a_server_cannot_do_is_refused_before_a_page_is_sent(qa, mock):
    for name, setting in (("tokencorr", {"compression": "tokencorr"}), ("num_beams", {"num_beams": 2})):
        with pytest.raises(ValueError, match=name):
            qa(PAGE, "Total?", **setting)
    assert not mock.requests


def test_questions_pages_and_files_are_in_flight_together(qa, mock, tmp_path):
    mock.gate = threading.Barrier(4, timeout=30).wait
    assert len(qa(PAGE, ["A?", "B?", "C?", "D?"])) == len(qa([PAGE] * 4, "A?", top_k=9)) == 4
    for seed in range(4):
        draw_page(seed=seed).save(tmp_path / f"{seed}.png")
    url, output = mock.url.replace("//", "//me:hidden@"), tmp_path / "out.csv"
    assert main(f"batch {tmp_path} -q A? -o {output} --model served --base-url {url} --strict".split()) == 0
    assert len(mock.requests) == 12 and output.read_text().count("86.20") == 4
    assert not any(
        secret.encode() in path.read_bytes() for path in tmp_path.glob("*out*") for secret in (KEY, "hidden")
    )


def test_eval_and_bench_take_a_server(mock, data, capsys):
    flags = ["--model", "served", "--base-url", mock.url, "--downscale", "64"]
    assert main(["eval", str(data), *flags, "--predictions", str(data / "p.jsonl"), "--report", str(data / "r")]) == 0
    assert table_rows(capsys.readouterr().out)["sift"][-1] == "100%" and len(mock.requests) == 4
    assert main(["bench", str(data), *flags[:4], "--max-pages", "1", "--no-warm-up"]) == 0
    assert {"none", "sift"} <= table_rows(capsys.readouterr().out).keys() and len(mock.requests) == 6


def test_real_server_answers_as_the_model_does_in_process(checkpoints, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = str(checkpoints("llava_next"))
    command = f"-m transformers.cli.transformers serve {folder} --host 127.0.0.1 --port {port} --dtype float32"
    with subprocess.Popen([sys.executable, *command.split()], env=os.environ | {"HF_HUB_OFFLINE": "1"}) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            settings = {"compression": "none", "max_new_tokens": 4}
            (served,) = inksift.pipeline(folder, base_url=f"http://127.0.0.1:{port}/v1")(PAGE, "Total?", **settings)
        finally:
            server.kill()
    (own,) = inksift.pipeline(folder, dtype="float32")(PAGE, "Total?", **settings)
    assert served["answer"] == own["answer"] and served["compression"]["tokens"] > own["compression"]["tokens"]
