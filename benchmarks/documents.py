"""
Measures the default model's confidence, its choice among pages, and its evidence.

Each SET is a folder of labelled questions and how many of its pages to take, as in data/funsd:12. A document is one
page from every set. Boxes are checked on the sets that have word boxes in `ocr.jsonl`, named by --boxes.
"""

import argparse
import json
import math
import statistics
import tempfile
from pathlib import Path

from tabulate import tabulate

import inksift
from inksift.documents.document import load_page
from inksift.evaluation import score
from inksift.evaluation.data import Question, by_page, read_questions
from inksift.evaluation.predictions import predict
from inksift.evaluation.uncertainty import mean_and_error
from inksift.evaluation.variants import Variant
from inksift.jobs.prediction_file import PredictionFile

THRESHOLDS = (0, 0.3, 0.5, 0.7, 0.9)


def percent(values, pages):
    return "{:.0f} ± {:.0f}% of {}".format(*mean_and_error([100 * value for value in values], pages), len(values))


def is_right(question, row):
    return score("anls", [row["answer"]], [question.answers]) == 1


def auroc(right, wrong):
    """With DeLong's standard error."""
    wins = [[(one > other) + (one == other) / 2 for other in wrong] for one in right]
    sides = [list(map(statistics.mean, lines)) for lines in (wins, zip(*wins, strict=True))]
    error = math.sqrt(sum(statistics.variance(side) / len(side) for side in sides))
    return f"{statistics.mean(sides[0]):.2f} ± {error:.2f}, on {len(right)} against {len(wrong)}"


def confidence(questions, strangers, rows):
    right, wrong = ([rows[q]["score"] for q in questions if is_right(q, rows[q]) == each] for each in (True, False))
    invented = [rows[question]["score"] for question in strangers]
    lines = []
    for least in THRESHOLDS:
        kept = [sum(value >= least for value in values) for values in (right, wrong, invented)]
        shares = (kept[0] + kept[1]) / len(questions), kept[0] / (kept[0] + kept[1]), kept[2] / len(invented)
        lines.append([least, *(f"{share:.0%}" for share in shares)])
    table = tabulate(lines, ["min_score", "Answered", "Of those, right", "Answered from the wrong page"], "github")
    return f"AUROC, right against wrong: {auroc(right, wrong)}\n\n{table}"


def page_choice(qa, documents):
    hits = []
    for document in documents:
        first, *others = (load_page(question.image) for question in document)
        with tempfile.TemporaryDirectory() as folder:
            first.save(scan := Path(folder, "scan.tiff"), save_all=True, append_images=others, compression="raw")
            results = qa([{"image": scan, "question": question.text} for question in document], return_box=False)
        hits += [best["page"] == number for number, (best, *_) in enumerate(results, start=1)]
    return f"The right page: {percent(hits, range(len(hits)))}"


def asked_of(page, question):
    return Question(page.image, question.text, question.answers)


def evidence(folder, questions, rows):
    """A hit is a box that holds the centre of a word of the labelled answer, where the page spells that answer."""
    pages = {folder / row["image"]: row for row in map(json.loads, (folder / "ocr.jsonl").read_text().splitlines())}
    found, areas = {}, []
    for question in (question for question in questions if question.image in pages):
        words, boxes = (pages[question.image][key] for key in ("words", "boxes"))
        wanted = question.answers[0].split()
        starts = [start for start in range(len(words)) if words[start : start + len(wanted)] == wanted]
        x0, y0, x1, y1 = rows[question]["box"] or (0, 0, 0, 0)
        places = [box for start in starts for box in boxes[start : start + len(wanted)]]
        found[question] = any(x0 <= (a + c) / 2 <= x1 and y0 <= (b + d) / 2 <= y1 for a, b, c, d in places)
        areas.append((x1 - x0) * (y1 - y0) / math.prod(rows[question]["page_size"]))
    right = [question for question in found if is_right(question, rows[question])]
    rates = [percent([found[each] for each in group], [each.image for each in group]) for group in (found, right)]
    return f"Boxes hit: {rates[0]}; for right answers {rates[1]}; median area {statistics.median(areas):.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", metavar="SET", nargs="+")
    parser.add_argument("--boxes", metavar="FOLDER", type=Path, required=True)
    parser.add_argument("--predictions", type=Path, default=Path("documents.jsonl"))
    parser.add_argument("--compression")
    options = parser.parse_args()
    sets = [read_questions(Path(path), int(pages)) for path, pages in (each.rsplit(":", 1) for each in options.sets)]
    questions = [question for each in sets for question in each]
    documents = list(zip(*([first for first, *_ in by_page(each).values()] for each in sets), strict=False))
    strangers = [asked_of(page, other) for each in documents for page in each for other in each if other is not page]

    qa = inksift.pipeline(compression=options.compression, return_box=True)
    variant = Variant("default", qa.model.config.resolve_compression())
    rows = predict(qa, questions + strangers, [variant], PredictionFile(options.predictions))["default"]
    print(confidence(questions, strangers, rows), page_choice(qa, documents), sep="\n\n")
    print(evidence(options.boxes, questions, rows))
