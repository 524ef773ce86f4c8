"""
Fits the weights of `confidence` to what `inksift eval SET...` saved: `fit_confidence.py PREDICTIONS SET...`.

Under `focus` nearly every answer is either printed or not, so those two weights can stand in for the bias. The bias is
therefore held at its value, which was fitted on sheets without words, and still serves for those.
"""

import argparse
import json
from pathlib import Path

import torch

from inksift.answering.confidence import BIAS, ConfidenceFeatures
from inksift.evaluation.data import read_questions
from inksift.evaluation.trust import is_right

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("predictions", type=Path)
parser.add_argument("sets", type=Path, nargs="+")
options = parser.parse_args()

labels = {(str(each.image), each.text): each.answers for path in options.sets for each in read_questions(path)}
rows = [json.loads(line) for line in options.predictions.read_text().splitlines()]
rows = [row for row in rows if "signals" in row and (row["image"], row["question"]) in labels]
signals = torch.tensor([ConfidenceFeatures(**row["signals"]) for row in rows], dtype=torch.float64)
outcomes = signals.new_tensor([is_right(row["answer"], labels[row["image"], row["question"]]) for row in rows])

model = torch.nn.Linear(len(ConfidenceFeatures._fields), 1, bias=False, dtype=torch.float64)
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=200, line_search_fn="strong_wolfe")


def loss():
    optimizer.zero_grad()
    fit = torch.nn.functional.binary_cross_entropy_with_logits(BIAS + model(signals)[:, 0], outcomes, reduction="sum")
    (total := fit + model.weight.square().sum() / 20).backward()
    return total


optimizer.step(loss)
print(f"# {len(rows)} answers, of which {outcomes.sum():.0f} are right")
weights = ConfidenceFeatures(*(round(each, 2) for each in model.weight[0].tolist()))
print(f"WEIGHTS = {weights}")
