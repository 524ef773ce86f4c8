import json
import runpy
import shutil
import sys
from pathlib import Path

import torch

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
