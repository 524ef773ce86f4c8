"""
Makes the set `pages` for fitting and checking confidence: `mixed_pages.py OUT DATA`.

Each page has up to four of its own questions, and as an unanswerable one a question from another set.
"""

import argparse
import json
import random
from pathlib import Path

from inksift.evaluation.data import by_page, read_questions

PAGES = {"docvqa": 14, "funsd": 14, "sroie": 8, "chartqa": 8}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, help="gets tune/pages and report/pages")
parser.add_argument("data", type=Path, help=f"has the folders {', '.join(PAGES)}")
options = parser.parse_args()

random.seed(0)
sets, halves = {name: read_questions(options.data / name) for name in PAGES}, ([], [])
for name, count in PAGES.items():
    # Most pages have a date and a total, which is what is asked of receipts.
    strangers = [question for other in sets if other not in (name, "sroie") for question in sets[other]]
    for index, (image, own) in enumerate(list(by_page(sets[name]).items())[:count]):
        for text, answers in [*((each.text, each.answers) for each in own[:4]), (random.choice(strangers).text, ())]:
            row = {"image": str(image.resolve()), "question": text, "answers": answers}
            halves[index % 2].append(row | {"evidence_pages": [1] if answers else []})
for half, rows in zip(("tune", "report"), halves, strict=True):
    (folder := options.output / half / "pages").mkdir(parents=True, exist_ok=True)
    (folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
