"""What the scripts for the two papers' tables share: training, answering as the authors did, and the table."""

import contextlib
import json
import subprocess
import sys

import torch
import yaml
from PIL import Image
from tabulate import tabulate
from tqdm import tqdm

from inksift.cli.main import main
from inksift.cli.parser import RECIPES
from inksift.evaluation.uncertainty import estimate
from inksift.modeling.hardware import choose_device, choose_dtype
from inksift.modeling.loading import load_config, load_model, load_processor


def inksift(*arguments):
    with contextlib.redirect_stdout(sys.stderr):
        if status := main([str(each) for each in arguments]):
            raise SystemExit(status)


def train(recipe, recipe_gpus, source, output, flags):
    """Train `source` into `output` on all GPUs, with the batch that the recipe has on `recipe_gpus`. It resumes."""
    if (output / "trainer_state.json").exists():
        return output
    gpus = max(torch.cuda.device_count(), 1)
    steps = yaml.safe_load(RECIPES[recipe].read_text())["gradient_accumulation_steps"] * recipe_gpus
    arguments = ["train", "--recipe", recipe, "--model", source, "--output-dir", output, "--resume"]
    arguments += ["--gradient-accumulation-steps", max(steps // gpus, 1), "--save-total-limit", 1, *flags]
    if gpus == 1:
        inksift(*arguments)
    else:
        launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", gpus]
        subprocess.run([str(each) for each in (*launch, "-m", "inksift", *arguments)], check=True)
    return output


def load(folder, dtype=None):
    config, device = load_config(str(folder)), choose_device()
    model = load_model(str(folder), config, None, choose_dtype(device, dtype, config))
    return model.to(device), load_processor(str(folder), config)


def answer_all(answer, questions, file):
    """
    Return `answer(page, question)` for all `questions`. They are added to `file` as they come, and reused from it.

    This does not use the pipeline, which turns pages upright and drops an answer's full stop, as neither paper did.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    # A line that a kill has cut short lacks its line break.
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    saved = {(row["image"], row["question"]): row["model_answer"] for row in map(json.loads, lines)}
    with file.open("a") as rows:
        rows.truncate(sum(len(line) + 1 for line in lines))
        for each in tqdm(questions, file.parent.name, disable=None):
            if (key := (str(each.image), each.text)) not in saved:
                with Image.open(each.image) as page:
                    saved[key] = answer(page.convert("RGB"), each.text)
                print(json.dumps({"image": key[0], "question": key[1], "model_answer": saved[key]}), file=rows)
                rows.flush()
    return [saved[str(each.image), each.text] for each in questions]


def line(row, name, paper, questions, answers):
    """Return a line of the table for the set `questions`. One with secret labels has no score."""
    if not questions.is_labelled:
        return [row, name, paper]
    score = estimate(questions.tally(answers), [each.image for each in questions.questions])
    value = 100 * score.value
    return [row, name, paper, value, None if paper is None else value - paper, score.error and 100 * score.error]


def table(lines):
    return tabulate(lines, ["Method", "Set", "Paper", "Here", "Difference", "Standard error"], "github", ".1f")
