"""
Pages a second through the workers and the engine, with a reader that only waits: `engine_scaling.py FOLDER...`.

The reader stands for an accelerator: a batch takes it a fixed time, and a little more for each page. So this shows
how full the batches get, and what the preparation of pages allows, on a machine without one.
"""

import argparse
import statistics
import time
from pathlib import Path

from tabulate import tabulate

import inksift
from inksift.jobs.listing import list_files


class Waiting(inksift.Reader):
    def __init__(self, fixed, per_page):
        self.fixed, self.per_page, self.sizes = fixed, per_page, []

    def read(self, sheet, questions, options):
        return [[inksift.Reading("8")] for _ in questions]

    def read_batch(self, requests):
        self.sizes.append(len(requests))
        time.sleep(self.fixed + self.per_page * len(requests))
        return super().read_batch(requests)


def measure(files, batch_size, workers, options):
    rates, reader = [], Waiting(options.batch_seconds, options.page_seconds)
    qa = inksift.pipeline(reader, cached_pages=0, batch_size=batch_size, num_workers=workers)
    requests = [{"image": file, "question": "What is the date?"} for file in files]
    qa(requests[:4])
    reader.sizes.clear()
    for _ in range(options.repeats):
        start = time.perf_counter()
        qa(requests)
        rates.append(sum(reader.sizes) / (len(rates) + 1) / (time.perf_counter() - start))
    spread = f"{statistics.mean(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"
    return batch_size, workers, spread, f"{statistics.mean(reader.sizes):.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--batch-seconds", type=float, default=0.4)
    parser.add_argument("--page-seconds", type=float, default=0.005)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    files = list_files(options.folders).files
    cases = [(1, options.workers[-1]), *((32, count) for count in options.workers)]
    rows = [measure(files, *case, options) for case in cases]
    print(f"{len(files)} files\n")
    print(tabulate(rows, ["Batch size", "Workers", "Pages a second", "Mean pages in a batch"], "github"))
