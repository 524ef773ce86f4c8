"""`inksift ask`, `explain` and `batch`: the commands that ask questions."""

import functools
import json
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import get_int_from_env
from PIL import Image
from tqdm import tqdm

from ..answering.answer import check_probability
from ..answering.ranking import SearchOptions
from ..configuration.defaults import MAX_PAGES_READ, UNSURE_BELOW
from ..documents.document import DocumentOptions, open_document
from ..documents.questions import check_question, read_question_list
from ..documents.sources import PageSource, reopenable
from ..explain.panels import explain
from ..jobs.batch import answer_files, list_files
from ..jobs.progress import Progress
from ..modeling.hardware import choose_device
from ..modeling.loading import check_downscale, load_config
from ..pipeline import pipeline
from ..pipeline.document_qa import InksiftPipeline
from ..readers.server import public_address
from .bar import page_bar

# What a resumed run must repeat, so that its rows can be compared. The password is never written down.
_RECORDED: tuple[str, ...] = (
    "model",
    "compression",
    "pages",
    "rotate",
    "min_score",
    "downscale",
    "max_new_tokens",
    "instruction",
)
_RECORDED += (_SEARCH := ("min_confidence", "max_pages", "together", "reranker"))
_PASSED_ON = ("compression", "pages", "password", "rotate", "min_score", "instruction", *_SEARCH)
_CUT = "cut short by the limit; raise --max-new-tokens"


def ask(options: Namespace) -> None:
    _check(options, options.questions)
    source = _source(options)
    qa = _load(options, options.device)
    with page_bar() as show:
        results = qa(source, options.questions, return_box=options.box, progress=show)
    for question, (best, *_) in zip(options.questions, results, strict=True):
        print(json.dumps({"question": question} | best) if options.json or options.box else _one_line(best["answer"]))
        if best.get("truncated"):
            print(f"inksift: warning: the answer to {question!r} was {_CUT}", file=sys.stderr)
        if best["answer"] and best["confidence"] is not None and best["confidence"] < UNSURE_BELOW:
            doubt = f"its confidence is {best['confidence']:.2f}, so the document may not say"
            print(f"inksift: unsure of the answer to {question!r}: {doubt}", file=sys.stderr)


def draw(options: Namespace) -> None:
    output = options.output
    if Image.registered_extensions().get(output.suffix.lower()) not in ("PNG", "JPEG", "WEBP"):
        raise ValueError(f"{output}: the picture's name must end in .png, .jpg or .webp")
    if output.resolve() == Path(options.file).resolve():
        raise ValueError(f"{output}: the picture would replace the document")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"{output}: its folder does not exist")
    _check(options, [options.question])
    source = _source(options)
    best, picture = explain(_load(options, options.device), source, options.question)
    if picture is None:
        raise ValueError(f"{options.file}: no page has an answer to draw")
    picture.save(output)
    print(_one_line(best.text))


def batch(options: Namespace) -> None:
    """Answers this process's share of the files."""
    questions = options.question + (read_question_list(options.questions) if options.questions else [])
    if not (questions := list(dict.fromkeys(questions))):
        raise ValueError("give --question or --questions")
    _check(options, questions)
    # The launchers set these. The processes share only the output, so none waits for another.
    rank, local_rank = (get_int_from_env([name, f"OMPI_COMM_WORLD_{name}"], 0) for name in ("RANK", "LOCAL_RANK"))
    files = list_files(options.files)[rank :: get_int_from_env(["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"], 1)]
    recorded = " ".join(f"{name}={value}" for name in _RECORDED if (value := getattr(options, name)) is not None)
    recorded += f" server={public_address(options.base_url)}" if options.base_url else ""
    progress = Progress(options.output, recorded)

    @functools.cache
    def load() -> InksiftPipeline:
        if options.base_url:
            return _load(options, options.device)
        device = choose_device(options.device)
        if device.type != "cpu" and device.index is None:
            device = torch.device(device.type, local_rank % torch.accelerator.device_count())
        return _load(options, device, cached_pages=0)

    # Files that were done before fly by, which must not make the bar wait for as many again.
    shown = tqdm(files, unit="file", position=local_rank, miniters=1)
    counts = answer_files(load, shown, questions, progress, options.concurrency if options.base_url else 1)
    summary = f"{counts['answered']} answered, {counts['failed']} unreadable, {counts['done']} done before"
    print(f"Wrote {options.output}. Files: {summary}", file=sys.stderr)
    if counts["truncated"]:
        print(f"inksift: warning: in {counts['truncated']} of them, an answer was {_CUT}", file=sys.stderr)
    if options.strict and counts["failed"]:
        raise ValueError(f"{options.output}: has errors for {counts['failed']} of {len(files)} files")


def _check(options: Namespace, questions: list[str]) -> None:
    """Refuses bad input before the model is loaded."""
    for question in questions:
        check_question(question)
    check_probability("min_score", options.min_score or 0)
    check_probability("min_confidence", options.min_confidence or 0)
    SearchOptions(options.max_pages or MAX_PAGES_READ, bool(options.together))
    DocumentOptions(options.pages)


def _source(options: Namespace) -> PageSource:
    """The document, checked before the model is loaded."""
    source, chosen = reopenable(options.file), DocumentOptions(options.pages, options.password)
    # Any warning comes again when the page is read.
    with open_document(source, chosen) as document, warnings.catch_warnings(action="ignore"):
        document.check()
        if len(document.numbers) == 1:
            document.page(document.numbers[0])
    return source


def _load(options: Namespace, device: str | torch.device | None, **kwargs: Any) -> InksiftPipeline:
    kwargs |= {name: getattr(options, name) for name in _PASSED_ON}
    kwargs |= {"max_new_tokens": options.max_new_tokens} if options.max_new_tokens else {}
    if base_url := getattr(options, "base_url", None):
        kwargs |= {"base_url": base_url, "concurrency": options.concurrency}
    if (edge := getattr(options, "downscale", None)) is not None:
        check_downscale(options.model, None if base_url else load_config(options.model), edge)
        kwargs |= {"downscale": edge}
    return pipeline(options.model, device=device, dtype=options.dtype, **kwargs)


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
