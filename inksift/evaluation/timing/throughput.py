"""`inksift bench --throughput`: the pages a second of `inksift batch` and of batched stock Transformers."""

import functools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers
from tabulate import tabulate
from torch.utils.data import DataLoader
from tqdm import tqdm

from ...configuration.defaults import BATCH_SIZE, CPU_BATCH_SIZE
from ...documents.document import load_page, open_document
from ...documents.sources import PageOf
from ...documents.workers import default_workers
from ...jobs.batch import QuestionJob, local_runner, run_job
from ...jobs.output import MAIN, Output
from ...modeling.hardware import is_out_of_memory
from ...pipeline import pipeline
from ...synthetic.samples import draw_invoice
from ...tables.text_tables import open_table
from ..variants import Variant
from .processes import conditions, peak_memory
from .stock_model import StockModel

# An implementation to time. It answers the question for the given files, and writes the rows to the given path.
Contender = Callable[[Sequence[Path], Path], None]


@dataclass(frozen=True)
class Workload:
    """
    The job that every run of a throughput benchmark does.

    Args:
        model: A folder or Hub id.
        files: The documents, of which every page is read.
        question: The question to ask of each page.
        max_new_tokens: The most tokens in an answer.
        device: The device to run on.
        dtype: The dtype of the weights.
        speed: The pipeline's arguments that affect speed, such as `batch_size` and `num_workers`.
    """

    model: str
    files: Sequence[Path]
    question: str
    max_new_tokens: int
    device: torch.device
    dtype: torch.dtype
    speed: Mapping[str, Any]


@dataclass(frozen=True)
class Run:
    """The duration of one run in `seconds`, and the peak `memory` of its processes in bytes."""

    seconds: float
    memory: int


def throughput(work: Workload, variants: Sequence[Variant], repeats: int, warm_up: bool) -> str:
    """
    Time a workload from files to rows, for the stock model at two batch sizes and for each variant.

    Each run has a process of its own, and the time to load the model is not counted.

    Args:
        work: The files, the question and the model.
        variants: The settings to compare with the stock model.
        repeats: How many times each is run.
        warm_up: Whether each run first reads a drawn invoice, untimed.

    Returns:
        A Markdown table of pages a second, speed-ups and peak memory, with its conditions and a legend.
    """
    count = len(_pages(work.files))
    size = work.speed.get("batch_size") or (CPU_BATCH_SIZE if work.device.type == "cpu" else BATCH_SIZE)
    # Padding can make a smaller batch the faster one.
    stock = {f"stock, batches of {each}": functools.partial(_stock, each) for each in (max(size // 4, 1), size)}
    starts = stock | {variant.name: functools.partial(_ours, variant) for variant in variants}
    runs: dict[str, list[Run]] = {name: [] for name in starts}
    for name in tqdm([*starts] * repeats, unit="run"):
        try:
            runs[name].append(_run(starts[name], work, warm_up))
        except (RuntimeError, MemoryError) as error:
            if name not in stock or not is_out_of_memory(error):
                raise
    rates = {name: [count / each.seconds for each in own] for name, own in runs.items()}
    best = max((statistics.mean(rates[name]) for name in stock if rates[name]), default=None)
    lines = [
        [name, _spread(own), best and f"{statistics.mean(own) / best:.2f}x", _gigabytes(runs[name])]
        if own
        else [name, "out of memory"]
        for name, own in rates.items()
    ]
    table = tabulate(lines, ["Variant", "Pages a second", "Speed-up", "Peak memory"], "github", disable_numparse=True)
    heading = f"{conditions(work.model, work.device, work.dtype)}; pages: {count}, repeats: {repeats}"
    legend = "Rates are means, with their range. The speed-up is over the faster stock row. Memory counts the workers."
    return f"{heading}\n\n{table}\n\n{legend}"


def _spread(rates: list[float]) -> str:
    return f"{statistics.mean(rates):.3g}" + (f" ({min(rates):.3g} to {max(rates):.3g})" if len(rates) > 1 else "")


def _gigabytes(runs: list[Run]) -> str:
    return f"{max(each.memory for each in runs) / 1e9:.2f} GB"


def _pages(files: Sequence[Path]) -> list[PageOf]:
    pages = []
    for file in files:
        with open_document(file) as document:
            pages += [PageOf(file, number) for number in document.numbers]
    return pages


def _run(start: Callable[[Workload], Contender], work: Workload, warm_up: bool) -> Run:
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        process = psutil.Process(worker.submit(_load, start, work, warm_up).result())
        turn = worker.submit(_time, work.files)
        memory = peak_memory(turn, process)
        return Run(turn.result(), memory)


_in_this_process: list[Contender] = []


def _load(start: Callable[[Workload], Contender], work: Workload, warm_up: bool) -> int:
    transformers.logging.disable_progress_bar()
    _in_this_process.append(start(work))
    if warm_up:
        with tempfile.TemporaryDirectory() as folder:
            draw_invoice().save(page := Path(folder, "page.png"))
            _time([page])
    return os.getpid()


def _time(files: Sequence[Path]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        _in_this_process[0](files, Path(folder, "rows.jsonl"))
        return time.perf_counter() - start


def _ours(variant: Variant, work: Workload) -> Contender:
    settings = {"max_pages": "all", "max_new_tokens": work.max_new_tokens, **variant.call_arguments, **work.speed}
    qa = pipeline(work.model, device=work.device, dtype=work.dtype, cached_pages=0, **settings)

    def write_rows(files: Sequence[Path], output: Path) -> None:
        job = QuestionJob([work.question], Output({MAIN: open_table(output)}, variant.name))
        # A file that fails would count as a fast one.
        if run_job(job, files, local_runner(lambda: qa))["failed"]:
            raise ValueError(
                next(filter(None, (json.loads(line)["error"] for line in output.read_text().splitlines())))
            )

    return write_rows


def _stock(batch_size: int, work: Workload) -> Contender:
    stock = StockModel(work.model, work.device, work.dtype)
    workers = work.speed.get("num_workers", default_workers(shares_cpu=work.device.type == "cpu"))
    collate = functools.partial(_collate, stock.encode, work.question)

    def write_rows(files: Sequence[Path], output: Path) -> None:
        pages: Any = _pages(files)
        # A spawned worker would import Transformers again, which takes seconds.
        context = "fork" if workers and "fork" in multiprocessing.get_all_start_methods() else None
        loader = DataLoader(
            pages, batch_size, num_workers=workers, collate_fn=collate, multiprocessing_context=context
        )
        answers = (answer for inputs in loader for answer in stock.answer(inputs, work.max_new_tokens))
        with output.open("w") as rows:
            for page, answer in zip(pages, answers, strict=True):
                print(json.dumps({"file": str(page), "page": page.number, "answer": answer}), file=rows)

    return write_rows


def _collate(encode: Callable[..., Any], question: str, pages: list[PageOf]) -> Any:
    return encode([load_page(page) for page in pages], question)
