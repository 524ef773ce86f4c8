"""The forms in which a document may come, and downloads that go wrong."""

import base64
import contextlib
import gzip
import http.server
import io
import os
import threading
import time

import numpy as np
import pytest
import torch
from PIL import Image

import inksift
from inksift.documents.document import DocumentOptions, load_page, open_document

from .shared_cases import about
from .tiny_models import draw_page

PAGE = draw_page()
PAGE.save(_file := io.BytesIO(), "PNG")
PNG, PIXELS = _file.getvalue(), np.array(PAGE)
FORMS = {
    "bytes": PNG,
    "file just written": _file,
    "base64": base64.b64encode(PNG).decode(),
    "base64 in lines": base64.encodebytes(PNG).decode(),
    "data URL": f"data:application/octet-stream;base64,{base64.b64encode(PNG).decode()}",
    "array": PIXELS,
    "grey array": PIXELS[..., 0],
    "floats": PIXELS / 255,
    "long integers": PIXELS.astype(int),
    "tensor": torch.tensor(PIXELS).permute(2, 0, 1),
    "batch of one": torch.tensor(PIXELS / 255, requires_grad=True).permute(2, 0, 1)[None],
    "list of one": [PNG],
}


@pytest.fixture(scope="module")
def qa(checkpoints):
    return inksift.pipeline(checkpoints("idefics3"), dtype="float32", max_new_tokens=2)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answer(qa, form):
    assert qa(FORMS[form], "Total?") == qa(PAGE, "Total?")


def test_open_file_stays_open_and_in_place(page_file):
    with page_file.open("rb") as file:
        file.seek(5)
        assert load_page(file).tobytes() == PAGE.tobytes() and file.tell() == 5
    with page_file.open() as file, pytest.raises(ValueError, match=r"page\.png: is open as text"):
        load_page(file)


def test_list_of_pages_is_one_document_and_takes_a_list_of_questions(qa, tmp_path):
    pages, questions = [draw_page(seed=seed) for seed in range(3)], ["Total?", "Who?"]
    pages[0].save(tmp_path / "scan.tiff", save_all=True, append_images=pages[1:])
    expected = [qa(tmp_path / "scan.tiff", question, top_k=3) for question in questions]
    assert qa(pages, questions, top_k=3) == about(expected) == qa({"image": pages, "question": questions}, top_k=3)
    with pytest.raises(ValueError, match=r"image \(item 2\): not a readable"):
        qa([PAGE, b"Dear reader"], "Total?")


@pytest.mark.parametrize(
    "source",
    ["QUJD" * 9000, "data:text/plain," + "x" * 9000, "%PDF-1.7 " * 9000, b"x" * 9000, np.full((99, 99), -1.0), []],
    ids=["base64", "data URL", "text", "bytes", "array", "no pages"],
)
def test_error_never_quotes_the_document(qa, source):
    with pytest.raises(ValueError) as caught:
        qa(source, "Total?")
    assert len(str(caught.value)) + len(str(caught.value.__cause__)) < 300


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n"
        body, zipped = self.server.body, gzip.compress(self.server.body)
        at_once, dripped = {
            "/gzip": (head % len(zipped) + b"Content-Encoding: gzip\r\n\r\n" + zipped, b""),
            "/cut": (head % (len(body) + 9) + b"\r\n" + body, b""),
            "/drip": (head % 9999 + b"\r\n", b"x" * 9999),
            "/drip-headers": (head % 0, b"x" * 9999),
        }.get(self.path, (head % len(body) + b"\r\n" + body, b""))
        with contextlib.suppress(ConnectionError):
            self.wfile.write(at_once)
            for byte in dripped:
                self.wfile.write(bytes([byte]))
                time.sleep(0.02)


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.body, server.url = [], PNG, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("path", ["gzip", "reçu de mai.png"])
def test_ordinary_urls(server, path):
    assert load_page(f"{server.url}/{path}").tobytes() == PAGE.tobytes()


@pytest.mark.parametrize(("path", "cause"), [("cut", "failed"), ("drip", "too slow"), ("drip-headers", "too slow")])
def test_bad_download_ends_with_its_cause(server, path, cause):
    with (
        pytest.raises(OSError, match=f"{path}: .*{cause}"),
        open_document(f"{server.url}/{path}", DocumentOptions(timeout=0.5)),
    ):
        pass


@pytest.mark.parametrize("command", ["ask", "explain"])
def test_commands_read_a_url_or_a_pipe_once(run, server, tmp_path, command):
    Image.open(_file).save(scan := io.BytesIO(), "TIFF", save_all=True, append_images=[draw_page(seed=1)])
    server.body, flags = scan.getvalue(), ["--max-new-tokens", 2, *["-o", tmp_path / "a.png"] * (command == "explain")]
    status, answer, _ = run(command, f"{server.url}/scan", "Total?", *flags)
    assert (status, server.paths) == (0, ["/scan"])
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[server.body], daemon=True).start()
    assert run(command, pipe, "Total?", *flags)[:2] == (0, answer)


def test_empty_array_is_refused():
    with pytest.raises(ValueError, match="image: is 5 x 0"):
        load_page(np.zeros((0, 5), np.uint8))
