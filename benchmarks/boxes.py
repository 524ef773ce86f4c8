"""
How often the box of a value that the model has read holds that value.

Each PDF is read as a 150 dpi picture, and its text layer says where the value is printed. A box holds it if it covers
the middle of one of those places. Values that were misread have no place, and are left out.
"""

import argparse
import math
from pathlib import Path

import inksift
from inksift.answering.printed import find_printed
from inksift.documents.document import open_document

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pdfs", nargs="+", type=Path)
parser.add_argument("--schema", default="invoice")
parser.add_argument("--pictures", type=Path, required=True, help="the folder with a TIFF of each PDF's name")
options = parser.parse_args()

qa, held = inksift.pipeline(), []
for path in options.pdfs:
    picture = options.pictures / f"{path.stem}.tiff"
    fields = qa.extract(picture, options.schema)["fields"].values()
    with open_document(path) as original, open_document(picture) as scan:
        for field in (each for each in fields if each["box"] and each["text"]):
            page = original.page(field["page"])
            if printed := find_printed(field["text"], page.words):
                x0, y0, x1, y1 = (edge * page.size[0] / scan.page(field["page"]).size[0] for edge in field["box"])
                middles = [((box[0] + box[2]) / 2, (box[1] + box[3]) / 2) for box in printed.boxes]
                share = (x1 - x0) * (y1 - y0) / math.prod(page.size)
                held.append((any(x0 <= x <= x1 and y0 <= y <= y1 for x, y in middles), share))
rate = sum(each for each, _ in held) / len(held)
print(f"{rate:.0%} ± {math.sqrt(rate * (1 - rate) / len(held)):.0%} of {len(held)} boxes hold their value")
print(f"A box covers {sum(share for _, share in held) / len(held):.1%} of its page on average")
