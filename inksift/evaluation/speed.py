"""`inksift bench`: the stock model and ours, taking turns on the same pages."""

import contextlib
import multiprocessing
import os
import statistics
import tempfile
from concurrent import futures
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import torch
import transformers
from tabulate import tabulate
from tqdm import tqdm

from ..pipeline.factory import adapter_base, load_config
from ..pipeline.hardware import choose_device, choose_dtype
from . import contestant
from .contestant import PHASES, Timing
from .data import Question, by_page
from .sample_page import SAMPLE_ANSWERS, draw_invoice
from .variants import Variant

_MEMORY_SAMPLING_SECONDS = 0.02


@dataclass(frozen=True)
class Benchmark:
    """Each contestant's `timings`, the baseline first and in one order of pages, and the `conditions` in words."""

    timings: dict[str, list[Timing]]
    conditions: str


def benchmark(
    model: str,
    questions: list[Question],
    variants: list[Variant],
    repeats: int,
    max_new_tokens: int,
    device_name: str | None = None,
    dtype_name: str | None = None,
    warm_up: bool = True,
) -> Benchmark:
    """Times the first of `questions` on each page, or else one on a drawn page, after a warm-up on the drawn page."""
    device = choose_device(device_name)
    dtype = choose_dtype(device, dtype_name)
    entries = _baseline(model) | {variant.name: variant for variant in variants}
    timings: dict[str, list[Timing]] = {name: [] for name in entries}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sample = Question(folder / "page.png", next(iter(SAMPLE_ANSWERS)), ())
        draw_invoice().save(sample.image)
        pages = [on_page[0] for on_page in by_page(questions).values()] or [sample]
        progress = stack.enter_context(tqdm(total=(warm_up + len(pages) * repeats) * len(entries), unit="run"))

        workers = {}
        for name, variant in entries.items():
            workers[name] = stack.enter_context(futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            workers[name].submit(contestant.enter, model, variant, device, dtype).result()
            if warm_up:
                _take_turn(workers[name], sample, max_new_tokens)
                progress.update()
        names = list(entries)
        for turn, question in enumerate(pages * repeats):
            # The order rotates, so that nobody always follows the same rival.
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                timings[name].append(_take_turn(workers[name], question, max_new_tokens))
                progress.update()

    hardware = torch.cpu.get_capabilities().get("cpu_name", "CPU") if device.type == "cpu" else str(device)
    conditions = (
        f"{model}, {str(dtype).removeprefix('torch.')}, {hardware}, {torch.get_num_threads()} threads, "
        f"torch {torch.__version__}, transformers {transformers.__version__}; pages: {len(pages)}, repeats: {repeats}"
    )
    return Benchmark(timings, conditions)


def _baseline(model: str) -> dict[str, Variant | None]:
    """The stock classes, where Transformers has them, or else ours with no compression."""
    config = load_config(model)
    if config.is_encoder_decoder:
        raise ValueError(f"{model}: bench compares compressions, and VisFocus has none")
    if isinstance(config, transformers.Idefics3Config) and adapter_base(model) is None:
        return {"stock": None}
    return {"none": Variant("none", config.resolve_compression("none"))}


def _take_turn(worker: futures.Executor, question: Question, max_new_tokens: int) -> Timing:
    process = psutil.Process(worker.submit(os.getpid).result())
    turn = worker.submit(contestant.take_turn, question.image, question.text, max_new_tokens)
    resident = process.memory_info().rss
    while futures.wait([turn], _MEMORY_SAMPLING_SECONDS).not_done:
        resident = max(resident, process.memory_info().rss)
    return replace(turn.result(), peak_memory=turn.result().peak_memory or resident)


def speed_table(result: Benchmark) -> str:
    baseline, lines = next(iter(result.timings.values())), []
    for name, timings in result.timings.items():
        ratios = [sum(base.seconds) / sum(own.seconds) for base, own in zip(baseline, timings, strict=True)]
        speedup = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        rows = [(sum(timing.seconds), sum(timing.seconds[:-1]), *timing.seconds) for timing in timings]
        seconds = [f"{statistics.median(column):.2f}" for column in zip(*rows, strict=True)]
        cache = f"{statistics.median(timing.cache_size for timing in timings) / 1e6:.0f} MB"
        memory = f"{max(timing.peak_memory or 0 for timing in timings) / 1e9:.2f} GB"
        lines.append([name, "" if timings is baseline else speedup, *seconds, cache, memory])
    headers = ["Variant", "Speed-up", "Answer", "First token", *map(str.capitalize, PHASES), "Cache", "Peak memory"]
    table = tabulate(lines, headers, "github", disable_numparse=True)
    legend = (
        "Times are median seconds. The speed-up is the median of each run's ratio, file to answer, with its range."
    )
    return f"{result.conditions}\n\n{table}\n\n{legend}"
