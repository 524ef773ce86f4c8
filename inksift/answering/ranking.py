"""Ranking a document's pages for a question, by BM25 and a reranker."""

from dataclasses import dataclass, replace

import numpy as np

from ..configuration.defaults import MAX_PAGES_READ, RERANKER
from .index import PageIndex
from .references import named_pages
from .reranker import rerank

RERANKED_PASSAGES = 24
# In the reranker's logits: the bonus for the best BM25 match, and the score of a passage that was not reranked.
WORD_WEIGHT, UNSEEN = 2.0, -12.0
# Parties, titles and dates stand on the first page, often without the words that ask for them.
FIRST_PAGE_BONUS = 2.0
# Added to the question's log-probability on a page: the penalty for each place down the ranking, and the bonus for a
# page that the question names.
RANK_COST, NAMED_BONUS = 1.0, 10.0


@dataclass(frozen=True)
class SearchOptions:
    """
    The settings for choosing which pages to read.

    Args:
        max_pages: The most pages to read for a question, or `"all"`.
        reranker: The folder or Hub id of the cross-encoder that ranks passages. An empty string turns it off.
    """

    max_pages: int | str = MAX_PAGES_READ
    reranker: str = RERANKER

    def __post_init__(self) -> None:
        if self.max_pages != "all" and (type(self.max_pages) is not int or self.max_pages < 1):
            raise ValueError(f'max_pages must be a whole number, 1 or more, or "all", got {self.max_pages!r}')


@dataclass(frozen=True)
class RankedPage:
    """
    A page that is worth reading for a question.

    Args:
        number: The page's number, counted from 1.
        relevance: The reranker's logit for the page's best passage, if it saw any.
        is_named: Whether the question refers to this page, as in "on page 3".
        prior: The logarithm of a weight for the page's answers.
        is_long_shot: Whether likelier pages of a long document come before it, so that an excerpt has to do.
    """

    number: int
    relevance: float | None = None
    is_named: bool = False
    prior: float = 0
    is_long_shot: bool = False


def shortlist(index: PageIndex, question: str, page_count: int, search: SearchOptions) -> list[RankedPage]:
    """
    Choose the pages to read for a question.

    Pages that the question names come first, and the others are ranked by their text. Scans whose text is not known
    cannot be ranked, so all of them are added beyond `max_pages`.

    Args:
        index: The document's index.
        question: The bare question.
        page_count: The number of pages in the whole document.
        search: The reranker and `max_pages`, which must be a number here.

    Returns:
        The pages with the likeliest first.
    """
    limit = int(search.max_pages)
    # If every page may be read, ranking decides only their order, which is not worth running a model for.
    is_short = len(index.texts) <= limit
    ranked = {each.number: each for each in _by_text(index, question, "" if is_short else search.reranker)}
    named = named_pages(question, index.texts, page_count)
    unread = [] if is_short else [number for number in index.unread if number not in named]
    numbers = [*named, *(number for number in ranked if number not in named and number not in unread)][:limit]
    chosen = []
    for rank, number in enumerate(numbers):
        is_named, steps_down = number in named, 0 if is_short else rank
        prior = NAMED_BONUS * is_named - RANK_COST * steps_down
        is_long_shot = steps_down > 0 and not is_named
        chosen.append(replace(ranked[number], is_named=is_named, prior=prior, is_long_shot=is_long_shot))
    return chosen + [RankedPage(number) for number in unread]


def _by_text(index: PageIndex, question: str, reranker: str) -> list[RankedPage]:
    """Rank all pages by the score of their best passage. Ties go to the earlier page, and blank ones come last."""
    matches = index.match(question)
    relevance = dict[int, float]()
    scores = UNSEEN + WORD_WEIGHT * matches
    if reranker and index.passages:
        chosen = sorted({0, *np.argsort(-matches, kind="stable")[:RERANKED_PASSAGES].tolist()})
        logits = rerank(reranker, question, [index.passages[at][1] for at in chosen])
        if logits is not None:
            scores[chosen] += logits.clip(min=UNSEEN) - UNSEEN
            scores[[at for at in chosen if index.passages[at][0] == 1]] += FIRST_PAGE_BONUS
            for at, logit in sorted(zip(chosen, logits.tolist(), strict=True), key=lambda pair: pair[1]):
                relevance[index.passages[at][0]] = logit
    best = dict.fromkeys(index.texts, -np.inf)
    for (number, _), score in zip(index.passages, scores.tolist(), strict=True):
        best[number] = max(best[number], score)
    return [RankedPage(number, relevance.get(number)) for number in sorted(best, key=lambda number: -best[number])]
