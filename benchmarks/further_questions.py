"""
Times a page's first question and its further ones, under each setting in turn.

A setting that lets the question choose the cells prefills the page again for every question. The others do not.
"""

import argparse
import statistics
import time
from collections import defaultdict
from pathlib import Path

from tabulate import tabulate

import inksift
from inksift.configuration.defaults import DEFAULT_MODEL
from inksift.documents.document import load_page
from inksift.evaluation.data import by_page, read_questions
from inksift.evaluation.variants import list_variants
from inksift.modeling.hardware import hardware
from inksift.synthetic.samples import draw_invoice

# Every answer gets as many tokens, so that a wordy one is not held against its setting.
NEW_TOKENS = 8


def seconds(qa, page, question, variant):
    start = time.perf_counter()
    qa(page, question.text, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, **variant.call_arguments)
    return time.perf_counter() - start


def spread(values):
    return f"{statistics.median(values):.2f} s ({min(values):.2f} to {max(values):.2f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--dtype")
    parser.add_argument("--compression", nargs="+", default=["skip-blank", "question"])
    parser.add_argument("--downscale", nargs="+", type=int, default=[])
    parser.add_argument("--max-pages", type=int, default=6)
    options = parser.parse_args()

    variants = list_variants(options.model, options.compression, options.downscale)
    qa, first, further = inksift.pipeline(options.model, dtype=options.dtype), defaultdict(list), defaultdict(list)
    for variant in variants:
        qa(draw_invoice(), "What is the total due?", max_new_tokens=2, **variant.call_arguments)
    for number, (image, questions) in enumerate(by_page(read_questions(options.data, options.max_pages)).items()):
        page, turn = load_page(image), number % len(variants)
        for variant in variants[turn:] + variants[:turn]:
            times = [seconds(qa, page, question, variant) for question in questions]
            first[variant.name] += times[:1]
            further[variant.name] += times[1:]
    rows = [(name, spread(first[name]), spread(further[name]), len(further[name])) for name in first]
    print(*hardware(qa.device).values(), sep=", ", end="\n\n")
    print(tabulate(rows, ("Setting", "First", "Further", "Further questions timed"), "github"))
