"""Times one question against a whole schema, each from a cold page: `extraction.py FILE...`."""

import argparse
import dataclasses
import statistics
import time

import inksift
from inksift.benchmark.sample_page import draw_receipt
from inksift.pipeline.document_qa import InksiftPipeline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="+")
files, loaded = parser.parse_args().files, inksift.pipeline()


def without_confidence(qa, file):
    query = qa.preprocess([{"image": file, "question": "What is the total?"}], rotate=0)
    qa.forward(dataclasses.replace(query, reading=dataclasses.replace(query.reading, ground=False)))


cases = {
    "One question": lambda qa, file: qa(file, "What is the total?"),
    "One question, without confidence and turning": without_confidence,
    "The schema receipt": lambda qa, file: qa.extract(file, "receipt"),
}
# Each has a cache of its own, so that none finds another's pages.
pipelines = {name: InksiftPipeline(loaded.model, processor=loaded.processor) for name in cases}
seconds = {name: [] for name in cases}
for file in [draw_receipt(), *files]:
    for name, case in cases.items():
        start = time.perf_counter()
        case(pipelines[name], file)
        seconds[name].append(time.perf_counter() - start)
for name, (_, *times) in seconds.items():
    print(f"{name}: {statistics.mean(times):.1f} ± {statistics.stdev(times) / len(times) ** 0.5:.1f} s")
