"""Ranking a document's pages for a question, by BM25, a reranker and low-resolution previews."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..configuration.defaults import MAX_PAGES_READ, RERANKER
from ..documents.words import has_text
from ..readers.reader import ReadingOptions
from .index import PageIndex
from .pages import Pages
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
    """

    number: int
    relevance: float | None = None
    is_named: bool = False
    prior: float = 0


def shortlists(
    document: Pages,
    index: PageIndex,
    questions: Sequence[str],
    reading: ReadingOptions,
    search: SearchOptions,
) -> list[list[RankedPage]]:
    """
    Choose the pages to read for each question.

    Pages that the question names come first. The others are ranked by their text layer or, without one, by a
    low-resolution preview. If the reader cannot preview, all pages without text are added beyond `max_pages`.

    Args:
        document: The open document.
        index: The document's index, to which new previews are added.
        questions: The bare questions.
        reading: The reader's settings, for previews.
        search: The reranker and `max_pages`, which must be a number here.

    Returns:
        For each question, its pages with the likeliest first.
    """
    limit = int(search.max_pages)
    # If every page may be read, ranking decides only their order, which is not worth running a model for.
    is_short = len(document.numbers) <= limit
    textless = [number for number, text in index.texts.items() if not has_text(text)]
    by_text = [_by_text(index, question, "" if is_short else search.reranker) for question in questions]
    if is_short or not textless:
        ranked = by_text
    elif not document.reader.can_preview():
        ranked = [[each for each in pages if each.number not in textless] for pages in by_text]
    else:
        # The best pages with text are previewed too, so that they can be compared with the pages without text.
        text_pages = [[each for each in pages if each.number not in textless][:limit] for pages in by_text]
        fits = _preview(document, index, dict.fromkeys(textless, questions), reading)
        if fits:
            asked: dict[int, list[str]] = {}
            for question, pages in zip(questions, text_pages, strict=True):
                for each in pages:
                    asked.setdefault(each.number, []).append(question)
            fits = {**fits, **_preview(document, index, asked, reading)}
        ranked = [
            _merged(pages, textless, {number: fit[question] for number, fit in fits.items() if question in fit})
            if fits
            else pages
            for question, pages in zip(questions, text_pages, strict=True)
        ]

    unjudged = [] if is_short or document.reader.can_preview() else textless
    lists = []
    for question, pages, known in zip(questions, ranked, by_text, strict=True):
        named = named_pages(question, index.texts, document.count)
        first = [RankedPage(each.number, each.relevance, True) for n in named for each in known if each.number == n]
        chosen = [*first, *(each for each in pages if each.number not in named)][:limit]
        if not is_short:
            chosen = [replace(each, prior=-RANK_COST * rank) for rank, each in enumerate(chosen)]
        chosen = [replace(each, prior=each.prior + NAMED_BONUS * each.is_named) for each in chosen]
        lists.append(chosen + [RankedPage(n) for n in unjudged if all(each.number != n for each in chosen)])
    return lists


def _by_text(index: PageIndex, question: str, reranker: str) -> list[RankedPage]:
    """Rank all pages by the score of their best passage. Ties go to the earlier page."""
    matches, relevance = index.match(question), dict[int, float]()
    scores = UNSEEN + WORD_WEIGHT * matches
    if reranker and index.passages:
        chosen = sorted({0, *np.argsort(-matches, kind="stable")[:RERANKED_PASSAGES].tolist()})
        if (logits := rerank(reranker, question, [index.passages[at][1] for at in chosen])) is not None:
            scores[chosen] += logits.clip(min=UNSEEN) - UNSEEN
            scores[[at for at in chosen if index.passages[at][0] == 1]] += FIRST_PAGE_BONUS
            for at, logit in sorted(zip(chosen, logits.tolist(), strict=True), key=lambda pair: pair[1]):
                relevance[index.passages[at][0]] = logit
    best = dict.fromkeys(index.texts, UNSEEN)
    for (number, _), score in zip(index.passages, scores.tolist(), strict=True):
        best[number] = max(best[number], score)
    return [RankedPage(number, relevance.get(number)) for number in sorted(best, key=lambda number: -best[number])]


def _preview(
    document: Pages,
    index: PageIndex,
    asked: Mapping[int, Sequence[str]],
    reading: ReadingOptions,
) -> dict[int, dict[str, np.ndarray]]:
    """Return, by page and by question `asked` of it, its tokens' log-probabilities. Blank pages are left out."""
    fits = {}
    for number, questions in document.tracker.each("previewing", asked.items(), len(asked)):
        if number not in index.previews:
            image, look = document.picture(number), document.reader.preview
            index.previews[number] = None if image is None else document.run(reading, look, image, reading)
        if (preview := index.previews[number]) is not None:
            found = document.run(reading, preview.fit, questions)
            fits[number] = dict(zip(questions, map(np.array, found), strict=True))
    return fits


def _merged(text_pages: list[RankedPage], textless: list[int], fits: dict[int, np.ndarray]) -> list[RankedPage]:
    """
    Insert each `textless` page before the first of `text_pages` that it beats in preview. Those keep their order.
    """
    numbers = [number for number in (*textless, *(each.number for each in text_pages)) if number in fits]
    if not numbers:
        return []
    tokens = np.stack([fits[number] for number in numbers])
    # A page scores only for the tokens that it makes likelier than the median page does. The rest is noise.
    gain = dict(zip(numbers, (tokens - np.median(tokens, axis=0)).clip(min=0).sum(-1), strict=True))
    waiting = sorted((number for number in textless if number in gain), key=lambda number: -gain[number])
    merged: list[RankedPage] = []
    for text_page in (each for each in text_pages if each.number in gain):
        while waiting and gain[waiting[0]] > gain[text_page.number]:
            merged.append(RankedPage(waiting.pop(0)))
        merged.append(text_page)
    return merged + [RankedPage(number) for number in waiting]
