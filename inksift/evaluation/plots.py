"""The plots of a report. Each plotting function returns a matplotlib figure, or `None` if it has no data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..configuration.defaults import METRICS
from .accuracy import Comparison, Outcome
from .data import QuestionSet, import_extra
from .predictions import Results
from .trust import is_right, reliability
from .uncertainty import Estimate, estimate

WORD_QUANTILES = (0, 0.25, 0.5, 0.75)
_MARKERS = "os^D"


def score_by_words(data: QuestionSet, outcome: Outcome) -> dict[int, Estimate]:
    """
    Score `outcome` on ever denser pages of `data`, as in the VisFocus paper's density analysis.

    Returns:
        For the word count at each of `WORD_QUANTILES`, the score on the pages that have at least that many words. It
        is empty if the set has no word counts or no labels.
    """
    pages = [question.image for question in data.questions]
    counts = [data.words[page] for page in dict.fromkeys(pages) if page in data.words]
    if not counts or not outcome.tallies:
        return {}
    scores = {}
    for least in np.quantile(counts, WORD_QUANTILES, method="lower").tolist():
        dense = [index for index, page in enumerate(pages) if data.words.get(page, -1) >= least]
        scores[least] = estimate([outcome.tallies[index] for index in dense], [pages[index] for index in dense])
    return scores


def reliability_plot(data: QuestionSet, results: Results) -> Any:
    """
    Plot accuracy on `data` against confidence, for each variant in `results` that has a confidence for every answer.

    Returns:
        The figure, or `None` if there is no such variant.
    """
    figure, (plot,) = _panels(1, columns=1)
    names = [
        name
        for name, rows in results.items()
        if all(rows[each].get("confidence") is not None for each in data.questions)
    ]
    for index, rows in enumerate(results[name] for name in names):
        pairs = [(rows[each]["confidence"], is_right(rows[each]["answer"], each.answers)) for each in data.questions]
        said, right, counts = np.array(reliability(*np.array(pairs).T)).T
        plot.errorbar(said, right, np.sqrt(right * (1 - right) / counts), elinewidth=0.6, **_style(index))
    if not names:
        return None
    plot.plot([0, 1], [0, 1], color="grey", linewidth=0.6)
    plot.set(xlabel="Confidence", ylabel="Share that is right", title=f"{len(data.questions)} questions")
    _legend(figure, plot.containers, names)
    return figure


def _against_time(comparisons: list[Comparison]) -> Any:
    def points(data: QuestionSet, outcome: Outcome) -> dict[Any, Estimate]:
        return {outcome.seconds: outcome.score} if outcome.score and outcome.seconds else {}

    return _scores(comparisons, points, "Seconds for a page with its questions")


def _against_words(comparisons: list[Comparison]) -> Any:
    return _scores(comparisons, score_by_words, "Pages with at least this many words")


def _scores(
    comparisons: list[Comparison], points: Callable[[QuestionSet, Outcome], dict[Any, Estimate]], label: str
) -> Any:
    panels = [(each, [points(each.data, outcome) for outcome in each.outcomes.values()]) for each in comparisons]
    if not (panels := [(each, series) for each, series in panels if any(series)]):
        return None
    figure, axes = _panels(len(panels), columns=min(len(panels), 3))
    for plot, (comparison, series) in zip(axes, panels, strict=False):
        for index, line in enumerate(series):
            scores = np.array([each.value for each in line.values()])
            ends = np.array([each.interval or (each.value,) * 2 for each in line.values()]).reshape(-1, 2).T
            plot.errorbar(list(line), scores, abs(ends - scores), elinewidth=0.6, **_style(index))
        plot.set(xlabel=label, ylabel=METRICS[comparison.data.metric])
        _title(plot, comparison)
    _legend(figure, axes[0].containers, list(comparisons[0].outcomes))
    return figure


def _kept_shares(comparisons: list[Comparison]) -> Any:
    """Draw a box plot and a histogram of the share that each crop keeps, as in TokenCorr's Figures 5 and 6."""
    names = list(comparisons[0].outcomes)
    shown = [n for n in names if any(min(each.outcomes[n].crop_shares, default=1) < 1 for each in comparisons)]
    if not shown:
        return None
    figure, axes = _panels(2 * len(comparisons), columns=len(comparisons) if len(comparisons) <= 5 else 2)
    pairs = np.reshape(axes, (2, -1)).T if len(comparisons) <= 5 else np.reshape(axes, (-1, 2))
    for (boxes, histogram), comparison in zip(pairs, comparisons, strict=True):
        handles = []
        for place, name in enumerate(shown):
            shares, style = comparison.outcomes[name].crop_shares, _style(names.index(name))
            look = {"patch_artist": True, "boxprops": {"facecolor": style["color"]}, "medianprops": {"color": "k"}}
            boxes.boxplot(shares, positions=[place], widths=0.6, **look)
            counts, edges = np.histogram(shares, bins=10, range=(0, 1))
            handles += histogram.plot((edges[:-1] + edges[1:]) / 2, counts, drawstyle="steps-mid", **style)
        boxes.set(xticks=[], ylim=(-0.03, 1.03), ylabel="Share of a crop's tokens kept")
        histogram.set(xlabel="Share of a crop's tokens kept", ylabel="Crops")
        _title(boxes, comparison)
    _legend(figure, handles, shown)
    return figure


def _panels(count: int, columns: int) -> tuple[Any, list[Any]]:
    rows = math.ceil(count / columns)
    figure = import_extra("matplotlib.figure").Figure(figsize=(4 * columns, 3.4 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number) for number in range(1, count + 1)]


def _style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "marker": _MARKERS[index // 10 % len(_MARKERS)]}


def _title(plot: Any, comparison: Comparison) -> None:
    plot.set_title(comparison.data.name[-40:], parse_math=False)


def _legend(figure: Any, handles: Any, names: list[str]) -> None:
    for text in figure.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1)).get_texts():
        text.set_parse_math(False)


PLOTS = {
    "score-by-time": ("Score against time", _against_time),
    "kept-shares": ("The share of its tokens that each crop keeps", _kept_shares),
    "score-by-words": ("Score by the number of words on the page", _against_words),
}
