"""
Tests VisFocus's claims on made-up forms at three densities, with small models trained from scratch for equal steps.

It prints the scores and a verdict on each claim, and draws them in OUT. It takes about 40 minutes on one core, and a
stopped run keeps its finished stages.

A form has 3, 9 or 23 boxes with a caption and a number, and a question names one caption. The models have 0.4 million
weights, or 0.7 with ViLMA. Each learns to read for 1,200 steps, and then gets 2,000 steps of questions, of which the
full method spends 500 on masked prompts. Errors cover both seeds and forms. The baseline still learns slowly at the
end. To learn in minutes, the models use Muon and small starting gains, the print lies on the grid of patches, and an
answer repeats its caption. The drawn question is its caption in a free box, and small windows carry it
only a short way.
"""

import argparse
import itertools
import random
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from boxed_forms import BOX, COLUMNS, DENSITIES, SIZE, Form
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from small_visfocus import ALL_STAGES, Stage, make_batch, new_processor, train
from tabulate import tabulate
from transformers import TrainerState
from verdicts import Claim, verdict_table

from inksift import VisFocusForConditionalGeneration

TITLES = {
    "baseline": "Baseline",
    "wide": "Baseline with four times the visual tokens",
    "drawn": "Question drawn on the page",
    "vilma": "ViLMA",
    "full": "ViLMA, masked prompts and dropout",
}
# An arm with one seed is taken to vary as much as the one that it resembles.
VARIES_LIKE = {"baseline": "baseline", "wide": "full", "drawn": "baseline", "vilma": "full", "full": "full"}
# The place of the caption among the tokens of "What is the total?".
CAPTION_TOKEN = 3
SCORED_AT_ONCE = 100
# The training loss under which a model has learnt to answer.
LEARNT = 0.1


class Size(NamedTuple):
    """The steps of reading, of all that follows, and of masked prompts among those; and the test forms a density."""

    reading: int = 1200
    steps: int = 2000
    masking: int = 500
    forms: int = 1000


QUICK = Size(reading=60, steps=100, masking=25, forms=100)


def train_arms(root, size):
    """For each arm, its last stage and the folder of each seed's model."""
    reading, asking = Stage("ltr", size.reading), Stage("qa", size.steps)
    arms = {
        "baseline": ([reading, asking], 3),
        "wide": ([replace(reading, depths=(1, 3)), asking], 1),
        "drawn": ([reading, replace(asking, draws_question=True)], 1),
        "vilma": ([reading, replace(asking, vilma_stages=ALL_STAGES)], 1),
        "full": ([reading, Stage("lmpm", size.masking), replace(asking, steps=size.steps - size.masking)], 3),
    }
    for name, (stages, seeds) in arms.items():
        folders = [None] * seeds
        for stage, seed in itertools.product(stages, range(seeds)):
            output = root / f"seed-{seed}" / ("reading" if stage == reading else f"{name}-{stage.task}")
            folders[seed] = train(folders[seed], output, stage, seed)
        yield name, stages[-1], folders


def unseen_forms(density, count):
    draws = random.Random(f"test/{density}")
    return [Form.draw(draws, density) for _ in range(count)]


def answer(folder, stage, forms):
    """Whether each answer is exact, (forms,), and any first ViLMA layer's attention on the caption, (forms, boxes)."""
    model, processor, right, attention = (
        VisFocusForConditionalGeneration.from_pretrained(folder),
        new_processor(),
        [],
        [],
    )
    for part in (forms[start : start + SCORED_AT_ONCE] for start in range(0, len(forms), SCORED_AT_ONCE)):
        batch = make_batch(processor, part, stage, draws=None)
        length = batch.pop("labels").shape[1]
        output = model.generate(
            **batch, max_new_tokens=length, output_vilma_attentions=True, return_dict_in_generate=True
        )
        texts = processor.post_process_image_text_to_text(output.sequences)
        right += [text == form.answer for text, form in zip(texts, part, strict=True)]
        attention += [layer[..., CAPTION_TOKEN].mean(1).flatten(1) for layer in output.get("vilma_attentions", ())[:1]]
    return np.array(right), torch.cat(attention).numpy() if attention else None


class Scores:
    """`exact` has each arm's exact match in percent, (seeds, densities), on `forms` forms a density."""

    def __init__(self, exact, forms):
        self.exact, self.forms = exact, forms

    def of(self, arm, weights):
        """A sum over the densities with `weights`. Its standard error is that of the seeds and of the forms."""
        seeds, share = self.exact[arm] @ weights, self.exact[arm].mean(0) / 100
        of_seeds = (self.exact[VARIES_LIKE[arm]] @ weights).var(ddof=1) / len(seeds)
        of_forms = 100**2 * (share * (1 - share) / self.forms) @ np.square(weights)
        return seeds.mean(), np.sqrt(of_seeds + of_forms)

    def by_density(self, arm):
        return [self.of(arm, weights) for weights in np.eye(len(DENSITIES))]

    def lead(self, arm, rival, weights=(1 / 3, 1 / 3, 1 / 3)):
        (own, own_error), (other, other_error) = self.of(arm, weights), self.of(rival, weights)
        return own - other, np.hypot(own_error, other_error)


def claims(scores, hits):
    """The paper's figures are those for DocVQA. `hits` is each seed's percentage of attention peaks on the field."""
    return [
        Claim("The full method beats the baseline", "+1.3", *scores.lead("full", "baseline")),
        Claim(
            "It gains more on the densest pages than on the sparsest",
            "+1.6",
            *scores.lead("full", "baseline", (-1, 0, 1)),
        ),
        Claim("ViLMA alone beats the baseline", "+0.4", *scores.lead("vilma", "baseline")),
        Claim("ViLMA beats drawing the question", "+0.7", *scores.lead("vilma", "drawn")),
        Claim("The baseline beats drawing the question", "+0.3", *scores.lead("baseline", "drawn")),
        Claim("Masked prompts and dropout add to ViLMA", "+0.9", *scores.lead("full", "vilma")),
        Claim(
            "Attention peaks on the asked field, in percent of dense forms",
            "In pictures only",
            np.mean(hits),
            np.std(hits, ddof=1) / np.sqrt(len(hits)),
            bar=100 / max(DENSITIES),
        ),
    ]


def draw_scores(scores):
    figure = Figure((7, 4), layout="constrained")
    plot = figure.add_subplot()
    for number, ((arm, title), style) in enumerate(zip(TITLES.items(), ("o-", "o:", "^-", "s-", "x--"), strict=True)):
        # Side by side, since several arms have the same scores.
        places = np.add(DENSITIES, 0.25 * (number - 2))
        plot.errorbar(places, *zip(*scores.by_density(arm), strict=True), fmt=style, label=title, elinewidth=0.8)
    plot.set(xlabel="Fields on the form", ylabel="Exact match, in percent", xticks=DENSITIES, ylim=(0, 103))
    plot.spines[["top", "right"]].set_visible(False)
    plot.legend(frameon=False)
    return figure


def draw_attention(forms, attention):
    """`attention` is (forms, boxes)."""
    figure = Figure((9, 2.5), layout="constrained")
    for plot, form, weights in zip(figure.subplots(1, len(forms)), forms, attention, strict=True):
        whole = {"extent": (0, SIZE[1], SIZE[0], 0)}
        plot.imshow(form.pixels(), "gray", **whole)
        heat = plot.imshow(
            weights.reshape(-1, COLUMNS), "Oranges", alpha=0.55, vmin=attention.min(), vmax=attention.max(), **whole
        )
        row, column = divmod(form.asked, COLUMNS)
        plot.add_patch(Rectangle((column * BOX, row * BOX), BOX, BOX, fill=False, color="C0", linewidth=2))
        plot.set(title=form.question, xticks=[], yticks=[])
    figure.colorbar(heat, ax=figure.axes, shrink=0.8, label="Attention on the caption")
    return figure


def steps_to_learn(folder):
    log = TrainerState.load_from_json(folder / "trainer_state.json").log_history
    return next((entry["step"] for entry in log if entry.get("loss", LEARNT) < LEARNT), "never")


def study_attention(root, folders, stage, forms):
    """Draws the first seed's attention. For each seed, how often it is highest and lowest on the asked field."""
    shown = forms[0].three_questions()
    draw_attention(shown, answer(folders[0], stage, shown)[1]).savefig(root / "vilma-attention.png", dpi=100)
    attention, asked = np.stack([answer(each, stage, forms)[1] for each in folders]), [form.asked for form in forms]
    return [100 * (boxes == asked).mean(1) for boxes in (attention.argmax(-1), attention.argmin(-1))]


def run(root, size):
    arms = {name: (stage, folders) for name, stage, folders in train_arms(root, size)}
    forms = [unseen_forms(density, size.forms) for density in DENSITIES]
    exact = {
        name: np.array([[100 * answer(folder, stage, each)[0].mean() for each in forms] for folder in folders])
        for name, (stage, folders) in arms.items()
    }
    scores, lines = Scores(exact, size.forms), []
    draw_scores(scores).savefig(root / "score-against-density.png", dpi=100)
    for name, (_, folders) in arms.items():
        lines.append([TITLES[name], *(f"{value:.1f} ± {error:.1f}" for value, error in scores.by_density(name))])
        lines[-1].append(", ".join(str(steps_to_learn(folder)) for folder in folders))
    headers = ["Exact match", *(f"{density} fields" for density in DENSITIES), "Each seed's steps to learn"]

    stage, folders = arms["full"]
    peaks, troughs = study_attention(root, folders, stage, forms[-1])
    note = f"By seed, attention is highest on the asked field in {peaks.round(1)}% and lowest in {troughs.round(1)}%."
    table = tabulate(lines, headers, "github", disable_numparse=True)
    return "\n\n".join([table, verdict_table(claims(scores, peaks)), note])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", metavar="OUT", type=Path)
    parser.add_argument("--quick", action="store_true", help="every step, too briefly to learn, in OUT/quick")
    options = parser.parse_args()
    print(run(options.output / "quick", QUICK) if options.quick else run(options.output, Size()))
