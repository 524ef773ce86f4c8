import os

# Read when huggingface_hub is first imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_DATASETS_OFFLINE"] = "1"

import functools
import http.server
import threading

import hypothesis
import pytest
from transformers import AutoModelForImageTextToText, AutoProcessor

from . import tiny_models

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """The folder of a tiny checkpoint, by its name in `tiny_models`."""

    @functools.cache
    def folder(name):
        path = tmp_path_factory.mktemp(name) / "model"
        getattr(tiny_models, f"save_{name}")(path)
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
