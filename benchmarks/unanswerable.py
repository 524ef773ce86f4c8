"""
Borrows questions that a page cannot answer, for fitting and checking confidence: `unanswerable.py OUT SET...`.

`foreign` asks a page a question from another set, and `near-misses` one about another page of its own set. A question
that several pages answer, such as that for the date, is never borrowed. A till receipt's near misses are
model-written, and ask for what an invoice would have. No question is checked against its page.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

from inksift.evaluation.data import by_page, read_questions

NOT_ON_A_RECEIPT = ["purchase order number", "due date", "delivery date", "shipping cost", "bank account number"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, help="gets the sets foreign and near-misses")
parser.add_argument("sets", type=Path, nargs="+")
parser.add_argument("--max-pages", type=int, default=10, help="of each set (default: %(default)s)")
options = parser.parse_args()

random.seed(0)
sets = {path: read_questions(path) for path in options.sets}
counts = Counter(question.text.casefold() for own in sets.values() for question in own)
particular = {path: [each for each in own if counts[each.text.casefold()] == 1] for path, own in sets.items()}
rows = {"foreign": [], "near-misses": []}
for path, own in sets.items():
    foreign = [question for other in sets if other != path for question in particular[other]]
    for image in list(by_page(own))[: options.max_pages]:
        near = [question for question in particular[path] if question.image != image]
        for name, questions in (("foreign", foreign), ("near-misses", near)):
            if questions:
                row = {"image": str(image.resolve()), "question": random.choice(questions).text}
                rows[name].append(row | {"answers": [], "evidence_pages": []})
    # Receipts are all asked the same, and so have no questions to lend each other.
    for image in list(by_page(own))[: options.max_pages] if path.name == "sroie" else ():
        for each in random.Random(image.name).sample(NOT_ON_A_RECEIPT, 2):
            row = {"image": str(image.resolve()), "question": f"What is the {each}?"}
            rows["near-misses"].append(row | {"answers": [], "evidence_pages": []})
for name, own in rows.items():
    (folder := options.output / name).mkdir(parents=True, exist_ok=True)
    (folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))
