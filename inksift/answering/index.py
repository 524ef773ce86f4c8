"""The index that a document's questions share: the passages of its pages' text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import Stemmer

from ..documents.words import has_text
from ..sifting.bm25 import import_bm25s
from ..sifting.terms import UNSPACED
from .pages import Pages

# Passages are overlapping windows of text. These are their length and their stride, in words.
PASSAGE_WORDS, PASSAGE_STRIDE = 80, 50


@dataclass(frozen=True)
class PageIndex:
    """
    The data by which a document's pages are ranked, which does not depend on the question.

    Args:
        texts: The text of each chosen page, by its number.
        passages: Overlapping windows of that text, each as its page's number and its words.
        unread: The scanned pages whose text is not known, since the recogniser is off or cannot read them.
    """

    texts: dict[int, str]
    passages: list[tuple[int, str]]
    unread: list[int]
    _bm25: Any

    @classmethod
    def of(cls, document: Pages, ocr: bool, concurrency: int) -> "PageIndex":
        """
        Read the text of a document, split it into passages, and index those for BM25.

        Args:
            document: The open document.
            ocr: Whether the recogniser reads the pages that have no text layer.
            concurrency: How many pages it works on at once.
        """
        texts = dict(document.tracker.each("indexing", document.texts(), len(document.numbers)))
        unread = [number for number, text in texts.items() if not has_text(text)]
        if ocr:
            found = document.tracker.each("recognizing", document.recognized_texts(unread, concurrency), len(unread))
            recognized = {number: text for number, text in found if text is not None}
            texts |= recognized
            unread = [number for number in unread if number not in recognized]
        passages = [
            (number, " ".join(words[start : start + PASSAGE_WORDS]))
            for number, words in ((number, text.split()) for number, text in texts.items() if text.strip())
            for start in range(0, max(len(words) - PASSAGE_WORDS + PASSAGE_STRIDE, 1), PASSAGE_STRIDE)
        ]
        bm25 = None
        terms = _key_terms([text for _, text in passages])
        if any(terms):
            bm25 = import_bm25s().BM25()
            bm25.index(terms, show_progress=False)
        return cls(texts, passages, unread, bm25)

    @property
    def size(self) -> int:
        """The approximate memory that the texts hold, in bytes."""
        return sum(map(len, self.texts.values()))

    def match(self, question: str) -> np.ndarray:
        """Return each passage's BM25 score for `question`, scaled so that the best match has 1: (passages,)."""
        terms = _key_terms([question])[0]
        if self._bm25 is None or not terms:
            return np.zeros(len(self.passages))
        scores = self._bm25.get_scores(terms)
        return scores / max(scores.max(), 1e-9)


def _key_terms(texts: Sequence[str]) -> list[list[str]]:
    """
    Tokenize to stems, without stop words. In Chinese, Japanese and Thai, which lack spaces, a character is a term.
    """
    pattern, stemmer = rf"[{UNSPACED}]|[^\W{UNSPACED}]{{2,}}|\d", Stemmer.Stemmer("english")
    return import_bm25s().tokenize(
        list(texts), token_pattern=pattern, stopwords="en_plus", stemmer=stemmer, return_ids=False, show_progress=False
    )
