"""`inksift eval` and `inksift bench`."""

import shlex
import sys
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..answering.ranking import SearchOptions
from ..configuration.defaults import CACHED_PAGES, TIMED_PAGES
from ..evaluation.accuracy import LEGEND, accuracy_table, compare, with_total
from ..evaluation.data import QuestionSet, evenly_spaced
from ..evaluation.field_scores import field_figures, predict_fields
from ..evaluation.layouts import docvqa, read_sets
from ..evaluation.layouts.columns import read_columns
from ..evaluation.prediction_file import PredictionFile
from ..evaluation.predictions import Results, predict
from ..evaluation.report import check_report_folder, write_report
from ..evaluation.timing.speed import benchmark, speed_table
from ..evaluation.timing.throughput import Workload, throughput
from ..evaluation.trust import Figure, figure_table, orientation_figures, trust_figures
from ..evaluation.variants import Variant, list_variants, load_pipeline
from ..extraction.extract import Extractor
from ..extraction.locales import parse_locale
from ..extraction.schema import load_schema
from ..jobs.listing import list_files
from ..modeling.hardware import choose_device, choose_dtype, hardware, versions
from ..modeling.loading import load_config
from ..tables.field_labels import read_field_labels
from .ask import SPEED, server_arguments

_FOR_QUESTIONS = "report submission compare sweep downscale metric protocol orientation instruction max_new_tokens"
_FOR_QUESTIONS += " downscale_int8 images columns split subset"


def evaluate(options: Namespace) -> None:
    """Run `inksift eval`: score answers, or fields with `--schema`, or page orientation with `--orientation`."""
    if options.schema is not None:
        return _evaluate_fields(options)
    with tempfile.TemporaryDirectory() as folder:
        sets = _read(options, Path(folder))
        if options.orientation:
            print(figure_table({each.name: orientation_figures(each) for each in sets}))
        else:
            _evaluate(options, sets)


def bench(options: Namespace) -> None:
    """Run `inksift bench`: time each page's first question, or whole files with `--throughput`, and print a table."""
    if options.throughput:
        return _bench_throughput(options)
    if _speed(options):
        raise ValueError("--batch-size and --workers need --throughput")
    sets = [
        each for path in options.data for each in read_sets(path, options.max_pages or TIMED_PAGES, options.images)
    ]
    questions = [question for each in sets for question in each.questions]
    variants = _variants(options)
    settings = options.repeats, options.max_new_tokens, options.device, options.dtype, options.warm_up
    timings = benchmark(options.model, questions, variants, *settings, options.runtime, server_arguments(options))
    print(speed_table(timings))


def _bench_throughput(options: Namespace) -> None:
    if not options.data or options.base_url or options.runtime or options.images:
        raise ValueError("--throughput needs files or folders, and takes none of --base-url, --runtime and --images")
    files = evenly_spaced([Path(str(each)) for each in list_files(options.data).files], options.max_pages)
    variants = _variants(options)
    dtype = choose_dtype(device := choose_device(options.device), options.dtype, load_config(options.model))
    work = Workload(options.model, files, options.question, options.max_new_tokens, device, dtype, _speed(options))
    print(throughput(work, variants, options.repeats, options.warm_up))


def _evaluate_fields(options: Namespace) -> None:
    if given := [name for name in _FOR_QUESTIONS.split() if getattr(options, name) not in (None, False, [])]:
        raise ValueError(f"--schema does not take --{given[0].replace('_', '-')}")
    extractor = Extractor(load_schema(options.schema), parse_locale(options.locale))
    sets = {
        path: evenly_spaced(read_field_labels(path, extractor.schema, extractor.locale), options.max_pages)
        for path in options.data
    }
    variants = _variants(options)
    saved, search = PredictionFile(options.predictions), _search(options)
    settings: dict[str, Any] = _speed(options) | server_arguments(options) | {"cached_pages": CACHED_PAGES}
    qa = load_pipeline(options.model, options.device, options.dtype, **settings)
    for path, documents in sets.items():
        columns: dict[str, dict[str, Figure]] = {}
        for variant in variants:
            found = predict_fields(qa, extractor, documents, variant, search, saved, options.plain)
            columns |= {
                f"{variant.name}{way}": field_figures(documents, records, extractor.schema)
                for way, records in found.items()
            }
        print(f"{path}: {len(documents)} documents\n\n{figure_table(columns)}\n")


def _variants(options: Namespace) -> list[Variant]:
    is_served = bool(options.base_url)
    variants = list_variants(
        options.model, options.compression, options.downscale, options.sweep, is_served, options.downscale_int8
    )
    return [replace(each, ocr=options.ocr) for each in variants]


def _speed(options: Namespace) -> dict[str, Any]:
    return {name: value for name in SPEED if (value := getattr(options, name)) is not None}


def _search(options: Namespace) -> SearchOptions:
    given = {"max_pages": options.pages_read, "reranker": options.reranker}
    return SearchOptions(**{name: value for name, value in given.items() if value is not None})


def _read(options: Namespace, folder: Path) -> list[QuestionSet]:
    sources = dict.fromkeys(options.data)
    if options.columns is None and options.split is None and options.subset is None:
        sets = [each for path in sources for each in read_sets(path, options.max_pages, options.images)]
    else:
        choice = dict(options.columns or ()), options.split or "test", options.subset, options.max_pages
        sets = [read_columns(path.as_posix(), *choice, folder) for path in sources]
    if options.metric:
        sets = [replace(each, metric=options.metric) for each in sets]
    if options.protocol:
        sets = [replace(each, protocol=None if options.protocol == "benchmark" else options.protocol) for each in sets]
    return sets


def _evaluate(options: Namespace, sets: list[QuestionSet]) -> None:
    own = _variants(options)
    others = {
        model: [replace(list_variants(model, [], [])[0], name=model, ocr=options.ocr)] for model in options.compare
    }
    questions = [question for each in sets for question in each.questions]
    if options.submission:
        if len(own) + len(others) > 1 or len(sets) > 1 or any(question.id is None for question in questions):
            raise ValueError("--submission needs one model and setting, and one set whose questions have ids")
        docvqa.check_submission_file(options.submission)
    if options.report:
        check_report_folder(options.report)
    search, saved = _search(options), PredictionFile(options.predictions)

    results: Results = {}
    for model, variants in [(options.model, own), *others.items()]:
        server = server_arguments(options) if variants is own else {}
        qa = load_pipeline(model, options.device, options.dtype, **server, **_speed(options))
        results |= predict(
            qa, questions, variants, saved, options.max_new_tokens, options.batch_size, options.instruction, search
        )
        del qa
    comparisons = compare(sets, results, others)
    print("\n\n".join([*(f"{each.heading}\n\n{accuracy_table(each)}" for each in comparisons), LEGEND]))
    labelled = [each for each in with_total(sets) if each.is_labelled and each.metric == "anls"]
    for each in (each for each in labelled if any(question.evidence_pages is not None for question in each.questions)):
        figures = {name: trust_figures(each, rows) for name, rows in results.items()}
        print(f"\n{each.name}: finding the page, and confidence\n\n{figure_table(figures)}")
    for each in (each for each in sets if not each.is_labelled):
        print(f"{each.name}: has questions without labels, and so no score", file=sys.stderr)

    if options.submission:
        answers = {question: row["answer"] for question, row in results[own[0].name].items()}
        options.submission.write_text(docvqa.submission(answers), encoding="utf-8")
    if options.report:
        settings = {
            name: {"model": rows[questions[0]].get("model")} | rows[questions[0]]["settings"]
            for name, rows in results.items()
        }
        conditions = {
            "versions": versions(),
            "hardware": hardware(choose_device(options.device)),
            "settings": settings,
        }
        write_report(
            options.report,
            comparisons,
            labelled,
            results,
            {"command": shlex.join(["inksift", *options.arguments])} | conditions,
        )
