import os

# Read when huggingface_hub is first imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_DATASETS_OFFLINE"] = "1"

import functools
import http.server
import json
import socket
import threading

import hypothesis
import pytest
import uvicorn
from transformers import AutoModelForImageTextToText, AutoProcessor

from inksift.cli.main import main

from . import tiny_families, tiny_models
from .browser import start_browser

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """The folder of a tiny checkpoint, by its name in `tiny_models` or `tiny_families`."""

    @functools.cache
    def folder(name):
        path = tmp_path_factory.mktemp(name) / "model"
        getattr(tiny_models, f"save_{name}", functools.partial(tiny_families.save_family, name))(path)
        return path

    return folder


@pytest.fixture
def checkpoint(checkpoints, name):
    """This and the next three are of the model that the test's parameter `name` gives."""
    return checkpoints(name)


@pytest.fixture
def model(checkpoint):
    return AutoModelForImageTextToText.from_pretrained(checkpoint, dtype="float32")


@pytest.fixture
def processor(checkpoint):
    return AutoProcessor.from_pretrained(checkpoint)


@pytest.fixture
def inputs(processor):
    return tiny_models.encode(processor, [tiny_models.draw_page()], ["Total?"])


@pytest.fixture
def page_file(tmp_path):
    tiny_models.draw_page().save(tmp_path / "page.png")
    return tmp_path / "page.png"


@pytest.fixture
def file_server(tmp_path):
    """The loopback URL of `tmp_path`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def serve():
    """Gives an app a loopback URL."""
    running = []

    def start(app):
        server, listener = (
            uvicorn.Server(uvicorn.Config(app, log_level="error")),
            socket.create_server(("127.0.0.1", 0)),
        )
        running.append((server, thread := threading.Thread(target=server.run, args=([listener],), daemon=True)))
        thread.start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    yield start
    for server, thread in running:
        server.should_exit = server.force_exit = True
        thread.join(10)


@pytest.fixture(scope="module")
def browser():
    with start_browser() as driver:
        yield driver


@pytest.fixture
def run(capsys, checkpoints):
    def run(command, *arguments, model="stock_idefics3"):
        folder = checkpoints(model)
        capsys.readouterr()
        try:
            status = main([command, "--model", str(folder), "--dtype", "float32", *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def data(tmp_path):
    with (tmp_path / "questions.jsonl").open("w") as file:
        for seed in range(2):
            tiny_models.draw_page(seed=seed).save(tmp_path / f"{seed}.png")
            print(json.dumps({"image": f"{seed}.png", "question": "Total?", "answers": ["8"]}), file=file)
    return tmp_path
