"""huggingface_hub reads its endpoint when it is imported, so these tests run in subprocesses."""

import json
import os
import re
import subprocess
import sys
import threading

import peft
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


LOAD_AS_TOLD = """
import urllib.request, os, inksift
mark = lambda: urllib.request.urlopen(os.environ["HF_ENDPOINT"] + "/me/base").close()
options = {"revision": "v2", "subfolder": "inner", "token": "hf_mine", "cache_dir": "mine", "device_map": "cpu"}
qa = inksift.pipeline("me/tuned", **options, attn_implementation="eager", torch_dtype="bfloat16")
print(qa.model.dtype, qa.model.config._attn_implementation, qa.model.active_adapters())
mark()
inksift.pipeline("me/tuned", **options, local_files_only=True)
"""


def test_pipeline_loads_as_its_arguments_say(hub, python, checkpoints, tmp_path):
    base = checkpoints("idefics3")
    adapter = peft.LoraConfig(target_modules=["v_proj"], revision="v1")
    peft.get_peft_model(
        transformers.AutoModelForImageTextToText.from_pretrained(base), adapter, revision="v1"
    ).save_pretrained(tmp_path / "a")
    hub.files["me/base"] = {path.name: path.read_bytes() for path in base.iterdir()}
    hub.files["me/tuned"] = {
        f"inner/{path.name}": path.read_bytes().replace(bytes(base), b"me/base") for path in (tmp_path / "a").iterdir()
    }
    result = python("-c", LOAD_AS_TOLD)
    assert result.stdout == "torch.bfloat16 eager ['default']\n", result.stderr
    *requests, last = hub.requests
    assert last == ("/me/base", None), "local_files_only made a request"
    # bitsandbytes, which PEFT imports if it is there, looks for kernels of its own on the Hub.
    requests = [(path, token) for path, token in requests if "/me/" in path]
    # The stock tokenizer lists a repository's files with the stored token, whichever it is given.
    assert {token for path, token in requests if "recursive=true" not in path} == {"Bearer hf_mine"}
    named = {
        re.search(r"me/(\w+)/\w+/(main|v\d)", path).groups() for path, _ in requests if re.search(r"/(main|v\d)", path)
    }
    assert named == {("base", "v1"), ("tuned", "v2")}
    assert not list(tmp_path.glob("hf/hub/models*"))


CONVERT_OFFLINE = """
import huggingface_hub, sys
from inksift.cli.main import main
huggingface_hub.snapshot_download("me/base", ignore_patterns="README.md")
print(main(["convert", "idefics3", "me/gated", "out"]))
huggingface_hub.constants.HF_HUB_OFFLINE = True
print(main(["convert", "idefics3", "me/base", "out"]))
"""


def test_gated_model_and_licence_out_of_reach_are_called_so(hub, python, checkpoints, tmp_path):
    hub.files["me/base"] = {path.name: path.read_bytes() for path in checkpoints("stock_idefics3").iterdir()}
    hub.files["me/base"]["README.md"] = b"---\nlicense: mit\n---\n"
    result = python("-c", CONVERT_OFFLINE)
    assert result.stdout.split() == ["1", "0"] and "me/gated: is a gated model" in result.stderr, result.stderr
    assert all("could not be fetched" in text for text in (result.stderr, (tmp_path / "out/README.md").read_text()))
