"""`inksift bench`: timing the stock model, inksift's variants and external runtimes in turn on the same pages."""

import contextlib
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from tabulate import tabulate
from tqdm import tqdm

from ...configuration.compression import CompressionConfig
from ...modeling.hardware import choose_device, choose_dtype
from ...modeling.loading import is_stock_family, load_config
from ...modeling.pretrained import adapter_base
from ...processing.families import Family, instruction_of
from ...synthetic.samples import SAMPLE_ANSWERS, draw_invoice
from ..data import Question, by_page
from ..metrics import tally
from ..uncertainty import estimate
from ..variants import Variant
from .processes import conditions, model_process, runtime_process
from .timed_model import PHASES, Timing


@dataclass(frozen=True)
class Benchmark:
    """
    The measurements of one run of `benchmark`.

    Args:
        timings: For each variant or runtime, a timing of each of `questions`. The baseline comes first.
        questions: The timed questions, with each listed once for every repeat.
        conditions: A line that describes the model, hardware, software and sample.
    """

    timings: dict[str, list[Timing]]
    questions: list[Question]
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
    runtimes: Sequence[tuple[str, str]] = (),
    server: Mapping[str, Any] = {},
) -> Benchmark:
    """
    Time the first question on each page for a baseline and for each variant, each in a process of its own.

    Args:
        model: A folder or Hub id, or the name of a model on the server.
        questions: The questions to choose from. If there are none, one about a drawn invoice is timed.
        variants: The settings to compare with the baseline.
        repeats: How many times each page is timed.
        max_new_tokens: The most tokens in an answer.
        device_name: The device, or `None` to choose one.
        dtype_name: The dtype, or `None` to choose one.
        warm_up: Whether each process first answers a question about the drawn invoice, untimed.
        runtimes: The name and the command of each external program to time too. See `runtime_process`.
        server: The pipeline's arguments for a model behind a server. It is empty for a local model.
    """
    device = choose_device(device_name)
    config = None if server else load_config(model)
    dtype = choose_dtype(device, dtype_name, config)
    entries = _baseline(model, config) | {variant.name: variant for variant in variants}
    names = [*entries, *(name for name, _ in runtimes)]
    if len(set(names)) < len(names):
        raise ValueError("each runtime needs a name of its own")
    instruction = instruction_of(config) if config else Family().instruction
    # The runtimes start first, so that a wrong command shows at once.
    starts = {name: runtime_process(name, command, instruction) for name, command in runtimes}
    starts |= {name: model_process(model, variant, device, dtype, server) for name, variant in entries.items()}
    timings: dict[str, list[Timing]] = {name: [] for name in names}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sample = Question(folder / "page.png", next(iter(SAMPLE_ANSWERS)), ())
        draw_invoice().save(str(sample.image))
        pages = [on_page[0] for on_page in by_page(questions).values()] or [sample]
        progress = stack.enter_context(tqdm(total=(warm_up + len(pages) * repeats) * len(names), unit="run"))

        timers = {}
        for name, start in starts.items():
            timers[name] = stack.enter_context(start)
            if warm_up:
                timers[name](sample, max_new_tokens)
                progress.update()
        for turn, question in enumerate(pages * repeats):
            # Rotate the order, so that no process always runs in the same position.
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                timings[name].append(timers[name](question, max_new_tokens))
                progress.update()

    ran_on = conditions(model, device, None if server else dtype)
    return Benchmark(timings, pages * repeats, f"{ran_on}; pages: {len(pages)}, repeats: {repeats}")


def _baseline(model: str, config: transformers.PreTrainedConfig | None) -> dict[str, Variant | None]:
    """Choose the baseline: Transformers' stock classes where it has them, or else inksift's without compression."""
    if config is None or is_stock_family(config):
        return {"none": Variant("none", CompressionConfig("none"))}
    if config.is_encoder_decoder:
        raise ValueError(f"{model}: bench compares compressions, and VisFocus has none")
    if isinstance(config, transformers.Idefics3Config) and adapter_base(model) is None:
        return {"stock": None}
    return {"none": Variant("none", config.resolve_compression("none"))}


def speed_table(result: Benchmark) -> str:
    """Format `result` as a Markdown table of median times, with its conditions, a legend and the mean times."""
    baseline, lines = next(iter(result.timings.values())), []
    for name, timings in result.timings.items():
        ratios = [base.seconds / own.seconds for base, own in zip(baseline, timings, strict=True)]
        speedup = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        rows = [(t.seconds, sum(t.phases[:-1]), *t.phases) if t.phases else (t.seconds,) for t in timings]
        seconds = [f"{statistics.median(column):.2f}" for column in zip(*rows, strict=True)]
        seconds += [""] * (2 + len(PHASES) - len(seconds))
        cache = statistics.median(timing.cache_size for timing in timings)
        memory = f"{max(timing.peak_memory or 0 for timing in timings) / 1e9:.2f} GB"
        figures = *seconds, f"{cache / 1e6:.0f} MB" if cache else "", _anls(timings, result.questions), memory
        lines.append([name, "" if timings is baseline else speedup, *figures])
    times = "Answer", "First token", *map(str.capitalize, PHASES)
    headers = ["Variant", "Speed-up", *times, "Cache", "ANLS", "Peak memory"]
    table = tabulate(lines, headers, "github", disable_numparse=True)
    legend = (
        "Times are median seconds. The speed-up is the median of each run's ratio, file to answer, with its range. "
        "ANLS is of the timed questions alone, ± one standard error."
    )
    return f"{result.conditions}\n\n{table}\n\n{legend}\n\n{_means(result)}"


def _means(result: Benchmark) -> str:
    """Describe the mean times. They predict the time for a whole folder, which medians do not."""
    baseline, pages = next(iter(result.timings.values())), [question.image for question in result.questions]
    parts = []
    for name, timings in result.timings.items():
        pairs = [(base.seconds, own.seconds) for base, own in zip(baseline, timings, strict=True)]
        ratio, error, _ = estimate(pairs, pages)
        speedup = "" if timings is baseline else f" ({ratio:.2f}x{'' if error is None else f' ± {error:.2f}'})"
        parts.append(f"{name} {statistics.mean(timing.seconds for timing in timings):.2f}{speedup}")
    return f"Mean seconds, with the ratio of the means: {'; '.join(parts)}."


def _anls(timings: list[Timing], questions: list[Question]) -> str:
    if not all(question.answers for question in questions):
        return ""
    # The pipeline drops a final full stop, so drop it from every answer to compare them fairly.
    answers = [timing.answer.strip().removesuffix(".") for timing in timings]
    tallies = tally("anls", answers, [question.answers for question in questions], None)
    value, error, _ = estimate(tallies, [question.image for question in questions])
    return f"{100 * value:.1f}" + ("" if error is None else f" ± {100 * error:.1f}")
