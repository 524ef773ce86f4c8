"""`inksift ask` and `explain`, and the pipeline that a command's flags describe."""

import json
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ..answering.answer import check_probability
from ..answering.ranking import SearchOptions
from ..configuration.defaults import MAX_PAGES_READ, UNSURE_BELOW
from ..documents.document import DocumentOptions, open_document
from ..documents.questions import check_question
from ..documents.sources import PageSource, reopenable
from ..explain.panels import explain
from ..modeling.loading import check_downscale, load_config
from ..pipeline import pipeline
from ..pipeline.document_qa import InksiftPipeline
from .bar import page_bar

_PASSED_ON = ("compression", "pages", "password", "rotate", "min_score", "instruction", "max_new_tokens", "downscale")
SPEED = ("batch_size", "num_workers")
_SEARCH = ("min_confidence", "max_pages", "reranker", "ocr")
_SERVER = ("base_url", "api_key", "extra_body", "concurrency")
CUT = "cut short by the limit; raise --max-new-tokens"


def ask(options: Namespace) -> None:
    """Run `inksift ask`: print the best answer to each question, and warn of those that are cut short or unsure."""
    check(options, options.questions)
    source = _source(options)
    qa = load(options, options.device, pack_weights=False)
    with page_bar() as show:
        results = qa(source, options.questions, return_box=options.box, progress=show)
    for question, (best, *_) in zip(options.questions, results, strict=True):
        print(json.dumps({"question": question} | best) if options.json or options.box else _one_line(best["answer"]))
        if best.get("truncated"):
            print(f"inksift: warning: the answer to {question!r} was {CUT}", file=sys.stderr)
        if best["answer"] and best["confidence"] is not None and best["confidence"] < UNSURE_BELOW:
            doubt = f"its confidence is {best['confidence']:.2f}, so it may be wrong"
            print(f"inksift: unsure of the answer to {question!r}: {doubt}", file=sys.stderr)


def draw(options: Namespace) -> None:
    """Run `inksift explain`: save a picture of where the answer was read, and print the answer."""
    output = options.output
    if Image.registered_extensions().get(output.suffix.lower()) not in ("PNG", "JPEG", "WEBP"):
        raise ValueError(f"{output}: the picture's name must end in .png, .jpg or .webp")
    if output.resolve() == Path(options.file).resolve():
        raise ValueError(f"{output}: the picture would replace the document")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"{output}: its folder does not exist")
    check(options, [options.question])
    source = _source(options)
    best, picture = explain(load(options, options.device, pack_weights=False), source, options.question)
    if picture is None:
        raise ValueError(f"{options.file}: no page has an answer to draw")
    picture.save(output)
    print(_one_line(best.text))


def check(options: Namespace, questions: list[str]) -> None:
    """Validate `questions` and the reading flags in `options`, so that bad input fails before the model loads."""
    for question in questions:
        check_question(question)
    check_probability("min_score", getattr(options, "min_score", None) or 0)
    check_probability("min_confidence", getattr(options, "min_confidence", None) or 0)
    SearchOptions(options.max_pages or MAX_PAGES_READ)
    DocumentOptions(options.pages)


def _source(options: Namespace) -> PageSource:
    """Return the document as a source that can be reopened, after checking it before the model loads."""
    source, chosen = reopenable(options.file), DocumentOptions(options.pages, options.password)
    # Silence warnings, since they are raised again when the page is read.
    with open_document(source, chosen) as document, warnings.catch_warnings(action="ignore"):
        document.check()
        if len(document.numbers) == 1:
            document.page(document.numbers[0])
    return source


def load(options: Namespace, device: str | torch.device | None, **kwargs: Any) -> InksiftPipeline:
    """
    Load the pipeline that a command's flags describe.

    Args:
        options: The parsed flags. Those that the command lacks, or that were not given, keep the pipeline's defaults.
        device: The device, or `None` to choose one.
        **kwargs: Further arguments for `inksift.pipeline`. A flag of the same name overrides them.
    """
    given = {name: getattr(options, name, None) for name in (*_PASSED_ON, *SPEED, *_SEARCH)}
    kwargs |= {name: value for name, value in given.items() if value is not None}
    kwargs |= (server := server_arguments(options))
    if "downscale" in kwargs:
        check_downscale(options.model, None if server else load_config(options.model), kwargs["downscale"])
    return pipeline(options.model, device=device, dtype=options.dtype, **kwargs)


def server_arguments(options: Namespace) -> dict[str, Any]:
    """Return the arguments of `inksift.pipeline` for a model behind a server. There are none for a local model."""
    return {name: value for name in _SERVER if (value := getattr(options, name, None))}


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
