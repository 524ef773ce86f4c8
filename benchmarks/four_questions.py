"""Times four questions in one call about a cold document, under `focus` and `sift`: `four_questions.py SET...`."""

import argparse
import time
from pathlib import Path

import inksift
from inksift.evaluation.data import by_page, read_questions
from inksift.evaluation.trust import mean
from inksift.synthetic.samples import SAMPLE_ANSWERS, draw_invoice

SETTINGS = "focus", "sift"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sets", type=Path, nargs="+")
qa = inksift.pipeline(cached_pages=0, max_new_tokens=32)
for setting in SETTINGS:
    qa(draw_invoice(), list(SAMPLE_ANSWERS), compression=setting)
for path in parser.parse_args().sets:
    pages = {image: own[:4] for image, own in by_page(read_questions(path)).items() if len(own) >= 4}
    seconds = {setting: [] for setting in SETTINGS}
    for image, questions in pages.items():
        for setting in SETTINGS:
            start = time.perf_counter()
            qa(image, [each.text for each in questions], compression=setting)
            seconds[setting].append(time.perf_counter() - start)
    print(path.name, *(f"{setting} {mean(own, list(pages))}" for setting, own in seconds.items()), sep="; ")
