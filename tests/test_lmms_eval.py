import importlib.util
import json
import os
import subprocess
import sys

import datasets
import pytest
import yaml

import inksift

from .tiny_models import draw_page

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("lmms_eval"), reason="needs the lmms-eval extra")


def test_a_local_task_gets_the_answers_of_the_pipeline(checkpoints, tmp_path):
    model, pages = checkpoints("stock_idefics3"), [draw_page(seed=seed) for seed in range(2)]
    qa = inksift.pipeline(model, dtype="float32", compression="tokencorr,keep_ratio=0.5", max_new_tokens=4)
    qa.model.config.answer_instruction = ""
    expected = [qa(page, "Total?")[0]["answer"] for page in pages]
    rows = {"image": pages, "question": ["Total?"] * 2, "answer": [expected[0], "something else"]}
    datasets.Dataset.from_dict(rows).to_parquet(tmp_path / "test.parquet")
    task = {
        "task": "invoices",
        "dataset_path": "parquet",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "test.parquet")}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_visual": "image",
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "generation_kwargs": {"max_new_tokens": 4},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    (tmp_path / "invoices.yaml").write_text(yaml.safe_dump(task))

    settings = f"pretrained={model},dtype=float32,compression=tokencorr,keep_ratio=0.5"
    command = [sys.executable, "-m", "lmms_eval", "--model", "inksift", "--model_args", settings]
    command += ["--tasks", "invoices", "--include_path", ".", "--output_path", "out", "--log_samples"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache"), "WANDB_MODE": "disabled"}
    subprocess.run(command, cwd=tmp_path, env=os.environ | offline, check=True)

    (results,), (samples,) = (list(tmp_path.glob(f"out/**/{name}")) for name in ("*results.json", "*.jsonl"))
    assert [json.loads(line)["filtered_resps"] for line in samples.read_text().splitlines()] == expected
    assert json.loads(results.read_text())["results"]["invoices"]["exact_match,none"] == 0.5
