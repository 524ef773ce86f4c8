"""What is worked out once for all of a document's questions: its passages, and a preview at pages without text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import bm25s
import numpy as np
import Stemmer

from ..readers.reader import PagePreview
from .pages import Pages

# A passage has this many words, and the next starts this many words later.
PASSAGE_WORDS, PASSAGE_STRIDE = 80, 50


@dataclass(frozen=True)
class PageIndex:
    """
    Args:
        texts: The text layer of each chosen page, by its number.
        passages: The number of a page, and some of its words.
        previews: Filled in as they are needed. A blank page has `None`.
    """

    texts: dict[int, str]
    passages: list[tuple[int, str]]
    _bm25: bm25s.BM25 | None
    previews: dict[int, PagePreview | None] = field(default_factory=dict)

    @classmethod
    def of(cls, document: Pages) -> "PageIndex":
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
        return sum(map(len, self.texts.values())) + sum(each.size for each in list(self.previews.values()) if each)

    def match(self, question: str) -> np.ndarray:
        """How well each passage matches, by BM25, with 1 for the best: (passages,)."""
        if self._bm25 is None or not (terms := _key_terms([question])[0]):
            return np.zeros(len(self.passages))
        return (scores := self._bm25.get_scores(terms)) / max(scores.max(), 1e-9)


def _key_terms(texts: Sequence[str]) -> list[list[str]]:
    """Stems without stop words. Chinese, Japanese and Thai have no spaces, so there each character is a term."""
    unspaced = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
    pattern, stemmer = rf"[{unspaced}]|[^\W{unspaced}]{{2,}}|\d", Stemmer.Stemmer("english")
    return bm25s.tokenize(
        list(texts), token_pattern=pattern, stopwords="en_plus", stemmer=stemmer, return_ids=False, show_progress=False
    )
