"""
Trains and scores the rows of the VisFocus paper's main table and ablations, in size B. The paper used eight GPUs.

MODEL is the output of `inksift convert swin-t5`. It learns to read on PAGES, a `datasets` id, folder or file with
`image`, `words` and `boxes`. Each row is then pre-trained on them as it needs, fine-tuned on each set and scored. Rows
share their common stages, and a stopped run keeps its work.

A set's TRAIN and TEST are its published JSON, with several files joined by commas, or `ID@SPLIT` for `datasets`.
"""

import argparse
import functools
import shutil
from pathlib import Path
from typing import NamedTuple

from paper_tables import answer_all, line, load, table, train

from inksift import VisFocusProcessor
from inksift.evaluation.layouts import read_sets
from inksift.evaluation.layouts.columns import read_columns

GPUS = 8
RECIPES = {"DocVQA": "qa", "InfoVQA": "infovqa", "ChartQA": "chartqa", "OCR-VQA": "ocrvqa", "AI2D": "ai2d"}
# The names in the usual Hub copies of these two.
COLUMNS = {"OCR-VQA": {"question": "questions"}, "AI2D": {"choices": "options", "answers": "answer"}}
ALL = (1, 2, 3, 4)


class Row(NamedTuple):
    """The `paper`'s scores in the order of `RECIPES`. Without a `prompt_dropout`, there are no masked prompts."""

    paper: tuple[float | None, ...]
    vilma_stages: tuple[int, ...] = ()
    prompt_dropout: float | None = None
    draws_question: bool = False


# On DocVQA and InfoVQA, the main table has the test server's scores. The ablations' are of the validation sets, where
# the baseline gets 70.9 on DocVQA and VisFocus 72.2.
ROWS = {
    "baseline": Row((71.7, 26.8, 52.5, 66.9, 45.6)),
    "visfocus": Row((72.9, 31.9, 57.1, 70.0, 47.8), ALL, 0.5),
    "vilma-only": Row((71.3, None, 54.7), ALL),
    "no-prompt-dropout": Row((71.8, None, 55.7), ALL, 0),
    "early": Row((71.0, None, 54.1), (1, 2), 0.5),
    "middle": Row((71.3, None, 54.4), (2, 3), 0.5),
    "late": Row((71.6, None, 55.3), (3, 4), 0.5),
    "drawn-question": Row((70.6, None, 52.2), draws_question=True),
}


def data_flags(name, source):
    path, _, split = source.partition("@")
    if not split:
        return ["--data", *path.split(",")]
    columns = [f"{role}={column}" for role, column in COLUMNS.get(name, {}).items()]
    return ["--data", path, "--split", split, *(["--columns", *columns] if columns else [])]


def read_test(name, source, max_pages, folder):
    path, _, split = source.partition("@")
    if not split:
        return read_sets(Path(path), max_pages)[0]
    folder.mkdir(parents=True, exist_ok=True)
    return read_columns(path, COLUMNS.get(name, {}), split, None, max_pages, folder)


def answer(model, processor, page, question, **settings):
    inputs = processor(images=page, text=question, return_tensors="pt").to(model.device)
    return processor.post_process_image_text_to_text(model.generate(**inputs, **settings))[0]


def before_fine_tuning(row, reader, folder, pretraining, vilma):
    """Return the checkpoint that `row` is fine-tuned from, given the one that has learnt to read."""
    if row.prompt_dropout is not None:
        return train(
            "visfocus-lmpm", GPUS, reader, folder, [*vilma, "--prompt-dropout", row.prompt_dropout, *pretraining]
        )
    if not row.draws_question:
        return reader
    shutil.copytree(reader, folder, ignore=shutil.ignore_patterns("checkpoint-*"), dirs_exist_ok=True)
    VisFocusProcessor.from_pretrained(reader, render_question=True).save_pretrained(folder)
    return folder


def run(model, root, pages, sets, rows=ROWS, t5="google-t5/t5-base", max_pages=None, max_new_tokens=256, flags=()):
    tests = {name: read_test(name, test, max_pages, root / "pages") for name, (_, test) in sets.items()}
    pretraining = [*data_flags("", pages if "@" in pages else f"{pages}@train"), *flags]
    reader = train("visfocus-ltr", GPUS, model, root / "ltr", pretraining)

    lines = []
    for title in rows:
        row = ROWS[title]
        vilma = ["--vilma-stages", *row.vilma_stages, "--prompt-encoder", t5]
        start = before_fine_tuning(row, reader, root / title / "start", pretraining, vilma)
        for name, paper in zip(RECIPES, row.paper, strict=False):
            if name not in sets or paper is None:
                continue
            training = [*data_flags(name, sets[name][0]), *vilma, *flags]
            tuned = train(f"visfocus-{RECIPES[name]}", GPUS, start, root / title / name, training)
            # The authors evaluate in float32, one question at a time.
            ask = functools.partial(answer, *load(tuned, "float32"), max_new_tokens=max_new_tokens)
            answers = answer_all(ask, tests[name].questions, root / "answers" / title / f"{name}.jsonl")
            lines.append(line(title, name, paper, tests[name], answers))
    return table(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to inksift train.", allow_abbrev=False
    )
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("output", metavar="OUT", type=Path)
    parser.add_argument("--pages", required=True)
    text = f"one of {', '.join(RECIPES)}, with its data"
    parser.add_argument("--set", nargs=3, action="append", required=True, metavar=("NAME", "TRAIN", "TEST"), help=text)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--t5", default="google-t5/t5-base", help="the prompt encoder")
    parser.add_argument("--max-pages", type=int, help="the most pages to answer of each set")
    parser.add_argument("--max-new-tokens", type=int, default=256)
    options, rest = parser.parse_known_args()
    given = {name: (training, test) for name, training, test in options.set}
    if unknown := given.keys() - RECIPES.keys():
        parser.error(f"--set {min(unknown)} is not {text.partition(', with')[0]}")
    choices = options.rows, options.t5, options.max_pages, options.max_new_tokens
    print(run(options.model, options.output, options.pages, given, *choices, rest))
