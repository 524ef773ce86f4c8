import os

# Read when huggingface_hub is first imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import functools
import http.server
import threading

import hypothesis
import pytest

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


@pytest.fixture(scope="session", params=tiny_models.MODELS)
def checkpoint(request, checkpoints):
    return checkpoints(request.param)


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
