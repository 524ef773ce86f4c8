"""`inksift eval`: answering labelled questions under several settings, and comparing the scores."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from ..pipeline.document_qa import InksiftPipeline
from .data import Question, by_page
from .metrics import score
from .predictions import PredictionFile, Row
from .variants import Variant

_SAMPLED_WEIGHTS = 256


def predict(
    qa: InksiftPipeline, questions: list[Question], variants: list[Variant], saved: PredictionFile
) -> dict[str, dict[Question, Row]]:
    """Each variant's prediction for each question. Only those that are not yet `saved` are computed."""
    model = _model_digest(qa)
    results: dict[str, dict[Question, Row]] = {variant.name: {} for variant in variants}
    with tqdm(total=len(questions) * len(variants), unit="answer") as progress:
        for image, on_page in by_page(questions).items():
            digest = hashlib.sha256(image.read_bytes()).hexdigest()
            for variant in variants:
                page = {"settings": _settings(model, qa, variant), "image": str(image), "image_sha256": digest}
                requests = {question.text: page | {"question": question.text} for question in on_page}
                missing = [request for request in requests.values() if saved.get(request) is None]
                for request, (best, *_) in zip(missing, qa(missing, **variant.call_arguments), strict=True):
                    saved.add({"model": qa.model.name_or_path, "variant": variant.name} | request | best)
                for question in on_page:
                    row = saved.get(requests[question.text])
                    assert row is not None
                    results[variant.name][question] = row
                progress.update(len(on_page))
    return results


def _settings(model_digest: str, qa: InksiftPipeline, variant: Variant) -> dict[str, Any]:
    return {
        "model_sha256": model_digest,
        "dtype": str(qa.dtype).removeprefix("torch."),
        "compression": variant.compression.to_dict() if variant.compression.is_active else "none",
        "longest_edge": variant.longest_edge,
    }


def _model_digest(qa: InksiftPipeline) -> str:
    """Tells checkpoints apart by content, since a folder may be trained over. A sample of each tensor is enough."""
    generation = qa.model.generation_config.to_diff_dict()
    generation.pop("transformers_version", None)
    prompt = getattr(qa.model.config, "answer_instruction", ""), qa.processor.chat_template, qa.image_processor.size
    digest = hashlib.sha256(repr((prompt, sorted(generation.items()))).encode())
    for weights in qa.model.parameters():
        sample = weights.detach().flatten()[:: max(weights.numel() // _SAMPLED_WEIGHTS - 1, 1)]
        digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()


def mean_and_error(values: Sequence[float], pages: Sequence[Hashable]) -> tuple[float, float]:
    """The mean and its standard error. Questions on one page rise and fall together, so pages are the samples."""
    mean = sum(values) / len(values)
    residuals: dict[Hashable, float] = defaultdict(float)
    for value, page in zip(values, pages, strict=True):
        residuals[page] += value - mean
    if (count := len(residuals)) < 2:
        return mean, math.nan
    return mean, math.sqrt(sum(total**2 for total in residuals.values()) * count / (count - 1)) / len(values)


def accuracy_table(datasets: dict[str, list[Question]], results: dict[str, dict[Question, Row]]) -> str:
    """A Markdown table for each data set, and one for all together. The first variant is the baseline."""
    if len(datasets) > 1:
        datasets = datasets | {"All together": [question for dataset in datasets.values() for question in dataset]}
    tables = [
        f"{name}: {len(questions)} questions on {len(by_page(questions))} pages\n\n{_table(questions, results)}"
        for name, questions in datasets.items()
    ]
    legend = (
        "± is one standard error. Differences are paired with the first row; shares are of its uncompressed pages."
    )
    return "\n\n".join([*tables, legend])


def _table(questions: list[Question], results: dict[str, dict[Question, Row]]) -> str:
    pages = [question.image for question in questions]
    scores = {
        name: [100 * score("anls", [rows[question]["answer"]], [question.answers]) for question in questions]
        for name, rows in results.items()
    }

    def total(name: str, count: str) -> int:
        return sum(results[name][on_page[0]]["compression"][count] for on_page in by_page(questions).values())

    def estimate(values: list[float], sign: str = "") -> str:
        mean, error = mean_and_error(values, pages)
        return f"{mean:{sign}.1f}" + ("" if math.isnan(error) else f" ± {error:.1f}")

    baseline, lines = next(iter(results)), []
    for name, values in scores.items():
        differences = [value - base for value, base in zip(values, scores[baseline], strict=True)]
        shares = [f"{total(name, f'{count}_kept') / total(baseline, count):.0%}" for count in ("patches", "tokens")]
        lines.append([name, estimate(values), "" if name == baseline else estimate(differences, "+"), *shares])
    return tabulate(lines, ["Variant", "ANLS", "Difference", "Patches", "Tokens"], "github", disable_numparse=True)
