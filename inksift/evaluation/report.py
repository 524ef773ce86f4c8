"""`inksift eval --report`: a folder with the results as JSON and Markdown, and their plots."""

import json
import re
from pathlib import Path
from typing import Any

from . import plots
from .accuracy import LEGEND, Comparison, Outcome, accuracy_table
from .data import QuestionSet, by_page, import_extra
from .predictions import Results
from .trust import figure_table, trust_figures
from .uncertainty import INTERVAL_LEVEL, RESAMPLES

FORMAT_VERSION = 1
_FILES = {"report.json", "report.md", "reliability.png", *(f"{name}.png" for name in plots.PLOTS)}


def check_report_folder(folder: Path) -> None:
    """
    Create `folder`, and check that a report can be written there. Call this before any page is read.

    Raises:
        ValueError: If matplotlib is missing, or if the report would overwrite anything but an earlier report.
    """
    import_extra("matplotlib")
    folder.mkdir(parents=True, exist_ok=True)
    taken, earlier = [name for name in sorted(_FILES) if (folder / name).exists()], folder / "report.json"
    if taken and not (earlier.exists() and b'"inksift_report"' in earlier.read_bytes()[:40]):
        raise ValueError(f"{folder / taken[0]}: exists, and is not from a report of inksift eval")


def write_report(
    folder: Path,
    comparisons: list[Comparison],
    labelled: list[QuestionSet],
    results: Results,
    conditions: dict[str, Any],
) -> None:
    """
    Write `report.json`, `report.md` and the plots for which there is data.

    Args:
        folder: A folder that `check_report_folder` has accepted.
        comparisons: The scores of each set, from `compare`.
        labelled: The sets for which to report page retrieval and confidence. The last one gets a reliability plot.
        results: The predictions of each variant.
        conditions: The run's `command`, `versions` and `hardware`, and each variant's `settings`.
    """
    trust = {each.name: {name: trust_figures(each, rows) for name, rows in results.items()} for each in labelled}
    content = {"inksift_report": FORMAT_VERSION, **conditions, "sets": [_describe(each) for each in comparisons]}
    (folder / "report.json").write_text(
        json.dumps(content | {"trust": trust}, indent=1, default=vars) + "\n", encoding="utf-8"
    )

    facts = "; ".join(f"{name}: {value}" for name, value in (conditions["hardware"] | conditions["versions"]).items())
    parts = ["# inksift eval", f"    {' '.join(conditions['command'].splitlines())}", facts]
    for comparison in comparisons:
        parts += [f"## {_literal(comparison.heading)}", accuracy_table(comparison, detailed=True)]
    parts.append(
        f"{LEGEND} In brackets are {INTERVAL_LEVEL:.0%} intervals from {RESAMPLES:,} bootstrap samples of the pages. "
        "Seconds are for a page with all its questions, and count a reused pass of the vision encoder."
    )
    for name, (caption, draw) in plots.PLOTS.items():
        (folder / f"{name}.png").unlink(missing_ok=True)
        if (figure := draw(comparisons)) is not None:
            figure.savefig(folder / f"{name}.png", dpi=100, bbox_inches="tight")
            parts.append(f"![{caption}]({name}.png)")
    for name, figures in ((name, figures) for name, figures in trust.items() if any(figures.values())):
        parts += [f"## {_literal(name)}: finding the page, and confidence", figure_table(figures)]
    (folder / "reliability.png").unlink(missing_ok=True)
    if labelled and (figure := plots.reliability_plot(labelled[-1], results)) is not None:
        figure.savefig(folder / "reliability.png", dpi=100, bbox_inches="tight")
        parts.append("![The share of right answers against their confidence](reliability.png)")
    settings = "\n".join(f"    {name}: {json.dumps(each)}" for name, each in conditions["settings"].items())
    (folder / "report.md").write_text("\n\n".join([*parts, "## Settings", settings]) + "\n", encoding="utf-8")


def _describe(comparison: Comparison) -> dict[str, Any]:
    data = comparison.data
    sizes = {"questions": len(data.questions), "pages": len(by_page(data.questions))}
    variants = {
        name: _describe_outcome(outcome)
        | {"by_words": [{"at_least": n, **e._asdict()} for n, e in plots.score_by_words(data, outcome).items()]}
        for name, outcome in comparison.outcomes.items()
    }
    return {"name": data.name, "metric": data.metric, "protocol": data.protocol, **sizes, "variants": variants}


def _describe_outcome(outcome: Outcome) -> dict[str, Any]:
    figures = {name: value for name, value in vars(outcome).items() if name != "tallies"}
    return figures | {name: figures[name] and figures[name]._asdict() for name in ("score", "difference")}


def _literal(text: str) -> str:
    """Escape the characters that Markdown would interpret."""
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", text)
