"""Splits labelled sets into pages to tune on and pages to report on: `split_pages.py OUT SET...`."""

import argparse
import json
from pathlib import Path

from inksift.evaluation.data import by_page, read_questions

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, help="gets tune/SET and report/SET, each with every other page")
parser.add_argument("sets", type=Path, nargs="+")
options = parser.parse_args()

for source in options.sets:
    pages = list(by_page(read_questions(source)).values())
    for half, chosen in (("tune", pages[::2]), ("report", pages[1::2])):
        rows = [
            {"image": str(question.image.resolve()), "question": question.text, "answers": question.answers}
            | ({} if question.evidence_pages is None else {"evidence_pages": question.evidence_pages})
            for page in chosen
            for question in page
        ]
        folder = options.output / half / source.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
