"""`inksift ask` and `inksift explain`: questions about one document."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from PIL import Image

from ..evaluation.explain import explain
from ..pipeline.answers import ranking_settings
from ..pipeline.document_qa import InksiftPipeline
from ..pipeline.factory import check_downscale, load_config, pipeline
from ..pipeline.requests import document_settings
from ..processing.pages import PageSource, open_document
from ..processing.prompts import check_question


def answer(options: Namespace) -> None:
    qa, source, settings = _prepare(options, options.questions)
    requests = [{"image": source, "question": question} for question in options.questions]
    for question, (best, *_) in zip(options.questions, qa(requests, return_box=options.box, **settings), strict=True):
        print(json.dumps({"question": question} | best) if options.json or options.box else _one_line(best))


def draw(options: Namespace) -> None:
    output = options.output
    if Image.registered_extensions().get(output.suffix.lower()) not in ("PNG", "JPEG", "WEBP"):
        raise ValueError(f"{output}: the picture's name must end in .png, .jpg or .webp")
    if output.resolve() == Path(options.file).resolve():
        raise ValueError(f"{output}: the picture would replace the document")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"{output}: its folder does not exist")
    qa, source, settings = _prepare(options, [options.question])
    best, picture = explain(qa, source, options.question, **settings)
    if picture is None:
        raise ValueError(f"{options.file}: no page has an answer to draw")
    picture.save(output)
    print(_one_line(best))


def _prepare(options: Namespace, questions: list[str]) -> tuple[InksiftPipeline, PageSource, dict[str, Any]]:
    """The pipeline, the document and the call's settings. Bad input is refused before the model is loaded."""
    for question in questions:
        check_question(question)
    settings = document_settings(vars(options)) | ranking_settings(options.min_score, None)
    with open_document(options.file, options.pages, options.password) as document:
        document.check()
        source = document.render(1) if document.numbers == [1] else options.file
    return pipeline(options.model, device=options.device, dtype=options.dtype, **reading(options)), source, settings


def reading(options: Namespace) -> dict[str, Any]:
    """The pipeline's arguments for `--compression` and `--downscale`."""
    if (edge := getattr(options, "downscale", None)) is None:
        return {"compression": options.compression}
    check_downscale(options.model, load_config(options.model), edge)
    return {"compression": options.compression or "none", "processor_kwargs": {"size": {"longest_edge": edge}}}


def _one_line(best: dict[str, Any]) -> str:
    return " ".join(best["answer"].splitlines())
