"""`inksift batch` and `inksift extract`: the commands that turn many files into a table."""

import contextlib
import functools
import os
import shlex
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import torch

from ..documents.document import DocumentOptions
from ..documents.questions import read_question_list
from ..documents.sources import PageSource
from ..documents.workers import Workers
from ..extraction.extract import Extractor
from ..extraction.locales import parse_locale
from ..extraction.schema import load_schema
from ..jobs.batch import FieldJob, Job, QuestionJob, local_runner, run_job
from ..jobs.field_table import FieldTable
from ..jobs.listing import Listing, list_files
from ..jobs.migration import schema_settings
from ..jobs.on_ray import ray_runner
from ..jobs.output import MAIN, Output
from ..jobs.remote import as_file
from ..jobs.review_page import check_review_file, write_review
from ..modeling.hardware import choose_device
from ..pipeline.document_qa import InksiftPipeline
from ..readers.lru_cache import digest_of
from ..readers.server import public_address
from ..tables.text_tables import open_table
from .ask import CUT, check, load
from .bar import FolderBar

# The options that a resumed run must repeat, so that all rows are comparable. The password is never recorded.
_RECORDED = "model compression pages rotate min_score downscale max_new_tokens instruction"
_RECORDED += " min_confidence max_pages reranker locale ocr"


def batch(options: Namespace) -> None:
    """Run `inksift batch`: ask the same questions about many files, and write or resume a table of the answers."""
    questions = options.question + (read_question_list(options.questions) if options.questions else [])
    if not (questions := list(dict.fromkeys(questions))):
        raise ValueError("give --question or --questions")
    check(options, questions)
    listing = _share(options)
    output = Output({MAIN: open_table(options.output)}, _recorded(options), listing.labels)
    counts = _run(options, QuestionJob(questions, output), listing)
    if counts["truncated"]:
        print(f"inksift: warning: in {counts['truncated']} of them, an answer was {CUT}", file=sys.stderr)
    _be_strict(options, counts, listing)


def extract(options: Namespace) -> None:
    """Run `inksift extract`: write or resume a table of each document's fields, and count the values to review."""
    extractor = Extractor(load_schema(options.schema), parse_locale(options.locale))
    check(options, [])
    if options.review:
        check_review_file(options.review)
    listing = _share(options, with_xml=True)
    settings, *earlier = (f"{_recorded(options)} {ending}" for ending in schema_settings(options.schema))
    table = FieldTable(options.output, extractor.schema, extractor.locale, settings, listing.labels, earlier)
    whole = DocumentOptions(password=options.password, rotate="auto" if options.rotate is None else options.rotate)
    job = FieldJob(replace(extractor, learned_rules=table.learned_rules(whole)), table)
    # One file is read at a time until the model is needed, so one worker is enough.
    workers, pages = (
        Workers(0 if options.num_workers == 0 else 1),
        replace(whole, pages=options.pages, allow_fewer_pages=True),
    )
    counts = _run(options, job, listing, functools.partial(job.without_model, workers, pages))
    documents = table.documents()
    flagged = [each.label for each in documents if each.found for field in each.found.record.values() if field.doubts]
    advice = f"; run: inksift review {shlex.quote(str(options.output))}" * bool(flagged)
    print(f"To review: {len(flagged)} values in {len(set(flagged))} files{advice}", file=sys.stderr)
    if options.review:
        write_review(options.review, documents, whole)
    _be_strict(options, counts, listing)


def _from_launcher(name: str, default: int = 0) -> int:
    """Read `RANK`, `LOCAL_RANK` or `SIZE` as torchrun or mpirun sets it. The processes share only the output."""
    own = "WORLD_SIZE" if name == "SIZE" else name
    return int(os.environ.get(own) or os.environ.get(f"OMPI_COMM_WORLD_{name}") or default)


def _share(options: Namespace, with_xml: bool = False) -> Listing:
    """List the input files, and keep this process's share of them."""
    attachments = options.output.with_name(f".{options.output.name}.attachments")
    listing = list_files(map(as_file, options.files), with_xml, attachments)
    count = _from_launcher("SIZE", 1)
    return replace(listing, files=listing.files[_from_launcher("RANK") :: count])


def _recorded(options: Namespace) -> str:
    """Describe the settings that are stored with the table, and that a resumed run must repeat."""
    given = {name: getattr(options, name, None) for name in _RECORDED.split()}
    given["server"] = options.base_url and public_address(options.base_url)
    given["extra_body"] = digest_of(options.extra_body)[:8] if options.extra_body else None
    return " ".join(f"{name}={value}" for name, value in given.items() if value is not None)


def _run(
    options: Namespace, job: Job, listing: Listing, without_model: Callable[[PageSource], str | None] | None = None
) -> Counter[str]:
    def load_own() -> InksiftPipeline:
        if options.base_url:
            return load(options, options.device, cached_pages=0)
        device = choose_device(options.device)
        if device.type != "cpu" and device.index is None:
            device = torch.device(device.type, _from_launcher("LOCAL_RANK") % torch.accelerator.device_count())
        return load(options, device, cached_pages=0)

    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(FolderBar(len(listing.files), _from_launcher("LOCAL_RANK")))
        if options.ray is None:
            runner = local_runner(load_own, bar.on_page, without_model)
        else:
            # A Ray actor starts in another working directory, and sees only its own GPU.
            model = os.path.abspath(options.model) if os.path.isdir(options.model) else options.model
            remote = functools.partial(
                load, Namespace(**vars(options) | {"model": model}), options.device, cached_pages=0
            )
            runner = stack.enter_context(ray_runner(options.ray or None, remote))
        counts = run_job(job, listing.files, runner, bar.update)
    summary = f"{counts['answered']} answered, {counts['failed']} unreadable, {counts['done']} done before"
    print(f"Wrote {options.output}. Files: {summary}", file=sys.stderr)
    for names, cause in ((listing.skipped, "in which no document was found"), (listing.logos, "taken for logos")):
        if names:
            some = ", ".join(names[:3]) + " and others" * (len(names) > 3)
            print(f"Skipped {len(names)}, {cause}: {some}", file=sys.stderr)
    return counts


def _be_strict(options: Namespace, counts: Counter[str], listing: Listing) -> None:
    if options.strict and counts["failed"]:
        raise ValueError(f"{options.output}: has errors for {counts['failed']} of {len(listing.files)} files")
    if options.strict and listing.skipped:
        raise ValueError(f"{options.output}: has no row for {', '.join(listing.skipped)}")
