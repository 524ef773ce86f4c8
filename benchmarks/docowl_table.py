"""
Runs the TokenCorr paper's main table and ablations on DocOwl 1.5's real weights. It needs a GPU with 24 GB or more.

It converts the checkpoint into OUT, answers the test sets in DATA, which is DocDownstream-1.0, and prints each score
beside the paper's. The fine-tuned row first trains on DATA's train.jsonl. A stopped run keeps its work. TextVQA and
TextCaps are answered, but their labels are secret, so only their servers can score them.
"""

import argparse
import functools
from pathlib import Path

from paper_tables import answer_all, inksift, line, load, table, train

from inksift.evaluation.layouts import read_sets
from inksift.evaluation.layouts.docdownstream import METRICS, SUFFIX

FINE_TUNED = "fine-tuned"
# Table 1, in the order of `METRICS`.
MAIN = {
    "none": (81.6, 50.4, 68.8, 37.9, 39.8, 80.4, 70.5, 68.8, 132.0, 239.5),
    "prumerge": (53.6, 29.6, 9.3, 28.3, 23.7, 71.4, 55.8, 60.0, 120.7, 125.9),
    "prumerge+": (55.0, 33.2, 26.7, 30.8, 24.6, 70.9, 58.3, 62.3, 124.8, 185.0),
    "tokencorr": (72.6, 49.6, 63.2, 34.6, 35.2, 75.2, 64.0, 68.0, 132.1, 254.3),
    FINE_TUNED: (78.3, 50.2, 65.7, 35.9, 38.6, 79.3, 68.9, 66.6, 125.9, 243.7),
}
# Tables 2, 3 and 5, and the fixed ratios, which the paper only plots.
ABLATED_SETS = ("DeepForm", "DocVQA", "VisualMRC")
ABLATIONS = {
    "sampling=random": (55.8, 69.1, 245.4),
    "sampling=uniform": (56.6, 70.0, 248.8),
    "global_branch=false": (61.0, 71.7, 249.7),
    "local_branch=false": (9.3, 53.6, 125.9),
    "low_layer=4": (61.6, 71.5, 251.7),
    "low_layer=16": (60.9, 70.9, 250.8),
    "low_layer=24": (52.9, 66.8, 247.0),
} | {f"keep_ratio={ratio}": (None, None, None) for ratio in (0.667, 0.5, 0.333)}
ROWS = {row: dict(zip(METRICS, scores, strict=True)) for row, scores in MAIN.items()}
ROWS |= {f"tokencorr,{row}": dict(zip(ABLATED_SETS, scores, strict=True)) for row, scores in ABLATIONS.items()}


def answer(model, processor, page, question, **settings):
    chat = [{"role": "user", "content": f"<|image|>{question}"}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    inputs = processor(images=page, text=prompt, return_tensors="pt").to(model.device)
    tokens = model.generate(**inputs, **settings)[0, inputs["input_ids"].shape[1] :]
    return processor.decode(tokens, skip_special_tokens=True).strip()


def run(source, root, data, rows=ROWS, max_pages=None, max_new_tokens=512, training_flags=()):
    files = {name: file for name in METRICS if (file := data / "test" / f"{name}{SUFFIX}").exists()}
    if not files:
        raise SystemExit(f"{data}: has none of DocDownstream's test files, such as test/DocVQA{SUFFIX}")
    sets = {name: read_sets(file, max_pages)[0] for name, file in files.items()}
    if not (converted := root / "model").exists():
        inksift("convert", "docowl", source, converted)

    lines = []
    for row in rows:
        folder, compression = converted, row
        if row == FINE_TUNED:
            flags = ["--data", data / "train.jsonl", "--no-tower-cache", *training_flags]
            folder, compression = train("tokencorr", 4, converted, root / FINE_TUNED, flags), "tokencorr"
        ask = functools.partial(answer, *load(folder), compression=compression, max_new_tokens=max_new_tokens)
        for name in (name for name in sets if name in ROWS[row]):
            answers = answer_all(ask, sets[name].questions, root / "answers" / row / f"{name}.jsonl")
            lines.append(line(row, name, ROWS[row][name], sets[name], answers))
        del ask
    return table(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to inksift train.")
    parser.add_argument("output", metavar="OUT", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--source", default="mPLUG/DocOwl1.5", help="a Hub id or a folder, in the original format")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--max-pages", type=int, help="the most pages to answer of each set")
    parser.add_argument("--max-new-tokens", type=int, default=512)
    options, flags = parser.parse_known_args()
    choices = options.rows, options.max_pages, options.max_new_tokens
    print(run(options.source, options.output, options.data, *choices, flags))
