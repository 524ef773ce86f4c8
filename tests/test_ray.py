"""Jobs on a cluster of two nodes, both on the loopback address."""

import contextlib
import json
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import psutil
import pytest
from accelerate.utils import patch_environment

import inksift
from inksift.cli.main import main
from inksift.jobs.on_ray import actor_shape, block_shape, local_settings
from inksift.tables.result_table import STAMP
from inksift.tables.store import open_store

from .commands import wait_for
from .scripted_reader import Scripted, marked_page
from .tiny_models import draw_page


def rows_of(path):
    return sorted((json.loads(line) for line in Path(path).read_text().splitlines()), key=lambda row: row["file"])


@pytest.fixture
def cluster(monkeypatch):
    # Workers would otherwise give way to every other test that is running.
    monkeypatch.setenv("RAY_worker_niceness", "0")
    with local_settings() as settings, patch_environment(**settings):
        from ray.cluster_utils import Cluster

        nodes = Cluster(enable_token_auth=False)
        for _ in range(2):
            nodes.add_node(num_cpus=1, object_store_memory=100_000_000)
        yield nodes
        nodes.shutdown()


def test_killing_a_worker_and_then_the_driver_loses_and_doubles_nothing(cluster, checkpoints, tmp_path, monkeypatch):
    def busy_actors():
        own = {each.pid for each in psutil.Process().children(recursive=True)}
        return [
            each for each in psutil.process_iter(["name"]) if each.pid in own and "_Actor" in (each.info["name"] or "")
        ]

    def written():
        if not Path("ray.jsonl").exists():
            return 0
        with open_store(Path("ray.jsonl")) as store:
            return len(store.rows())

    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    for seed in range(24):
        draw_page(seed=seed).save(f"scans/{seed}.png")
    Path("scans/bad.png").write_text("words")
    job = ["batch", "scans", "-q", "Total?", "--model", str(checkpoints("idefics3")), "--dtype", "float32"]
    job += ["--max-new-tokens", "16", "-o"]
    on_ray = [sys.executable, "-m", "inksift", *job, "ray.jsonl", "--ray", cluster.address]
    with subprocess.Popen(on_ray) as driver:
        try:
            wait_for(written)
            for actor in wait_for(busy_actors):
                actor.kill()
            done = written()
            wait_for(lambda: written() > done + 1)
        finally:
            driver.kill()
    assert written() < 25
    subprocess.run(on_ray, check=True, timeout=300)
    assert main([*job, "local.jsonl"]) == 0
    assert rows_of("ray.jsonl") == [
        row | {"score": row["score"] and pytest.approx(row["score"], rel=1e-3), STAMP: mock.ANY}
        for row in rows_of("local.jsonl")
    ]


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ([{"CPU": 2}], (1, {"num_cpus": 2})),
        ([{"CPU": 16}, {"CPU": 6}, {}], (5, {"num_cpus": 4})),
        ([{"CPU": 8}, {"CPU": 4, "GPU": 2}], (2, {"num_gpus": 1, "num_cpus": 2})),
    ],
)
def test_each_actor_gets_a_gpu_or_some_cores(nodes, shape):
    assert actor_shape(nodes) == shape


def test_inputs_may_be_at_an_fsspec_url(run, tmp_path, page_file):
    with zipfile.ZipFile(tmp_path / "scans.zip", "w") as archive:
        for name in ("in/a.png", "in/.hidden.png"):
            archive.write(page_file, name)
        archive.writestr("in/notes.txt", "Dear reader")
    sources, flags = (
        [f"zip://in::{tmp_path / 'scans.zip'}", page_file],
        ["-q", "Total?", "--max-new-tokens", 2, "-o", tmp_path / "o.jsonl"],
    )
    assert run("batch", *sources, *flags)[0] == 0
    local, remote = rows_of(tmp_path / "o.jsonl")
    assert remote == local | {"file": f"zip://in/a.png::{tmp_path / 'scans.zip'}", STAMP: mock.ANY}
    assert "2 done before" in run("batch", *sources, *flags)[2]
    assert "memory://none: no such file" in run("batch", "memory://none", *flags)[2]


@pytest.mark.parametrize(("files", "expected"), [(300, (4, 75)), (4, (4, 1)), (1030, (8, 128))])
def test_every_gpu_gets_as_many_blocks_and_none_is_merged(files, expected):
    assert block_shape(files, actors=4, has_gpus=True) == expected


def test_the_mapper_takes_bytes_or_paths(tmp_path):
    marked_page(0).save(path := tmp_path / "a.png")
    reader = Scripted({"total": "8.20"})
    asked = inksift.BatchMapper(["total"], model=reader)({"path": ["a", "b"], "bytes": [path.read_bytes(), b"words"]})
    assert json.loads(asked["result"][0])[0]["answer"] == "8.20" and "not a readable" in asked["error"][1]
    extracted = inksift.BatchMapper(schema={"total": "amount"}, model=reader)({"path": [path]})
    assert json.loads(extracted["result"][0])["fields"]["total"]["value"] == 8.2 and extracted["error"] == [""]


def test_a_local_ray_is_told_what_it_would_ask_a_cloud_for_and_names_a_missing_model(page_file, tmp_path):
    def statistics_process():
        own = psutil.Process(driver.pid).children(recursive=True)
        with contextlib.suppress(psutil.Error):
            return next((each for each in own if any("dashboard.py" in word for word in each.cmdline())), None)

    (model := tmp_path / "model").mkdir()
    command = ["batch", page_file, "-q", "Total?", "-o", tmp_path / "o.csv", "--ray", "--model", model]
    with subprocess.Popen([sys.executable, "-m", "inksift", *command], stderr=subprocess.PIPE, text=True) as driver:
        assert Path(wait_for(statistics_process).environ()["HOME"], "ray_bootstrap_config.yaml").exists()
        last = driver.communicate(timeout=300)[1].splitlines()[-1]
    assert driver.returncode == 1 and last.startswith("inksift: error: ") and str(model) in last
