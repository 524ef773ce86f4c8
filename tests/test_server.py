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

import httpx
import pytest
from PIL import Image

import inksift
from inksift.cli import serve as serve_command
from inksift.cli.main import main
from inksift.readers.server import ServerReader
from inksift.serving.forms import Limits
from inksift.serving.service import build_service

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
        mock.headers.append(str(self.headers))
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
    monkeypatch.setenv("INKSIFT_API_KEY", KEY)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies, server.keys, server.gate = [], [], set(), lambda: None
        server.headers = []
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


def reply(content, tokens=(), finish_reason="stop", **message):
    steps = [{"token": token, "logprob": step} for token, step in tokens]
    choice = {"message": {"role": "assistant", "content": content} | message, "finish_reason": finish_reason}
    return 200, {"choices": [choice | ({"logprobs": {"content": steps}} if steps else {})]}


THOUGHT = [("<think>", -9), ("2 amounts, so 86.20", -70), ("</think>", -1)]
ANSWER = [(" 86", -0.5), (".20", -0.25)]


@pytest.mark.parametrize(
    ("given", "score"),
    [
        (reply("<think>2 amounts, so 86.20</think> 86.20", THOUGHT + ANSWER), math.exp(-0.75)),
        (reply("2 amounts, so 86.20</think> 86.20", THOUGHT[1:] + ANSWER), math.exp(-0.75)),
        (reply("86.20", THOUGHT + ANSWER, reasoning="2 amounts, so 86.20"), math.exp(-0.75)),
        (reply("86.20", ANSWER, reasoning_content="2 amounts"), math.exp(-0.75)),
        (reply("86.20", [("token_id:7", -70), ("token_id:8", -1)], reasoning="2 amounts"), None),
    ],
)
def test_a_thought_is_no_part_of_the_answer_or_its_score(qa, mock, given, score):
    mock.replies = [given] * 9
    assert [(each["answer"], each["score"]) for each in qa(PAGE, "Total?")] == [("86.20", score)]
    assert str(qa.extract(PAGE, {"total": "amount"})["fields"]["total"]["value"]) == "86.20"
    asked = mock.requests[0]
    assert (asked["reasoning_effort"], asked["chat_template_kwargs"]) == ("none", {"enable_thinking": False})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (reply("", finish_reason="length", reasoning="Let me"), "limit of 64 tokens"),
        (reply("<think>2 amounts", finish_reason="length"), "limit of 64 tokens"),
        (reply(None), "no answer.*from 64"),
        (reply("86", finish_reason="content_filter"), "content filter"),
        (reply(None, refusal="I cannot help"), "refused to answer: I cannot help"),
    ],
)
def test_a_reply_without_an_answer_is_an_error(qa, mock, page_file, given, cause):
    mock.replies = [given] * 9
    with pytest.raises(OSError, match=cause):
        qa(PAGE, "Total?")
    flags = f"--schema receipt -o {page_file.with_name('o.csv')} --model served --base-url {mock.url} --strict"
    assert main(f"extract {page_file} {flags}".split()) == 1


def test_preferences_that_a_server_refuses_are_dropped_once_and_the_caller_s_own_never(qa, mock):
    refusals = [
        "Unknown parameter: 'chat_template_kwargs'.",
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        "Unsupported value: 'temperature' does not support 0 with this model.",
        "Unsupported value: 'reasoning_effort' does not support 'none' with this model.",
        "Logprobs are not supported",
    ]
    mock.replies = [(400, {"error": {"message": each}}) for each in refusals]
    assert qa(PAGE, "Total?")[0]["answer"] == qa(PAGE, "Date?")[0]["answer"] == "86.20" and len(mock.requests) == 7
    assert mock.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}
    mock.replies = [(400, {"error": refusals[2]})]
    with pytest.raises(OSError, match="temperature"):
        qa(PAGE, "Total?", temperature=0.5)


def test_a_request_that_fails_anyway_teaches_nothing(qa, mock):
    mock.replies = [(400, {"error": "Bad picture in {'logprobs': True}"}), (400, {"error": "Bad picture"})]
    with pytest.raises(OSError, match="Bad picture"):
        qa(PAGE, "Total?")
    assert qa(PAGE, "Total?") and mock.requests[-1]["logprobs"]


@pytest.mark.parametrize("tokens", [(), [("", -0.01)]])
@pytest.mark.parametrize("nothing", ["Not found", "N/A", "The total is not shown on this page.", "No total found"])
def test_a_page_that_has_no_answer_loses_to_one_that_has(mock, nothing, tokens):
    mock.replies = [reply(nothing, tokens), reply("$86.20", tokens and ANSWER)]
    (best,) = inksift.pipeline("served", base_url=mock.url, concurrency=1)([PAGE, PAGE], "Total?")
    assert (best["answer"], best["page"]) == ("$86.20", 2)


def test_what_belongs_to_an_account_at_openai_goes_only_there(mock, monkeypatch):
    monkeypatch.delenv("INKSIFT_API_KEY")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private\nauthorization: Bearer private")
    inksift.pipeline("served", base_url=mock.url)(PAGE, "Total?")
    inksift.pipeline("served", base_url=mock.url, api_key="own")(PAGE, "Total?")
    assert "private" not in "".join(mock.headers) and "Bearer own" in mock.keys
    # No request is made to any of these.
    hosts = (
        "https://api.openai.com",
        "https://eu.api.openai.com",
        "http://api.openai.com",
        "https://api.openai.com.test",
    )
    keys = [ServerReader("served", f"{each}/v1")._client.api_key for each in hosts]
    assert [each == "private" for each in keys] == [True, True, False, False]


def test_the_service_keeps_its_own_key_from_the_model_s_server(mock, monkeypatch, serve, page_file):
    def ask(app, listener):
        listener.close()
        form = {"files": {"file": page_file.read_bytes()}, "data": {"question": "Total?"}}
        assert httpx.post(f"{serve(app)}/ask", headers={"X-API-Key": KEY}, timeout=60, **form).status_code == 200

    monkeypatch.setattr(serve_command, "_run", ask)
    assert main(f"serve --port 0 --workers 0 --model served --base-url {mock.url}".split()) == 0
    assert len(mock.headers) == 1 and KEY not in mock.headers[0]


def test_the_service_sends_a_server_no_more_pages_than_its_limit(mock, serve):
    PAGE.save(scan := io.BytesIO(), "TIFF", save_all=True, append_images=[PAGE] * 21)
    url = serve(build_service(inksift.pipeline("served", base_url=mock.url, num_workers=0, ocr=False), Limits()))
    for route, form in (("ask", {"question": "Total?"}), ("extract", {"schema": "receipt"})):
        found = httpx.post(f"{url}/{route}", files={"file": scan.getvalue()}, data=form, timeout=60)
        assert found.status_code == 422 and "at most 20 pages" in found.text and not mock.requests


def test_commands_pass_on_the_key_and_further_fields_and_write_neither_down(mock, data):
    flags = ["--model", "served", "--base-url", mock.url, "--api-key", "sk-given", "--extra-body"]
    flags += ['{"top_k": 1, "logprobs": null, "max_completion_tokens": 900}']
    assert main(["ask", str(data / "0.png"), "Total?", *flags]) == 0
    assert main(["eval", str(data), *flags, "--predictions", str(data / "p.jsonl"), "--report", str(data / "r")]) == 0
    assert main(["batch", str(data / "0.png"), "-q", "Total?", "-o", str(data / "o.csv"), *flags]) == 0
    assert all(each["top_k"] == 1 and not each.keys() & {"logprobs", "max_tokens"} for each in mock.requests)
    assert mock.keys == {"Bearer sk-given"}
    assert not any(b"sk-given" in each.read_bytes() for each in data.rglob("*") if each.is_file())
    with pytest.raises(SystemExit):
        main(["ask", str(data / "0.png"), "Total?", "--api-key", "sk-given"])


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
    assert len(qa(PAGE, ["A?", "B?", "C?", "D?"])) == len(qa([PAGE] * 4, "A?", top_k=9, ocr=False)) == 4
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
    monkeypatch.delenv("INKSIFT_API_KEY", raising=False)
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
