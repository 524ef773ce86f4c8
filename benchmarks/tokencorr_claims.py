"""The settings that `tokencorr_tuning.py` compares, and what their predictions say."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate
from verdicts import Claim, verdict_table

from inksift.evaluation.data import QuestionSet
from inksift.evaluation.uncertainty import estimate

ENOUGH = 97


class Setting(NamedTuple):
    compression: str
    model: str = "untuned"
    longest_edge: int | None = None
    draws: int = 1

    def but(self, change):
        """With one draw."""
        return Setting(f"{self.compression},{change}", self.model)

    @property
    def method(self):
        return self.compression.partition(",")[0]

    @property
    def name(self):
        if self.longest_edge:
            return f"page downscaled to {self.longest_edge}"
        return f"{'sheet' if 'sift' in self.compression else 'page'}, {self.compression.replace(',sift=true', '')}"


STOCK, SHEET, CONTROL = Setting("none"), Setting("sift"), Setting("sift", "control")
ON_PAGES = Setting("tokencorr")
DOWNSCALED = [Setting("none", longest_edge=edge) for edge in (1024, 512)]
TOKENCORR, TUNED = (Setting("tokencorr,sift=true", model, draws=3) for model in ("untuned", "tuned"))
RANDOM, UNIFORM, LOCAL = map(TOKENCORR.but, ("sampling=random", "sampling=uniform", "global_branch=false"))
FIXED, DEEP = TOKENCORR.but("keep_ratio=0.67"), TOKENCORR.but("keep_ratio=0.67,low_layer=-1")
# PruMerge is the global branch alone.
PRUMERGE, PRUMERGE_PLUS = Setting("prumerge,sift=true"), Setting("prumerge+,sift=true")


def by_question(model):
    return [Setting(f"question,sift=true,keep_ratio={ratio}", model) for ratio in (0.2, 0.4, 0.6)]


PARTS = {
    "pages": [ON_PAGES, STOCK, *DOWNSCALED],
    "sheets": [TOKENCORR, SHEET],
    "control": [CONTROL],
    "tuned": [TUNED, TUNED.but("keep_ratio=0.33"), *by_question("tuned")],
    "ablations": [RANDOM, UNIFORM, LOCAL, FIXED, DEEP, PRUMERGE, PRUMERGE_PLUS],
    "budgets": [*by_question("untuned"), TOKENCORR.but("keep_ratio=0.33")],
}


class Results:
    """For each setting, the ANLS and the image tokens of each draw and question: (draws, questions)."""

    def __init__(self, sets, predictions):
        questions = [question for each in sets.values() for question in each]
        self.sets = np.array([name for name, each in sets.items() for _ in each])
        self.pages = np.unique([str(each.image) for each in questions], return_inverse=True)[1]
        self.draws, self.tokens, scored = {}, {}, QuestionSet("", questions)
        for setting, draws in predictions.items():
            rows = [[draw[question] for question in questions] for draw in draws]
            self.draws[setting] = (
                100 * np.array([scored.tally([row["answer"] for row in each]) for each in rows])[..., 0]
            )
            self.tokens[setting] = np.array([[row["compression"]["tokens_kept"] for row in each] for each in rows])

    def __getitem__(self, setting):
        """The mean ANLS over the draws, (questions,)."""
        return self.draws[setting].mean(0)

    def mean(self, values, chosen=slice(None)):
        """With its standard error, over pages."""
        return self._ratio(values, np.ones_like(values), chosen)

    def percent(self, values, whole, chosen=slice(None)):
        return self._ratio(100 * values, whole, chosen)

    def token_share(self, setting, chosen=slice(None)):
        return self.percent(self.tokens[setting].mean(0), self.tokens[STOCK][0], chosen)[0]

    def _ratio(self, values, whole, chosen):
        if whole[chosen].sum() <= 0:
            return math.nan, math.nan
        value, error, _ = estimate(np.stack([values, whole], 1)[chosen], self.pages[chosen])
        return value, math.nan if error is None else error


def keeps(results, text, paper, own, whole):
    return Claim(text, str(paper), *results.percent(results[own], results[whole]), bar=paper)


def tuning_claims(results):
    """The claims that need only `SHEET`, `TOKENCORR`, `CONTROL` and `TUNED`."""
    loss, tuned_loss = results[SHEET] - results[TOKENCORR], results[CONTROL] - results[TUNED]
    return [
        keeps(results, "On sheets, it keeps this percentage of the score", 89, TOKENCORR, SHEET),
        keeps(results, "Tuned, it keeps this percentage of the control's", 96, TUNED, CONTROL),
        Claim("Tuning narrows the loss, by these points", "+5.7", *results.mean(loss - tuned_loss)),
        Claim("Tuning wins back this percentage of the loss", "63", *results.percent(loss - tuned_loss, loss), bar=63),
    ]


def claims(results):
    """The paper's figures are those for DocVQA."""

    def beats(text, paper, rival, own=TOKENCORR):
        return Claim(text, paper, *results.mean(results[own] - results[rival]))

    return [
        keeps(results, "On whole pages, it keeps this percentage of the score", 89, ON_PAGES, STOCK),
        *tuning_claims(results),
        beats("It beats PruMerge, its global branch alone", "+19.0", PRUMERGE),
        beats("It beats PruMerge+", "+17.6", PRUMERGE_PLUS),
        beats("It beats its local branch alone", "+0.9", LOCAL),
        beats("Guided sampling beats random", "+3.5", RANDOM),
        beats("Guided sampling beats uniform", "+2.6", UNIFORM),
        beats("The adaptive ratio beats a fixed two thirds", "In a figure only", FIXED),
        beats("A low layer guides better than the last", "+5.8", DEEP, FIXED),
        beats("It beats downscaling to 1,024 pixels", "Not tested", DOWNSCALED[0]),
    ]


def score_table(results):
    names, lines = list(dict.fromkeys(results.sets)), []
    for setting in results.draws:
        scores = results[setting]
        figures = results.mean(scores), results.percent(scores, results[STOCK])
        lines.append([setting.model, setting.name, f"{results.token_share(setting):.0f}%"])
        lines[-1] += [f"{value:.1f} ± {error:.1f}" for value, error in figures]
        lines[-1] += [f"{scores[results.sets == name].mean():.1f}" for name in names]
    return tabulate(
        lines, ["Model", "Setting", "Tokens", "ANLS", "% of stock", *names], "github", disable_numparse=True
    )


def budget_table(results):
    """Each method's setting is chosen on every other page, and scored on the rest."""
    choosing, lines = results.pages % 2 == 0, []
    for model, method in ((model, method) for model in ("untuned", "tuned") for method in ("tokencorr", "question")):
        enough = [
            each
            for each in results.draws
            if (each.model, each.method) == (model, method)
            and "sift" in each.compression
            and results.percent(results[each], results[STOCK], choosing)[0] >= ENOUGH
        ]
        lines.append([model, method, "None is enough"])
        if enough:
            least = min(enough, key=lambda each: results.token_share(each, choosing))
            kept, error = results.percent(results[least], results[STOCK], ~choosing)
            lines[-1][2:] = least.name, f"{results.token_share(least, ~choosing):.0f}%", f"{kept:.0f} ± {error:.0f}"
    headers = ["Model", "Method", f"Fewest tokens for {ENOUGH}%", "Tokens", "% of stock"]
    return tabulate([line + [""] * (len(headers) - len(line)) for line in lines], headers, "github")


def spreads(results):
    for setting in (TOKENCORR, TUNED):
        yield f"The draws of {setting.model} TokenCorr score {np.round(results.draws[setting].mean(1), 1).tolist()}."
    for setting in (TOKENCORR, PRUMERGE):
        shares = 100 * results.tokens[setting][0] / results.tokens[SHEET][0]
        yield f"{setting.method} keeps from {shares.min():.0f}% to {shares.max():.0f}% of a sheet's tokens."


def held_out_losses(logs):
    for name, log in logs.items():
        losses = [round(entry["eval_loss"], 2) for entry in log if "eval_loss" in entry]
        yield f"The held-out loss of {name} went {losses}."


def draw_scores(results):
    curves = {
        "Stock, and downscaled": ("grey", [STOCK, *DOWNSCALED]),
        "tokencorr on the page": ("C4", [ON_PAGES]),
        "sift": ("C2", [SHEET, CONTROL]),
        "tokencorr on the sheet": (
            "C0",
            [each.but("keep_ratio=0.33") for each in (TOKENCORR, TUNED)] + [FIXED, TOKENCORR, TUNED],
        ),
        "question on the sheet": ("C1", by_question("untuned") + by_question("tuned")),
        "prumerge and prumerge+ on the sheet": ("C3", [PRUMERGE, PRUMERGE_PLUS]),
    }
    figure = Figure((8, 4.8), layout="constrained")
    plot = figure.add_subplot()
    for label, (color, settings) in curves.items():
        for is_tuned in (False, True):
            chosen = [each for each in settings if (each.model != "untuned") == is_tuned]
            if points := sorted((results.token_share(each), *results.mean(results[each])) for each in chosen):
                style = {"fmt": "s--", "mfc": "white"} if is_tuned else {"fmt": "o-", "label": label}
                plot.errorbar(*zip(*points, strict=True), color=color, elinewidth=0.6, **style)
    plot.errorbar([], [], fmt="s--", color="black", mfc="white", label="The same, fine-tuned")
    plot.axhline(
        ENOUGH / 100 * results[STOCK].mean(), color="grey", linestyle=":", label=f"{ENOUGH}% of stock's score"
    )
    plot.set(xlabel="Image tokens in the decoder, in percent of stock's", ylabel="ANLS", xlim=(0, 103))
    plot.set_title(f"{len(results.pages)} questions. Bars are one standard error.", fontsize=10)
    plot.spines[["top", "right"]].set_visible(False)
    plot.legend(loc="lower right", frameon=False)
    return figure


def report(results, logs, folder):
    """`logs` has the `Trainer`'s history for each tuned model."""
    draw_scores(results).savefig(folder / "score-against-tokens.png", dpi=100)
    notes = "\n".join([*spreads(results), *held_out_losses(logs)])
    return "\n\n".join([score_table(results), verdict_table(claims(results)), budget_table(results), notes])


def tuning_report(results, logs):
    """The part of `report` that is about fine-tuning."""
    scores = [
        "{}, {}: {:.1f} ± {:.1f}".format(setting.model, setting.name, *results.mean(results[setting]))
        for setting in results.draws
    ]
    return "\n\n".join([verdict_table(tuning_claims(results)), "\n".join([*scores, *held_out_losses(logs)])])
