"""The child processes that a benchmark times: one for each model variant, and one for each external runtime."""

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

# Times one answer, given the question and `max_new_tokens`.
Timer = Callable[[Question, int], Timing]


@contextlib.contextmanager
def model_process(
    model: str, variant: Variant | None, device: torch.device, dtype: torch.dtype, server: Mapping[str, Any] = {}
) -> Iterator[Timer]:
    """
    Load a model in a new process, which lasts as long as the block. The arguments are those of `timed_model.load`.

    Yields:
        A function that times one answer in that process, and measures its peak memory.
    """
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        worker.submit(timed_model.load, model, variant, device, dtype, server).result()
        process = psutil.Process(worker.submit(os.getpid).result())
        yield lambda asked, limit: _watch(
            worker.submit(timed_model.time_answer, asked.image, asked.text, limit), process
        )


@contextlib.contextmanager
def runtime_process(name: str, command: str, instruction: str) -> Iterator[Timer]:
    """
    Start an external program that answers questions, and stop it at the end of the block.

    Args:
        name: The name to use in errors.
        command: The command line. For each JSON line of `{"image", "prompt", "max_new_tokens"}` on its standard input,
            the program must print one of `{"answer"}`.
        instruction: The text to append to each question.

    Yields:
        A function that times one answer of the program, and measures its peak memory.
    """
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
    """Wait until `turn` is done, and return the peak resident size of `process` and its children, in bytes."""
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
    """
    Describe a benchmark's model, hardware and library versions in one line. `dtype` is `None` for a served model.
    """
    machine, software, precision = hardware(device), versions(), str(dtype or "served").removeprefix("torch.")
    return (
        f"{model}, {precision}, {machine['device']}, {machine['threads']} threads, "
        f"torch {software['torch']}, transformers {software['transformers']}"
    )
