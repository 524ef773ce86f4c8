"""What the first release wrote still opens, and what it offered still works."""

import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import pytest
from transformers import AutoModelForImageTextToText

import inksift
from inksift.cli.main import main

from .test_batch import rows_of

RELEASE = Path(__file__).parent / "fixtures" / "release"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
CALLS = [json.loads(line) for line in (RELEASE / "answers.jsonl").read_text().splitlines()]


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


@pytest.mark.parametrize(("name", "parameters"), INTERFACE["names"].items())
def test_public_names_keep_their_parameters_in_order(name, parameters):
    module, _, attribute = name.rpartition(".")
    assert attribute in pkgutil.resolve_name(module).__all__
    found = getattr(pkgutil.resolve_name(module), attribute)
    assert not parameters or list(inspect.signature(found).parameters)[: len(parameters)] == parameters


@pytest.mark.parametrize(("command", "flags"), INTERFACE["flags"].items())
def test_commands_keep_their_flags(command, flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert set(flags) <= set(capsys.readouterr().out.replace(",", " ").split())


@pytest.mark.parametrize("folder", ["idefics3", "docowl", "visfocus", "adapter"])
def test_checkpoints_give_the_same_answers(release, folder):
    assert not any(AutoModelForImageTextToText.from_pretrained(folder, output_loading_info=True)[1].values())
    qa = inksift.pipeline(folder, device="cpu", dtype="float32", max_new_tokens=4)
    for row in (row for row in CALLS if row["model"] == folder):
        expected = [answer | {"score": pytest.approx(answer["score"], rel=2e-3)} for answer in row["result"]]
        for answer in expected:
            # These random answers are printed nowhere, and that release took their boxes from attention.
            answer |= {"box": None} if "box" in answer else {}
        found = qa(question="Total?", **row["call"])
        assert [{key: answer[key] for key in expected[0]} for answer in found] == expected, row["call"]


@pytest.mark.parametrize("name", ["batch.csv", "batch.jsonl"])
def test_batch_output_is_resumed(release, name):
    lines = Path(name).read_bytes().splitlines(keepends=True)
    Path(name).write_bytes(b"".join(lines[:-3]))
    assert main(f"batch pages -q Total? -q =Who? --model idefics3 --dtype float32 -o {name}".split()) == 0
    before, resumed = rows_of(RELEASE / name), rows_of(Path(name))
    # The last two rows are errors, whose wording may change.
    assert [{key: row[key] for key in before[0]} for row in resumed[:-2]] == before[:-2]
    assert all("not a readable image" in row["error"] for row in resumed[-2:])


def test_predictions_are_reused_and_give_the_same_report(release):
    before = json.loads(Path("report/report.json").read_text())
    assert main(before["command"].split()[1:]) == 0
    after = json.loads(Path("report/report.json").read_text())
    assert Path("predictions.jsonl").read_bytes() == (RELEASE / "predictions.jsonl").read_bytes()
    assert all(after[key] == before[key] for key in ("inksift_report", "settings", "sets"))
