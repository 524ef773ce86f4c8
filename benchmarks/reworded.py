"""Words the sets' templated questions anew, as the sets `paraphrased` and `german`: `reworded.py OUT SET...`."""

import argparse
import json
import re
from pathlib import Path

from inksift.evaluation.data import by_page, read_questions

# Each template, with a paraphrase and a German question. Both are model-written.
WORDINGS = {
    "What is the total amount": ("How much was charged in all?", "Wie hoch ist der Gesamtbetrag?"),
    "What is the date of the receipt": ("When was this bought?", "Von welchem Datum ist der Beleg?"),
    "What is the name of the company that.*": ("Who sold these goods?", "Welche Firma hat den Beleg ausgestellt?"),
    "What is the invoice number": ("Which reference identifies this bill?", "Wie lautet die Rechnungsnummer?"),
    "What is the invoice date": ("When was the bill made out?", "Wann wurde die Rechnung ausgestellt?"),
    "What is the name of the seller": ("Who sent this?", "Wie heißt der Verkäufer?"),
    'What is written in the "(.*)" field': (r"What does the form give under \1?", r"Was steht bei \1?"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, help="also gets the set `original`, with the same pages")
parser.add_argument("sets", type=Path, nargs="+")
parser.add_argument("--max-pages", type=int, default=6, help="of each set (default: %(default)s)")
options = parser.parse_args()

rows = {"original": [], "paraphrased": [], "german": []}
for path in options.sets:
    for question in (each for page in by_page(read_questions(path, options.max_pages)).values() for each in page):
        for template, wordings in WORDINGS.items():
            if match := re.fullmatch(rf"{template}\?", question.text):
                for own, text in zip(rows.values(), (question.text, *map(match.expand, wordings)), strict=True):
                    own.append({"image": str(question.image.resolve()), "question": text, "answers": question.answers})
for name, own in rows.items():
    (folder := options.output / name).mkdir(parents=True, exist_ok=True)
    (folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))
