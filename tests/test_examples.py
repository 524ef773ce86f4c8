import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

import inksift

from .original_docowl import ORACLE

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_docdownstream_predictions_start_as_the_originals(checkpoints, tmp_path, monkeypatch, capsys):
    case = json.loads((ORACLE / "expected.json").read_text())["cases"][2]
    row = {"image": [case["page"]], "messages": [*case["messages"], {"role": "assistant", "content": "x"}]}
    shutil.copytree(ORACLE / "pages", tmp_path / "pages")
    (tmp_path / "test").mkdir()
    (tmp_path / "test" / "DocVQA_test.jsonl").write_text(json.dumps(row))
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # The oracle is in float32.
    monkeypatch.setattr(sys, "argv", ["", str(checkpoints("oracle_docowl")), str(tmp_path), "DocVQA", "none"])
    runpy.run_path(str(EXAMPLES / "docdownstream_predictions.py"))
    printed = json.loads(capsys.readouterr().out)
    assert printed.pop("model_answer").startswith(case["greedy_text"])
    assert printed == row | {"gt_answer": "x"}


@pytest.mark.parametrize(
    ("name", "script", "data", "steps", "result"),
    [
        ("stock_idefics3", "finetune_smolvlm.py", "questions.jsonl", [], "."),
        ("docowl", "finetune_docowl.py", "messages.jsonl", ["2"], "."),
        ("visfocus", "train_visfocus.py", ".", ["2"], "qa"),
    ],
)
def test_training_scripts_change_the_model(checkpoint, page_file, tmp_path, monkeypatch, script, data, steps, result):
    messages = [{"role": "user", "content": "<|image|>Total?"}, {"role": "assistant", "content": "8"}]
    rows = {
        "questions": {"image": "page.png", "question": "Total?", "answers": ["8"]},
        "messages": {"image": ["page.png"], "messages": messages},
        "ocr": {"image": "page.png", "words": ["Total", "8"], "boxes": [[0, 0, 9, 9], [10, 0, 19, 9]]},
    }
    for kind, row in rows.items():
        (tmp_path / f"{kind}.jsonl").write_text(json.dumps(row))
    monkeypatch.setattr(sys, "argv", ["", str(checkpoint), str(tmp_path / data), str(tmp_path / "out"), *steps])
    runpy.run_path(str(EXAMPLES / script))
    trained, original = (
        inksift.pipeline(folder, dtype="float32", pack_weights=False).model.state_dict()
        for folder in (tmp_path / "out" / result, checkpoint)
    )
    # An adapter starts from zeros. VisFocus gets new ViLMA layers even without a step, so look at T5.
    learnt = [weight.any() for key, weight in trained.items() if "lora_B" in key]
    learnt += [not weight.equal(original[key]) for key, weight in trained.items() if key.startswith("language_model")]
    assert any(learnt)
