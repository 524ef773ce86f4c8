"""huggingface_hub reads its endpoint when it is imported, so these tests run in subprocesses."""

import json
import os
import subprocess
import sys
import threading

import pytest
import torch
import transformers

from .loopback_hub import Hub
from .original_docowl import ORACLE
from .tiny_models import VISFOCUS_ORACLE

LOAD_WITHOUT_IMPORT = """
import json, sys, transformers
qa = transformers.pipeline("document-question-answering", model="me/ours", trust_remote_code=True, dtype="float32")
print(json.dumps(qa(sys.argv[1], "Total?", max_new_tokens=3)))
qa.save_pretrained("saved")
"""
ASK_BOTH = """
import sys, inksift
for model in ("me/tuned", "out"):
    print(inksift.pipeline(model)(sys.argv[1], "Total?", max_new_tokens=3))
"""


@pytest.fixture
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def python(hub, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": "hf_dummy", "NO_PROXY": "*"}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return lambda *arguments: subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, cwd=tmp_path, capture_output=True, text=True
    )


@pytest.mark.parametrize("kind", ["docowl", "idefics3", "visfocus"])
def test_round_trip_from_an_id_to_a_process_that_never_imports_inksift(hub, python, checkpoints, page_file, kind):
    oracles = {"docowl": ORACLE / "checkpoint", "visfocus": VISFOCUS_ORACLE / "checkpoint-1"}
    original = oracles.get(kind) or checkpoints("stock_idefics3")
    hub.files["them/original"] = {path.name: path.read_bytes() for path in original.iterdir()}
    pushed = python("-m", "inksift", "convert", kind, "them/original", "out", "--push-to-hub", "me/ours", "--private")
    assert pushed.returncode == 0, pushed.stderr
    assert hub.private["me/ours"]
    assert b"base_model: them/original" in hub.files["me/ours"]["README.md"]

    loaded = python("-c", LOAD_WITHOUT_IMPORT, page_file)
    assert loaded.returncode == 0, loaded.stderr
    saved = page_file.with_name("saved")
    assert sorted(path.name for path in saved.glob("*.py")) == ["inksift_config.py", "inksift_processor.py"]
    for folder in (saved, page_file.with_name("out")):
        qa = transformers.pipeline("document-question-answering", model=str(folder), dtype=torch.float32)
        assert qa(page_file, "Total?", max_new_tokens=3)[0]["answer"] == json.loads(loaded.stdout)[0]["answer"]


def test_private_weights_never_go_to_a_public_repository(hub, python, tmp_path):
    hub.files["me/ours"], hub.private["me/ours"] = {}, False
    arguments = ("convert", "docowl", ORACLE / "checkpoint", "out", "--push-to-hub", "me/ours", "--private")
    result = python("-m", "inksift", *arguments)
    assert result.returncode == 1 and "it exists and is public" in result.stderr
    assert hub.files["me/ours"] == {} and (tmp_path / "out" / "model.safetensors").exists()


def test_adapter_is_pushed_and_answers_by_its_id(hub, python, checkpoints, page_file):
    hub.files["them/stock"] = {path.name: path.read_bytes() for path in checkpoints("stock_idefics3").iterdir()}
    page_file.with_name("rows.jsonl").write_text('{"image": "page.png", "question": "Total?", "answers": ["8"]}')
    flags = "--data rows.jsonl --output-dir out --compression tokencorr --max-steps 2 --learning-rate 0.01"
    flags += " --model them/stock --push-to-hub --hub-model-id me/tuned"
    trained = python("-m", "inksift", "train", *flags.split())
    assert trained.returncode == 0, trained.stderr
    assert not any(name.startswith(("_", "checkpoint")) for name in hub.files["me/tuned"])
    answered = python("-c", ASK_BOTH, page_file)
    assert answered.returncode == 0, answered.stderr
    from_hub, from_folder = answered.stdout.splitlines()
    assert from_hub == from_folder
