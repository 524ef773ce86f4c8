"""Comparing the scores of several variants on the same questions."""

from collections.abc import Collection
from dataclasses import dataclass

from tabulate import tabulate

from ..configuration.defaults import METRICS
from .data import QuestionSet, by_page
from .metrics import Tally
from .predictions import Results
from .uncertainty import Estimate, estimate

LEGEND = "± is one standard error. Differences are paired with the first row; shares are of its uncompressed pages."


@dataclass(frozen=True)
class Outcome:
    """
    The results of one variant on one question set. A figure that is unknown is `None`.

    Args:
        score: The set's metric, multiplied by 100.
        difference: The paired difference from the baseline's score. The baseline itself has none.
        patches: The patches kept, as a share of those in the baseline's uncompressed pages.
        tokens: The image tokens kept, as a share of those in the baseline's uncompressed pages.
        seconds: The mean time for a page with all its questions.
        crop_shares: The share of its tokens that each crop kept, without the global views.
        tallies: Each question's contribution to `score`. It is empty for a set without labels.
    """

    score: Estimate | None
    difference: Estimate | None
    patches: float | None
    tokens: float | None
    seconds: float | None
    crop_shares: list[float]
    tallies: list[Tally]


@dataclass(frozen=True)
class Comparison:
    """A question set and each variant's outcome on it, by the variant's name. The baseline comes first."""

    data: QuestionSet
    outcomes: dict[str, Outcome]

    @property
    def heading(self) -> str:
        """Return a title with the set's name and its numbers of questions and pages, or documents."""
        questions = self.data.questions
        unit = "documents" if any(each.evidence_pages for each in questions) else "pages"
        return f"{self.data.name}: {len(questions)} questions on {len(by_page(questions))} {unit}"


def compare(sets: list[QuestionSet], results: Results, other_models: Collection[str] = ()) -> list[Comparison]:
    """
    Score every variant on every set, leaving out the questions that their document does not answer.

    Args:
        sets: The question sets.
        results: The predictions of each variant. The first variant is the baseline.
        other_models: The variants that are different models, whose patches and tokens cannot be compared.

    Returns:
        A comparison for each set, and one for all sets together if `with_total` can combine them.
    """
    scored = (each.answerable() for each in with_total(sets))
    return [Comparison(each, _outcomes(each, results, other_models)) for each in scored if each.questions]


def with_total(sets: list[QuestionSet]) -> list[QuestionSet]:
    """Return `sets`, followed by their union if there are several and they are all scored in the same way."""
    if len(sets) > 1 and len({(each.metric, each.protocol, each.is_labelled) for each in sets}) == 1:
        questions = [question for each in sets for question in each.questions]
        words = {page: count for each in sets for page, count in each.words.items()}
        sets = [*sets, QuestionSet("All together", questions, sets[0].metric, sets[0].protocol, words)]
    return sets


def _outcomes(data: QuestionSet, results: Results, other_models: Collection[str]) -> dict[str, Outcome]:
    pages, first = [question.image for question in data.questions], next(iter(results))
    firsts = [on_page[0] for on_page in by_page(data.questions).values()]

    def total(name: str, count: str) -> int:
        return sum(results[name][question]["compression"][count] for question in firsts)

    outcomes: dict[str, Outcome] = {}
    for name, rows in results.items():
        answers = [rows[question]["answer"] for question in data.questions]
        tallies = [(100 * earned, most) for earned, most in data.tally(answers)] if data.is_labelled else []
        # Another model's patches and tokens cannot be compared with the baseline's.
        patches, tokens = (
            None
            if name in other_models or not total(first, count)
            else total(name, f"{count}_kept") / total(first, count)
            for count in ("patches", "tokens")
        )
        seconds = [rows[question].get("seconds") for question in data.questions]
        outcomes[name] = Outcome(
            score=estimate(tallies, pages) if tallies else None,
            difference=estimate(tallies, pages, outcomes[first].tallies) if tallies and name != first else None,
            patches=patches,
            tokens=tokens,
            seconds=None if None in seconds else sum(filter(None, seconds)) / len(firsts),
            crop_shares=[share for question in firsts for share in rows[question].get("crop_shares", ())],
            tallies=tallies,
        )
    return outcomes


def accuracy_table(comparison: Comparison, detailed: bool = False) -> str:
    """Format `comparison` as a Markdown table. With `detailed`, add the bootstrap intervals and the time."""
    headers = ["Variant", METRICS[comparison.data.metric], "Difference", "Patches", "Tokens"]
    lines = []
    for name, outcome in comparison.outcomes.items():
        shares = ["" if share is None else f"{share:.0%}" for share in (outcome.patches, outcome.tokens)]
        lines.append([name, _spell(outcome.score, "", detailed), _spell(outcome.difference, "+", detailed), *shares])
        lines[-1] += ["" if outcome.seconds is None else f"{outcome.seconds:.1f}"] * detailed
    return tabulate(lines, headers + ["Seconds a page"] * detailed, "github", disable_numparse=True)


def _spell(figure: Estimate | None, sign: str, with_interval: bool) -> str:
    if figure is None:
        return ""
    text = f"{figure.value:{sign}.1f}" + ("" if figure.error is None else f" ± {figure.error:.1f}")
    if with_interval and figure.interval:
        text += f" ({figure.interval[0]:{sign}.1f} to {figure.interval[1]:{sign}.1f})"
    return text
