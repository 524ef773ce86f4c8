"""
Checks DocOwl 1.5 on its real weights against Table 1 of the TokenCorr paper. It needs a GPU with room for 16 GB.

It converts the checkpoint into OUT, answers the test sets in DATA, which is DocDownstream-1.0, and prints each score
beside the paper's. A stopped run keeps its answers.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from tabulate import tabulate

from inksift.cli.main import main
from inksift.evaluation.layouts.docdownstream import SUFFIX

METHODS = ("none", "prumerge", "prumerge+", "tokencorr")
# TextVQA and TextCaps are left out, since they have no public test labels.
PAPER = {
    "DocVQA": (81.6, 53.6, 55.0, 72.6),
    "InfographicsVQA": (50.4, 29.6, 33.2, 49.6),
    "DeepForm": (68.8, 9.3, 26.7, 63.2),
    "KleisterCharity": (37.9, 28.3, 30.8, 34.6),
    "WikiTableQuestions": (39.8, 23.7, 24.6, 35.2),
    "TabFact": (80.4, 71.4, 70.9, 75.2),
    "ChartQA": (70.5, 55.8, 58.3, 64.0),
    "VisualMRC": (239.5, 125.9, 185.0, 254.3),
}


def inksift(*arguments):
    with contextlib.redirect_stdout(sys.stderr):
        if status := main([str(each) for each in arguments]):
            raise SystemExit(status)


def run(source, root, data, eval_flags=()):
    files = {str(file): name for name in PAPER if (file := data / "test" / f"{name}{SUFFIX}").exists()}
    if not files:
        raise SystemExit(f"{data}: has none of DocDownstream's test files, such as test/DocVQA{SUFFIX}")
    if not (model := root / "model").exists():
        inksift("convert", "docowl", source, model)
    outputs = "--predictions", root / "predictions.jsonl", "--report", root / "report"
    inksift(
        "eval", *files, "--model", model, "--compression", *METHODS, "--max-new-tokens", 512, *outputs, *eval_flags
    )

    lines = []
    for scored in json.loads((root / "report" / "report.json").read_text())["sets"]:
        # The report may also have all sets pooled.
        if name := files.get(scored["name"]):
            for method, paper in zip(METHODS, PAPER[name], strict=True):
                score = scored["variants"][method]["score"]
                lines.append([name, method, paper, score["value"], score["value"] - paper, score["error"]])
    return tabulate(lines, ["Set", "Method", "Paper", "Here", "Difference", "Standard error"], "github", ".1f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags, such as --max-pages, go to inksift eval."
    )
    parser.add_argument("output", metavar="OUT", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--source", default="mPLUG/DocOwl1.5", help="a Hub id or a folder, in the original format")
    options, flags = parser.parse_known_args()
    print(run(options.source, options.output, options.data, flags))
