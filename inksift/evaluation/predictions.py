"""Answering labelled questions under several settings, page by page."""

import contextlib
import dataclasses
import hashlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..answering.ranking import SearchOptions
from ..documents.document import open_document
from ..documents.sources import PageOf
from ..jobs.prediction_file import PredictionFile, Row
from ..modeling.compression.crop_cache import CropMemory
from ..pipeline.document_qa import InksiftPipeline
from ..readers.reader import Reader
from .data import Question, by_page
from .variants import Variant

_SAMPLED_WEIGHTS = 256
# While these are off they stay out of a row's settings, so that rows saved without them are still found.
_OPTIONAL_FIELDS = ("print_size", "int8", "question_layers", "sift")

Results = dict[str, dict[Question, Row]]


def predict(
    qa: InksiftPipeline,
    questions: list[Question],
    variants: list[Variant],
    saved: PredictionFile,
    max_new_tokens: int | None = None,
    batch_size: int = 1,
    instruction: str | None = None,
    search: SearchOptions | None = None,
) -> Results:
    """Each variant's prediction for each question. Only those that are not yet `saved` are computed."""
    limit: dict[str, Any] = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
    model, shared = model_settings(qa)
    limit |= {} if instruction is None else {"instruction": instruction}
    results: Results = {variant.name: {} for variant in variants}
    with tqdm(total=len(questions) * len(variants), unit="answer") as progress:
        for image, on_page in by_page(questions).items():
            page = {"image": str(image), "image_sha256": hashlib.sha256(Path(str(image)).read_bytes()).hexdigest()}
            with open_document(image) as document:
                searching = dataclasses.asdict(search or SearchOptions()) if len(document.numbers) > 1 else {}
            with _sharing_the_encoder(variants) as memory:
                for variant in variants:
                    asked = {"settings": shared | variant_settings(variant) | limit | searching | _place(image)} | page
                    requests = {question.text: asked | {"question": question.text} for question in on_page}
                    missing = [request for request in requests.values() if request not in saved]
                    if missing:
                        rows = _answer(
                            qa,
                            image,
                            missing,
                            memory,
                            batch_size=batch_size,
                            **variant.call_arguments,
                            **limit,
                            **searching,
                        )
                        saved.add([{"model": model, "variant": variant.name} | row for row in rows])
                    results[variant.name] |= {question: saved[requests[question.text]] for question in on_page}
                    progress.update(len(on_page))
    return results


def model_settings(qa: InksiftPipeline) -> tuple[str, dict[str, Any]]:
    """The model's name, and what tells its predictions from another's."""
    if isinstance(qa.model, Reader):
        return repr(qa.model), {"server": repr(qa.model)}
    return qa.model.name_or_path, {"model_sha256": _model_digest(qa), "dtype": str(qa.dtype).removeprefix("torch.")}


def _place(image: Path | PageOf) -> dict[str, int]:
    """What tells a page from the others in its file."""
    if not isinstance(image, PageOf):
        return {}
    return {name: value for name, value in {"page": image.number, "rotate": image.rotate}.items() if value}


def _answer(
    qa: InksiftPipeline, image: Path | PageOf, requests: list[Row], memory: CropMemory, **kwargs: Any
) -> list[Row]:
    """`requests`, which share a page, with their answers. A reused vision encoder pass is charged as if it ran."""
    query = qa.preprocess([request | {"image": image} for request in requests], **kwargs)
    start = time.perf_counter() + memory.seconds_saved
    answers = qa.forward(query)
    seconds = round((time.perf_counter() + memory.seconds_saved - start) / len(requests), 4)
    return [
        request
        | result
        | {"seconds": seconds, "crop_shares": [round(share, 3) for share in best.cost.crop_shares]}
        | ({"signals": best.signals._asdict()} if best.signals else {})
        for request, (best, *_), (result, *_) in zip(
            requests, answers, qa.postprocess(answers, query.reading.locate), strict=True
        )
    ]


@contextlib.contextmanager
def _sharing_the_encoder(variants: list[Variant]) -> Iterator[CropMemory]:
    # A caller's own memory may also serve other pages and models.
    if (given := CropMemory.in_use.get()) is not None:
        yield given
        return
    selecting = [variant.compression for variant in variants if variant.compression.selects_tokens]
    memory = CropMemory({layer for each in selecting for layer in (each.low_layer, each.deep_layer) if layer})
    token = CropMemory.in_use.set(memory if sum(each.compression.is_active for each in variants) > 1 else None)
    try:
        yield memory
    finally:
        CropMemory.in_use.reset(token)


def variant_settings(variant: Variant) -> dict[str, Any]:
    config = variant.compression
    fields = {name: value for name, value in config.to_dict().items() if value or name not in _OPTIONAL_FIELDS}
    compression = fields if config.is_active or config.print_size or config.sift else "none"
    return {"compression": compression, "longest_edge": variant.longest_edge}


def _model_digest(qa: InksiftPipeline) -> str:
    """Tells checkpoints apart by content, since a folder may be trained over. A sample of each tensor is enough."""
    generation = qa.model.generation_config.to_diff_dict()
    generation.pop("transformers_version", None)
    size = getattr(qa.image_processor, "max_patches", None) or qa.image_processor.size
    # InternVL's `max_patches` counts crops, whose size matters too.
    size = (size, qa.image_processor.size) if hasattr(qa.image_processor, "min_patches") else size
    prompt = getattr(qa.model.config, "answer_instruction", ""), qa.processor.chat_template, size
    digest = hashlib.sha256(repr((prompt, sorted(generation.items()))).encode())
    for weights in qa.model.parameters():
        sample = weights.detach().flatten()[:: max(weights.numel() // _SAMPLED_WEIGHTS - 1, 1)]
        digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()
