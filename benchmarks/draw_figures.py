"""
Draws the README's two pictures: a page beside its sheet and excerpt, and score against time.

REPORT is the folder of `inksift eval --report`, whose last set is the pooled one. BENCH is a file with what
`inksift bench` printed for the same settings. The stock model's time goes with the score of `none`.
"""

import argparse
import json
import re
from pathlib import Path

from matplotlib.figure import Figure

import inksift
from inksift.configuration.defaults import DEFAULT_CROPS
from inksift.synthetic.samples import draw_invoice

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#666666"
QUESTION = "What is the total due?"


def page_beside_sheet():
    page, (crop, most_crops) = draw_invoice(), DEFAULT_CROPS
    stock = page.resize((-(-most_crops * page.width // page.height) * crop, most_crops * crop))
    pictures = {
        "Stock Transformers reads the page": stock,
        "sift reads its sheet": inksift.sift(page).image,
        f"focus, asked\n“{QUESTION}”": inksift.sift(page, question=QUESTION).image,
    }
    figure = Figure(figsize=(9, 5), layout="constrained")
    plots = figure.subplots(1, 3, width_ratios=[each.width for each in pictures.values()])
    for plot, (title, picture) in zip(plots, pictures.items(), strict=True):
        plot.imshow(picture)
        plot.set(xticks=range(0, picture.width, crop), yticks=range(0, picture.height, crop), anchor="N")
        count = picture.width * picture.height // crop**2
        plot.set_title(f"{title}\n" + ("1 crop" if count == 1 else f"{count} crops and a global view"), fontsize=10)
        plot.tick_params(length=0, labelleft=False, labelbottom=False)
        plot.grid(color=BLUE, alpha=0.5)
    return figure


def score_against_time(pooled, bench):
    means = bench.rpartition("ratio of the means: ")[2].split("; ")
    seconds = {name: float(mean) for name, mean in (re.match(r"(.+?) (\d+\.\d+)", each).groups() for each in means)}
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    plot, plain = figure.add_subplot(), []
    for name, time in seconds.items():
        if name != "stock" and name not in pooled["variants"]:
            continue
        outcome = pooled["variants"]["none" if name == "stock" else name]
        score, is_plain = outcome["score"]["value"], name.startswith(("stock", "downscale"))
        color = GREY if is_plain else ORANGE if name == "focus" else BLUE
        plot.errorbar(time, score, (outcome["difference"] or {}).get("error"), fmt="o", color=color, elinewidth=0.8)
        # The labels of downscaling stand under its line, and the others to the left of their points.
        offset, side = ((6, -2), "left") if is_plain else ((-6, 14), "right")
        label = name.removeprefix("downscale to ").replace(", ", "\n")
        plot.annotate(label, (time, score), offset, textcoords="offset points", color=color, ha=side, va="top")
        plain += [(time, score)] * is_plain
    plot.plot(*zip(*sorted(plain), strict=True), color=GREY, linestyle=":")
    plot.set(xlabel="Mean seconds for a page's first question", ylabel="ANLS", xlim=(0, 1.1 * max(seconds.values())))
    plot.set_title(
        f"{pooled['questions']} questions. The dotted line is downscaling to that many pixels.\n"
        "Bars are one standard error of the difference from stock.",
        fontsize=10,
    )
    plot.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", metavar="REPORT", type=Path)
    parser.add_argument("bench", metavar="BENCH", type=Path)
    parser.add_argument("--output", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    pooled = json.loads((options.report / "report.json").read_text())["sets"][-1]
    page_beside_sheet().savefig(options.output / "sheet.png", dpi=100, bbox_inches="tight")
    score_against_time(pooled, options.bench.read_text()).savefig(options.output / "score-against-time.png", dpi=100)
