"""Times sifting alone on the pages of labelled sets: `sifting.py SET...`."""

import argparse
import statistics
import time
from pathlib import Path

import inksift
from inksift.documents.document import load_page
from inksift.evaluation.data import by_page, read_questions

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sets", type=Path, nargs="+")

for source in parser.parse_args().sets:
    times = []
    for page in map(load_page, by_page(read_questions(source))):
        start = time.perf_counter()
        inksift.sift(page)
        times.append(1000 * (time.perf_counter() - start))
    print(
        f"{source.name}: {statistics.median(times):.0f} ms ({min(times):.0f} to {max(times):.0f}), {len(times)} pages"
    )
