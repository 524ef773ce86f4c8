"""Running a job with Ray Data. Each actor holds one engine and returns results, and only the driver writes."""

import contextlib
import functools
import io
import json
import logging
import math
import os
import secrets
import site
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ..documents.files import errors_named, read_stream
from ..pipeline.document_qa import InksiftPipeline
from .batch import Failure, Runner, Task, Work, attempt_all
from .remote import RemoteFile, as_file

CPUS_AN_ACTOR, CPUS_A_GPU = 4, 16
# The number of files that an actor gets at a time, enough for a few engine batches. Their rows are written together.
FILES_A_BLOCK, FILES_A_GPU_BLOCK = 8, 256
# The job fails once this many actors in a row have died while loading the model.
FAILED_STARTS = 3
_HOMES = ("HOME", "USERPROFILE")


@contextlib.contextmanager
def ray_runner(address: str | None, load: Callable[[], InksiftPipeline]) -> Iterator[Runner]:
    """
    Connect to Ray, or start it, for the duration of the block.

    Args:
        address: The address of a Ray cluster. Without one, a local Ray is started that only this machine can reach.
        load: Returns the pipeline. Each actor calls it once.

    Yields:
        A runner for `run_job`.

    Raises:
        ValueError: If Ray is not installed.
        OSError: If no Ray answers at `address`.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with contextlib.ExitStack() as stack:
        own = {} if address else {"env_vars": {name: str(Path.home()) for name in _HOMES}}
        settings = {} if address else stack.enter_context(local_settings())
        with mock.patch.dict(os.environ, settings):
            try:
                import ray

                stack.callback(ray.shutdown)
                ray.init(
                    address or "local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level="ERROR",
                    runtime_env=own,
                )
            except ImportError as error:
                raise ValueError('--ray needs Ray: pip install "inksift[ray]"') from error
            except ConnectionError as error:
                raise OSError(f"{address}: no Ray answers there") from error
        yield functools.partial(_run, ray, load)


@contextlib.contextmanager
def local_settings() -> Iterator[dict[str, str]]:
    """
    Yield the environment variables for starting a Ray that contacts no other machine.

    Even with usage statistics off, Ray queries the metadata services of cloud providers to learn where it runs, unless
    its home folder describes the cluster. So its processes get a temporary home that does. Stay in the block while Ray
    runs, since that folder is deleted on exit.
    """
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield dict.fromkeys(_HOMES, home) | {
            "RAY_USAGE_STATS_ENABLED": "0",
            # Despite its name, this keeps Ray on the loopback address on any system.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Without these, the user's packages and Ray's token would be looked for in the temporary home.
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }


def actor_shape(nodes: Sequence[Mapping[str, float]]) -> tuple[int, dict[str, int]]:
    """
    Choose the number of actors and their resources, given the resources of each of the cluster's `nodes`.

    Each GPU gets one actor with up to `CPUS_A_GPU` cores. Without GPUs, each actor gets up to `CPUS_AN_ACTOR` cores.

    Returns:
        The number of actors, and Ray's `num_cpus` and (with GPUs) `num_gpus` arguments for each.
    """
    if gpus := sum(int(node.get("GPU", 0)) for node in nodes):
        cpus = min(int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU"))
        return gpus, {"num_gpus": 1, "num_cpus": min(cpus, CPUS_A_GPU)}
    if not (counts := [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]):
        raise ValueError("the Ray cluster has no node with a CPU")
    cpus = min(CPUS_AN_ACTOR, *counts)
    return sum(count // cpus for count in counts), {"num_cpus": cpus}


def block_shape(files: int, actors: int, has_gpus: bool) -> tuple[int, int]:
    """Return into how many blocks to cut `files`, so that all `actors` get as many, and the files in the smallest."""
    most = FILES_A_GPU_BLOCK if has_gpus else FILES_A_BLOCK
    blocks = min(actors * math.ceil(files / (actors * most)), files)
    return blocks, files // blocks


class _Actor:
    def __init__(self, load: Callable[[], InksiftPipeline], work: Work, threads: int) -> None:
        torch.set_num_threads(max(threads, 1))
        self._work, self._fatal = work, ""
        try:
            self._qa = load()
        except (OSError, ValueError) as error:
            # Send the error back as a result, since Ray would bury the cause in its tracebacks.
            self._fatal = str(error)

    def __call__(self, block: Any) -> dict[str, list[Any]]:
        """Read the files in `block`, an Arrow table of rows from `_shipped`, and return each index and outcome."""
        rows = block.to_pylist()
        return {"index": [row["index"] for row in rows], "outcome": [*map(json.dumps, self._outcomes(rows))]}

    def _outcomes(self, rows: list[dict[str, Any]]) -> list[dict[str, str]]:
        """Return for each row its `result`, its file's `error`, or a `fatal` error if the model failed to load."""
        if self._fatal:
            return [{"fatal": self._fatal}] * len(rows)
        files = ((_received(row), json.loads(row["keys"])) for row in rows if not row["error"])
        attempts = (result for _, result in sorted(attempt_all(self._work, self._qa, files)))
        found = (Failure(row["error"]) if row["error"] else next(attempts) for row in rows)
        return [{"error": each.error} if isinstance(each, Failure) else {"result": each} for each in found]


def _run(
    ray: Any, load: Callable[[], InksiftPipeline], work: Work, tasks: Iterator[Task]
) -> Generator[tuple[Task, str | Failure], None, None]:
    """Run `work` for all `tasks` on Ray, and yield each task with its result in order of completion."""
    if not (listed := list(tasks)):
        return
    count, resources = actor_shape([node["Resources"] for node in ray.nodes() if node["Alive"]])
    count = min(count, len(listed))
    blocks, block_size = block_shape(len(listed), count, has_gpus="num_gpus" in resources)
    # Names and keys go as JSON, since Arrow takes only valid Unicode.
    items = [
        {"index": index, "file": json.dumps([str(task.file), os.getcwd()]), "keys": json.dumps(task.keys)}
        for index, task in enumerate(listed)
    ]
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars, context.max_consecutive_actor_init_deaths = False, FAILED_STARTS
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    outcomes = (
        ray.data.from_items(items, override_num_blocks=blocks)
        .map(_shipped, num_cpus=0, label_selector=here, compute=ray.data.TaskPoolStrategy(size=count))
        .map_batches(
            _Actor,
            fn_constructor_args=(load, work, resources["num_cpus"]),
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=count, max_size=count),
            batch_format="pyarrow",
            # With GPUs, Ray insists on a size, and merges blocks into one task until it has that many files.
            batch_size=block_size if "num_gpus" in resources else None,
            **resources,
        )
    )
    try:
        for block in outcomes.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for row in block.to_pylist():
                if "fatal" in (outcome := json.loads(row["outcome"])):
                    raise OSError(outcome["fatal"])
                yield listed[row["index"]], Failure(**outcome) if "error" in outcome else outcome["result"]
    except ray.exceptions.RayError as error:
        raise OSError(f"the job failed on Ray: {error}") from error


def _shipped(item: dict[str, Any]) -> dict[str, Any]:
    """
    Add a local file's content, or the error in reading it, to `item`.

    This runs on the driver's machine, whose disk the actors may not see. An actor downloads a URL itself.
    """
    name, folder = json.loads(item["file"])
    try:
        if isinstance(as_file(name), RemoteFile):
            return item | {"content": b"", "error": ""}
        with errors_named(name), Path(folder, name).open("rb") as stream:
            return item | {"content": read_stream(stream).getvalue(), "error": ""}
    except (OSError, ValueError) as error:
        return item | {"content": b"", "error": str(error).encode(errors="backslashreplace").decode()}


def _received(row: dict[str, Any]) -> io.BytesIO | RemoteFile:
    name, _ = json.loads(row["file"])
    if isinstance(file := as_file(name), RemoteFile):
        return file
    content = io.BytesIO(row["content"])
    content.name = name
    return content
