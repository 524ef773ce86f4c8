"""
How often the box of an answer holds it, on a set of PDFs with text: `boxes.py SET`.

Each PDF's first page is asked as a 150 dpi picture, and its text layer says where the answer is printed. A box
holds it if it covers the middle of one of those places. An answer that the text layer lacks is left out.
"""

import argparse
import math
import statistics
from pathlib import Path

import inksift
from inksift.answering.printed import find_printed
from inksift.documents.document import open_document
from inksift.evaluation.data import by_page, read_questions
from inksift.evaluation.trust import mean

A4_HEIGHT = 1754

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
qa, held, files, areas = inksift.pipeline(return_box=True), [], [], []
for path, questions in by_page(read_questions(parser.parse_args().data)).items():
    with open_document(path) as document:
        page = document.page(1)
    page.image.thumbnail((A4_HEIGHT, A4_HEIGHT))
    for best, *_ in qa(page.image, [each.text for each in questions]):
        if printed := find_printed(best["answer"], page.words):
            x0, y0, x1, y1 = (edge * page.size[0] / page.image.width for edge in best["box"] or (0, 0, 0, 0))
            middles = [((box[0] + box[2]) / 2, (box[1] + box[3]) / 2) for box in printed.boxes]
            held.append(any(x0 <= x <= x1 and y0 <= y <= y1 for x, y in middles))
            files.append(path)
            areas += [(x1 - x0) * (y1 - y0) / math.prod(page.size)] if best["box"] else []
print(f"Answers whose box holds them: {mean(held, files)}")
print(f"{len(areas)} have a box, which covers {statistics.mean(areas):.2%} of its page on average")
