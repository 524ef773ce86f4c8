"""Times one question against a whole schema, file by file and as a folder, on cold pages: `extraction.py FILE...`."""

import argparse
import statistics
import time

import inksift
from inksift.extraction.extract import Extractor
from inksift.extraction.schema import load_schema
from inksift.jobs.batch import answer_questions, attempt_all, extract_fields
from inksift.synthetic.samples import draw_receipt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="+")
parser.add_argument("--schema", default="receipt")
options = parser.parse_args()
files, qa, extractor = options.files, inksift.pipeline(cached_pages=0), Extractor(load_schema(options.schema))
cases = {"One question": answer_questions, "The schema": lambda *given: extract_fields(extractor, *given)}


def seconds(work, some):
    start = time.perf_counter()
    results = list(attempt_all(work, qa, [(file, ["What is the total?"]) for file in some]))
    assert all(isinstance(each, str) for _, each in results), results
    return (time.perf_counter() - start) / len(some)


for work in cases.values():
    seconds(work, [draw_receipt()])
alone = [[seconds(work, [file]) for work in cases.values()] for file in files]
for (name, work), times in zip(cases.items(), zip(*alone, strict=True), strict=True):
    error = statistics.stdev(times) / len(times) ** 0.5
    print(f"{name}: {statistics.mean(times):.1f} ± {error:.1f} s alone, {seconds(work, files):.1f} s in a folder")
