"""The index that a document's questions share: its text passages, and previews of its pages."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import bm25s
import numpy as np
import Stemmer

from ..readers.reader import PagePreview
from .pages import Pages

# Passages are overlapping windows of text. These are their length and their stride, in words.
PASSAGE_WORDS, PASSAGE_STRIDE = 80, 50


@dataclass(frozen=True)
class PageIndex:
    """
    The data by which a document's pages are ranked, which does not depend on the question.

    Args:
        texts: The text layer of each chosen page, by its number.
        passages: Overlapping windows of that text, each as its page's number and its words.
        previews: By page number, filled in as they are needed. A blank page has `None`.
    """

    texts: dict[int, str]
    passages: list[tuple[int, str]]
    _bm25: bm25s.BM25 | None
    previews: dict[int, PagePreview | None] = field(default_factory=dict)

    @classmethod
    def of(cls, document: Pages) -> "PageIndex":
        """Read the text layers of `document`, split them into passages, and index those for BM25."""
        texts = dict(document.tracker.each("indexing", document.texts(), len(document.numbers)))
        passages = [
            (number, " ".join(words[start : start + PASSAGE_WORDS]))
            for number, words in ((number, text.split()) for number, text in texts.items() if text.strip())
            for start in range(0, max(len(words) - PASSAGE_WORDS + PASSAGE_STRIDE, 1), PASSAGE_STRIDE)
        ]
        bm25 = None
        if any(terms := _key_terms([text for _, text in passages])):
            (bm25 := bm25s.BM25()).index(terms, show_progress=False)
        return cls(texts, passages, bm25)

    @property
    def size(self) -> int:
        """The approximate memory that the texts and previews hold, in bytes."""
        return sum(map(len, self.texts.values())) + sum(each.size for each in list(self.previews.values()) if each)

    def match(self, question: str) -> np.ndarray:
        """Return each passage's BM25 score for `question`, scaled so that the best match has 1: (passages,)."""
        if self._bm25 is None or not (terms := _key_terms([question])[0]):
            return np.zeros(len(self.passages))
        return (scores := self._bm25.get_scores(terms)) / max(scores.max(), 1e-9)


def _key_terms(texts: Sequence[str]) -> list[list[str]]:
    """
    Tokenize to stems, without stop words. In Chinese, Japanese and Thai, which lack spaces, a character is a term.
    """
    unspaced = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
    pattern, stemmer = rf"[{unspaced}]|[^\W{unspaced}]{{2,}}|\d", Stemmer.Stemmer("english")
    return bm25s.tokenize(
        list(texts), token_pattern=pattern, stopwords="en_plus", stemmer=stemmer, return_ids=False, show_progress=False
    )
