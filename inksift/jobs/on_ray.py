"""A job on Ray. Each actor holds one model and returns results, and only the driver writes."""

import collections
import contextlib
import functools
import io
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ..documents.files import errors_named, read_stream
from ..pipeline.document_qa import InksiftPipeline
from .batch import Failure, Runner, Task, Work, attempt
from .remote import RemoteFile

CPUS_AN_ACTOR = 4
# A file that has ended this many workers gets an error row.
ATTEMPTS = 3


@contextlib.contextmanager
def ray_runner(address: str | None, load: Callable[[], InksiftPipeline]) -> Iterator[Runner]:
    """Without an `address`, a Ray is started that only this machine can reach."""
    with without_usage_statistics(is_local=address is None) as ray:
        try:
            ray.init(address or "local", log_to_driver=False, logging_level="ERROR")
        except ConnectionError as error:
            raise OSError(f"{address}: no Ray answers there") from error
    try:
        yield lambda work, tasks: _run(ray, load, work, tasks)
    finally:
        ray.shutdown()


@contextlib.contextmanager
def without_usage_statistics(is_local: bool) -> Iterator[Any]:
    """The module `ray`, for starting or joining a cluster."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if is_local:
        # Despite its name, this keeps Ray on the loopback address on any system.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
    except ImportError as error:
        raise ValueError('--ray needs Ray: pip install "inksift[ray]"') from error
    # Even with statistics off, the dashboard's process asks cloud providers' metadata services where it runs.
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield ray


def actor_shape(nodes: Sequence[Mapping[str, float]]) -> tuple[int, dict[str, int]]:
    """From each node's resources, the number of actors and what each gets."""
    if gpus := sum(int(node.get("GPU", 0)) for node in nodes):
        cpus = min(int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU"))
        return gpus, {"num_gpus": 1, "num_cpus": min(cpus, CPUS_AN_ACTOR)}
    if not (counts := [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]):
        raise ValueError("the Ray cluster has no node with a CPU")
    cpus = min(CPUS_AN_ACTOR, *counts)
    return sum(count // cpus for count in counts), {"num_cpus": cpus}


class _Actor:
    def __init__(self, load: Callable[[], InksiftPipeline], threads: int) -> None:
        torch.set_num_threads(max(threads, 1))
        self._load = functools.cache(load)

    def prepare(self) -> None:
        """Apart from the constructor, so that the driver gets the cause of a failure as it is."""
        self._load()

    def run(self, work: Work, source: Any, keys: list[str]) -> Any:
        return attempt(work, self._load(), source, keys)


def _run(
    ray: Any, load: Callable[[], InksiftPipeline], work: Work, tasks: Iterator[Task]
) -> Iterator[tuple[Task, Any]]:
    """
    Results come as they are ready. An actor that dies is replaced, and its file is tried again. Only an actor that
    is ready gets a file, so none waits for a node that is gone.
    """
    count, resources = actor_shape([node["Resources"] for node in ray.nodes() if node["Alive"]])
    waiting = collections.deque((task, 1) for task in itertools.islice(tasks, count))
    idle, calls, failed_starts = list[Any](), dict[Any, tuple[Any, Task | None, int]](), 0

    def add_actor() -> None:
        actor = ray.remote(**resources)(_Actor).remote(load, resources["num_cpus"])
        calls[actor.prepare.remote()] = actor, None, 0

    for _ in waiting:
        add_actor()
    while waiting or any(task for _, task, _ in calls.values()):
        if waiting and idle:
            task, tries = waiting.popleft()
            waiting.extend((each, 1) for each in itertools.islice(tasks, not waiting))
            try:
                calls[idle[-1].run.remote(work, _shipped(task.file), task.keys)] = idle[-1], task, tries
                idle.pop()
            except (OSError, ValueError) as error:
                yield task, Failure(str(error))
            continue
        (done,), _ = ray.wait(list(calls))
        actor, ran, tries = calls.pop(done)
        try:
            result = ray.get(done)
            idle.append(actor)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            if (failed_starts := failed_starts + (ran is None)) > ATTEMPTS * count:
                raise OSError(f"Ray's workers end while they load the model: {error}") from error
            ray.kill(actor)
            add_actor()
            if ran and tries < ATTEMPTS:
                waiting.append((ran, tries + 1))
                continue
            result = ran and Failure(f"{ran.file}: ended its worker {ATTEMPTS} times")
        if ran:
            yield ran, result


def _shipped(file: Path | RemoteFile) -> io.BytesIO | RemoteFile:
    """A worker fetches a URL itself, but may not see the driver's disk."""
    if isinstance(file, RemoteFile):
        return file
    with errors_named(file), file.open("rb") as stream:
        content = read_stream(stream)
    content.name = str(file)
    return content
