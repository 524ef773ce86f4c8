"""The processes that take turns in a benchmark: ours or the stock model's, or another runtime's."""

import contextlib
import itertools
import json
import multiprocessing
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from dataclasses import replace
from typing import Any

import psutil
import torch

from ...modeling.hardware import hardware, versions
from ..data import Question
from ..variants import Variant
from . import timed_model
from .timed_model import Timing

_MEMORY_SAMPLING_SECONDS, _SAMPLES_A_SEARCH = 0.02, 50
_EXIT_SECONDS = 10

# From a question and the most tokens in its answer.
Timer = Callable[[Question, int], Timing]


@contextlib.contextmanager
def model_process(
    model: str, variant: Variant | None, device: torch.device, dtype: torch.dtype, server: Mapping[str, Any] = {}
) -> Iterator[Timer]:
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        worker.submit(timed_model.load, model, variant, device, dtype, server).result()
        process = psutil.Process(worker.submit(os.getpid).result())
        yield lambda asked, limit: _watch(
            worker.submit(timed_model.time_answer, asked.image, asked.text, limit), process
        )


@contextlib.contextmanager
def runtime_process(name: str, command: str, instruction: str) -> Iterator[Timer]:
    """`command` reads a line of `{"image", "prompt", "max_new_tokens"}`, prints one of `{"answer"}`, and so on."""
    child = subprocess.Popen(shlex.split(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def exchange(question: Question, limit: int) -> Timing:
        assert child.stdin and child.stdout
        request = {"image": str(question.image), "prompt": question.text + instruction, "max_new_tokens": limit}
        start = time.perf_counter()
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(json.dumps(request).encode() + b"\n")
        # Libraries print to standard output too.
        for line in child.stdout:
            if line.startswith(b'{"answer"'):
                return Timing(json.loads(line)["answer"], time.perf_counter() - start)
        raise OSError(f"{name}: ended without an answer")

    with futures.ThreadPoolExecutor(1) as waiter:
        try:
            yield lambda asked, limit: _watch(waiter.submit(exchange, asked, limit), psutil.Process(child.pid))
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=_EXIT_SECONDS)
            child.kill()


def _watch(turn: futures.Future[Timing], process: psutil.Process) -> Timing:
    resident = peak_memory(turn, process)
    return replace(turn.result(), peak_memory=turn.result().peak_memory or resident)


def peak_memory(turn: futures.Future[Any], process: psutil.Process) -> int:
    """The highest resident size of `process` and its children until `turn` is done."""
    family, resident = [process], 0
    for sample in itertools.count():
        with contextlib.suppress(psutil.NoSuchProcess):
            # Finding the children takes far longer than measuring them.
            family = family if sample % _SAMPLES_A_SEARCH else [process, *process.children(recursive=True)]
            resident = max(resident, sum(each.memory_info().rss for each in family))
        if futures.wait([turn], _MEMORY_SAMPLING_SECONDS).done:
            break
    return resident


def conditions(model: str, device: torch.device, dtype: torch.dtype | None) -> str:
    """What a benchmark ran on, in words. A served model has no `dtype`."""
    machine, software, precision = hardware(device), versions(), str(dtype or "served").removeprefix("torch.")
    return (
        f"{model}, {precision}, {machine['device']}, {machine['threads']} threads, "
        f"torch {software['torch']}, transformers {software['transformers']}"
    )
