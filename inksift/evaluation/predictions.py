"""Answering labelled questions under several settings, page by page."""

import dataclasses
import functools
import hashlib
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..answering.answer import Query
from ..answering.ranking import SearchOptions
from ..documents.document import open_document
from ..documents.sources import PageOf
from ..pipeline.document_qa import InksiftPipeline
from ..readers.lru_cache import digest_of
from ..readers.reader import Reader
from .data import Question, by_page
from .prediction_file import PredictionFile, Row
from .variants import Variant

_SAMPLED_WEIGHTS = 256
# A setting with one of these values is left out of a row's key, so that rows saved without it are still found.
_OMITTED: dict[str, tuple[object, ...]] = {
    "print_size": (None, 0),
    "int8": (None, False),
    "question_layers": (None,),
    "sift": (None, False),
}
_OMITTED |= {"global_view": (True,)}

Results = dict[str, dict[Question, Row]]


def predict(
    qa: InksiftPipeline,
    questions: list[Question],
    variants: list[Variant],
    saved: PredictionFile,
    max_new_tokens: int | None = None,
    batch_size: int | None = None,
    instruction: str | None = None,
    search: SearchOptions | None = None,
) -> Results:
    """
    Answer every question with every variant, computing only the predictions that are not saved yet.

    Args:
        qa: The pipeline that answers.
        questions: The questions to ask.
        variants: The settings to compare.
        saved: The file that predictions are reused from. New ones are appended after each batch.
        max_new_tokens: The most tokens in an answer, in place of the pipeline's limit.
        batch_size: The most pages to read at once, in place of the pipeline's setting.
        instruction: The text that follows each question, in place of the model's own.
        search: How to choose the pages to read in a document that has several.

    Returns:
        The saved row of each prediction, by the variant's name and then by question.
    """
    limit: dict[str, Any] = {"max_new_tokens": max_new_tokens} if max_new_tokens else {}
    model, shared = model_settings(qa)
    limit |= {} if instruction is None else {"instruction": instruction}
    results: Results = {variant.name: {} for variant in variants}
    pages, search = list(by_page(questions).items()), search or SearchOptions()
    step = qa.engine.batch_size(qa.query(batch_size=batch_size).reading) * qa.reader.concurrency
    with tqdm(total=len(questions) * len(variants), unit="answer") as progress:
        # The variants take turns on a batch of pages, so that a stopped run can already compare them.
        for some in (dict(pages[start : start + step]) for start in range(0, len(pages), step)):
            described = {image: _described(image, search) for image in some}
            for variant in variants:
                settings = shared | variant_settings(variant) | limit
                requests = {
                    question: {"settings": settings | own} | page | {"question": question.text}
                    for image, (own, page) in described.items()
                    for question in some[image]
                }
                missing: dict[Path | PageOf, dict[str, Row]] = {}
                for question, request in (pair for pair in requests.items() if pair[1] not in saved):
                    missing.setdefault(question.image, {})[question.text] = request
                arguments = variant.call_arguments | limit | dataclasses.asdict(search)
                rows = _answer(qa, missing, batch_size=batch_size, **arguments) if missing else []
                saved.add([{"model": model, "variant": variant.name} | row for row in rows])
                results[variant.name] |= {question: saved[request] for question, request in requests.items()}
                progress.update(sum(map(len, some.values())))
    return results


def model_settings(qa: InksiftPipeline) -> tuple[str, dict[str, Any]]:
    """Return the name of the model in `qa`, and the settings that identify that model in a saved prediction."""
    if isinstance(qa.model, Reader):
        body = qa.query().reading.generate_kwargs.get("extra_body")
        return repr(qa.model), {"server": repr(qa.model)} | ({"extra_body": digest_of(body)} if body else {})
    return qa.model.name_or_path, {"model_sha256": _model_digest(qa), "dtype": str(qa.dtype).removeprefix("torch.")}


def _described(image: Path | PageOf, search: SearchOptions) -> tuple[dict[str, Any], Row]:
    """Return the settings that apply only to this document, and the path and hash that identify it."""
    with open_document(image) as document:
        # Format 1 keys a document of several pages with `together` too, so saved rows match only if it is there.
        settings = dataclasses.asdict(search) | {"together": False} if len(document.numbers) > 1 else {}
    if isinstance(image, PageOf):
        settings |= {name: value for name, value in {"page": image.number, "rotate": image.rotate}.items() if value}
    return settings, {"image": str(image), "image_sha256": hashlib.sha256(Path(str(image)).read_bytes()).hexdigest()}


def _answer(qa: InksiftPipeline, requests: dict[Path | PageOf, dict[str, Row]], **kwargs: Any) -> list[Row]:
    """
    Answer `requests`, which are keyed by page and question, and return each one merged with its result.

    They are read together, so the elapsed time is divided evenly among them.
    """
    start = time.perf_counter()
    by_document = qa.map_documents(functools.partial(_answer_document, qa), requests.items(), **kwargs)
    rows = [row for each in by_document for row in each]
    seconds = round((time.perf_counter() - start) / len(rows), 4)
    return [row | {"seconds": seconds} for row in rows]


def _answer_document(qa: InksiftPipeline, query: Query, asked: tuple[Path | PageOf, dict[str, Row]]) -> list[Row]:
    image, requests = asked
    answers = qa.forward(dataclasses.replace(query, source=image, questions=tuple(map(str.strip, requests))))
    return [
        request
        | result
        | {"crop_shares": [round(share, 3) for share in best.cost.crop_shares]}
        | ({"signals": best.signals._asdict()} if best.signals else {})
        for request, (best, *_), (result, *_) in zip(requests.values(), answers, qa.postprocess(answers), strict=True)
    ]


def variant_settings(variant: Variant) -> dict[str, Any]:
    """Return the settings that identify `variant` in a saved prediction."""
    config = variant.compression
    fields = {name: value for name, value in config.to_dict().items() if value not in _OMITTED.get(name, ())}
    compression = fields if config.is_active or config.print_size or config.sift else "none"
    ocr = {} if variant.ocr is None else {"ocr": variant.ocr}
    return {"compression": compression, "longest_edge": variant.longest_edge} | ocr


def _model_digest(qa: InksiftPipeline) -> str:
    """
    Hash the model's prompt, image size, generation config and a sample of each weight tensor.

    A path would not identify a checkpoint, since training may overwrite its folder.
    """
    generation = qa.model.generation_config.to_diff_dict()
    generation.pop("transformers_version", None)
    size = getattr(qa.image_processor, "max_patches", None) or qa.image_processor.size
    # InternVL's `max_patches` counts crops, whose size matters too.
    size = (size, qa.image_processor.size) if hasattr(qa.image_processor, "min_patches") else size
    # The pipeline asks an encoder-decoder without its template.
    template = None if qa.model.config.is_encoder_decoder else qa.processor.chat_template
    prompt = getattr(qa.model.config, "answer_instruction", ""), template, size
    digest = hashlib.sha256(repr((prompt, sorted(generation.items()))).encode())
    for weights in qa.model.parameters():
        sample = weights.detach().flatten()[:: max(weights.numel() // _SAMPLED_WEIGHTS - 1, 1)]
        digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()
