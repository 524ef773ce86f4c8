"""`inksift batch` and `inksift extract`: the commands that turn many files into a table."""

import contextlib
import functools
import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable

import torch
from accelerate.utils import get_int_from_env

from ..documents.document import DocumentOptions
from ..documents.questions import read_question_list
from ..documents.sources import PageSource
from ..documents.workers import Workers
from ..extraction.extract import Extractor
from ..extraction.locales import parse_locale
from ..extraction.schema import load_schema
from ..jobs.batch import Job, QuestionJob, list_files, local_runner, run_job
from ..jobs.field_table import FieldJob
from ..jobs.on_ray import ray_runner
from ..jobs.progress import Progress
from ..jobs.remote import File, as_file
from ..jobs.result_table import open_table
from ..jobs.review import check_review_file, write_review
from ..modeling.hardware import choose_device
from ..pipeline.document_qa import InksiftPipeline
from ..readers.recent import digest_of
from ..readers.server import public_address
from .ask import CUT, check, load
from .bar import FolderBar

# What a resumed run must repeat, so that its rows can be compared. The password is never written down.
_RECORDED = "model compression pages rotate min_score downscale max_new_tokens instruction"
_RECORDED += " min_confidence max_pages together reranker locale"


def batch(options: Namespace) -> None:
    questions = options.question + (read_question_list(options.questions) if options.questions else [])
    if not (questions := list(dict.fromkeys(questions))):
        raise ValueError("give --question or --questions")
    check(options, questions)
    files = _share(options)
    counts = _run(options, QuestionJob(questions, Progress(open_table(options.output), _recorded(options))), files)
    if counts["truncated"]:
        print(f"inksift: warning: in {counts['truncated']} of them, an answer was {CUT}", file=sys.stderr)
    _be_strict(options, counts, files)


def extract(options: Namespace) -> None:
    extractor = Extractor(load_schema(options.schema), parse_locale(options.locale))
    check(options, [])
    if options.review:
        check_review_file(options.review)
    files = _share(options, with_xml=True)
    job = FieldJob(extractor, options.schema, options.output, _recorded(options))
    rotate = "auto" if options.rotate is None else options.rotate
    pages = DocumentOptions(options.pages, options.password, rotate, allow_fewer_pages=True)
    workers = Workers(0 if options.num_workers == 0 else 1)
    try:
        counts = _run(options, job, files, functools.partial(job.without_model, workers, pages))
    finally:
        records = job.finish()
    flagged = [note.label for note, record in records for field in record.values() if field.doubts]
    print(f"To review: {len(flagged)} values in {len(set(flagged))} files", file=sys.stderr)
    if options.review:
        write_review(options.review, records, DocumentOptions(password=options.password, rotate=rotate))
    _be_strict(options, counts, files)


def _rank(name: str) -> int:
    # The launchers set these. The processes share only the output, so none waits for another.
    return get_int_from_env([name, f"OMPI_COMM_WORLD_{name}"], 0)


def _share(options: Namespace, with_xml: bool = False) -> list[File]:
    """This process's files."""
    return list_files(map(as_file, options.files), with_xml)[
        _rank("RANK") :: get_int_from_env(["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"], 1)
    ]


def _recorded(options: Namespace) -> str:
    given = {name: getattr(options, name, None) for name in _RECORDED.split()}
    given["server"] = options.base_url and public_address(options.base_url)
    given["extra_body"] = digest_of(options.extra_body)[:8] if options.extra_body else None
    return " ".join(f"{name}={value}" for name, value in given.items() if value is not None)


def _run(
    options: Namespace, job: Job, files: list[File], without_model: Callable[[PageSource], str | None] | None = None
) -> Counter[str]:
    def load_own() -> InksiftPipeline:
        if options.base_url:
            return load(options, options.device, cached_pages=0)
        device = choose_device(options.device)
        if device.type != "cpu" and device.index is None:
            device = torch.device(device.type, _rank("LOCAL_RANK") % torch.accelerator.device_count())
        return load(options, device, cached_pages=0)

    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(FolderBar(len(files), _rank("LOCAL_RANK")))
        if options.ray is None:
            runner = local_runner(load_own, bar.on_page, without_model)
        else:
            # An actor starts in another folder, and sees only its own GPU.
            model = os.path.abspath(options.model) if os.path.isdir(options.model) else options.model
            remote = functools.partial(
                load, Namespace(**vars(options) | {"model": model}), options.device, cached_pages=0
            )
            runner = stack.enter_context(ray_runner(options.ray or None, remote))
        counts = run_job(job, files, runner, bar.update)
    summary = f"{counts['answered']} answered, {counts['failed']} unreadable, {counts['done']} done before"
    print(f"Wrote {options.output}. Files: {summary}", file=sys.stderr)
    return counts


def _be_strict(options: Namespace, counts: Counter[str], files: list[File]) -> None:
    if options.strict and counts["failed"]:
        raise ValueError(f"{options.output}: has errors for {counts['failed']} of {len(files)} files")
