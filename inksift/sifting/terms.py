"""The key terms of a question, and which of a page's texts have them, in any language or spelling."""

import functools
import importlib.resources
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import babel
import numpy as np
import regex
import yaml
from rapidfuzz import fuzz, process
from rapidfuzz.distance import Postfix, Prefix

from ..documents.words import normalized, without_accents
from .bm25 import import_bm25s

# Chinese, Japanese and Thai have no spaces, so there each character is a term.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
_TERM = regex.compile(rf"[{UNSPACED}]|[^\W\d_{UNSPACED}]+|\d+")
_QUOTED = regex.compile(r'["“„«]([^"“”»]+)["“”»]')
_LANGUAGES = "en", "de", "fr", "nl", "es", "it"
# Two words are alike if one begins or ends the other, they start with the same stem, or their spelling is this
# similar, from 0 to 100. A shorter word is like no other.
STEM, SIMILAR_FROM, SHORTEST_ALIKE = 5, 80, 4
# What a word that is only alike, or a synonym, is worth beside the very word.
ALIKE = 0.8
# What a term is worth that stands outside the quotation marks of a question that has some.
UNQUOTED = 0.5


@dataclass(frozen=True)
class Topic:
    """
    Something that questions often ask for, such as a date. `topics.yaml` lists them.

    Args:
        words: Its names in several languages.
        pattern: What its value looks like, if that is typical.
        place: Where on a page it usually stands, if anywhere.
    """

    words: tuple[str, ...]
    pattern: regex.Pattern | None
    place: Literal["top", "ends"] | None

    def is_named_by(self, term: str) -> bool:
        """Return whether `term` is one of the topic's words, or a compound of one, as "Rechnungsdatum" is."""
        parts = tuple(word for word in self.words if STEM <= len(word) <= len(term) - SHORTEST_ALIKE)
        return term in self.words or term.startswith(parts) or term.endswith(parts)


@dataclass(frozen=True)
class Term:
    """
    A word of a question that is worth looking for.

    Args:
        text: The word, in lower case and without accents.
        weight: How much it counts, from 0 to 1.
        topic: The topic that it names, if any. A compound gives a term for each of its topics.
        is_needed: Whether a page that answers the question can be expected to have it.
    """

    text: str
    weight: float
    topic: Topic | None
    is_needed: bool


def key_terms(question: str) -> list[Term]:
    """Return the terms of `question`, without the stop words of its language unless they are in quotation marks."""
    words = dict.fromkeys(_split(question))
    quoted = _split(" ".join(_QUOTED.findall(question)))
    fillers, descriptions, topics = _vocabulary()
    stop_words = max(_stop_words(), key=lambda own: len(own.intersection(words)))
    terms = []
    for word in words:
        named: Sequence[Topic | None] = [topic for topic in topics if topic.is_named_by(word)]
        if named or word in quoted or not (word in stop_words or word in fillers):
            weight = UNQUOTED if quoted and word not in quoted else 1
            terms += [Term(word, weight, topic, word not in descriptions) for topic in named or [None]]
    return terms


def match_terms(terms: Sequence[Term], texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """
    Look for each of a question's `terms` in each of `texts`.

    Returns:
        How well each term is matched in each text, from 0 to 1: (terms, texts). Then the share of each text's words
        that match any term, (texts,).
    """
    split = [set(_split(text)) for text in texts]
    words = [word for own in split for word in own]
    owners = np.repeat(np.arange(len(texts)), [len(own) for own in split])
    matches = np.zeros((len(terms), len(texts)))
    is_matched = np.zeros(len(words), bool)
    for row, term in zip(matches, terms, strict=True):
        likeness = _likeness([term.text], words)
        if term.topic is not None:
            likeness = np.maximum(likeness, ALIKE * _likeness(term.topic.words, words, is_strict=True))
        np.maximum.at(row, owners, likeness)
        is_matched |= likeness > 0
    counts = np.bincount(owners, minlength=len(texts))
    return matches, np.bincount(owners, is_matched, len(texts)) / counts.clip(min=1)


def names_another_thing(caption: str, question: str) -> bool:
    """
    Return whether `caption` shares a word with `question`, but qualifies it differently.

    So "Invoice number" names another thing than "What is the order number?", and a plain "Number" does not.
    """
    asked = [term for term in key_terms(question) if term.is_needed]
    printed = [term.text for term in key_terms(caption) if term.is_needed and not term.text.isdigit()]
    if len(asked) < 2 or len(printed) < 2:
        return False
    is_same = match_terms(asked, printed)[0] > 0
    follows_unmatched = np.outer(~is_same[:-1].max(1), ~is_same[:, :-1].max(0))
    return bool((is_same[1:, 1:] & follows_unmatched).any())


def _split(text: str) -> list[str]:
    return _TERM.findall(without_accents(normalized(text)))


def _likeness(wanted: Sequence[str], words: Sequence[str], is_strict: bool = False) -> np.ndarray:
    """
    Return for each of `words` 1 if it is among `wanted`, `ALIKE` if it is like one, and otherwise 0: (words,).

    With `is_strict`, a word has to start or end with a whole one of `wanted`, since a topic has so many.
    """
    similarity, start, end = (
        process.cdist(wanted, words, scorer=scorer) for scorer in (fuzz.ratio, Prefix.similarity, Postfix.similarity)
    )
    # A number is like no other, so it counts as having no letters.
    own, others = (np.array([0 if each.isdigit() else len(each) for each in side]) for side in (wanted, words))
    shorter = np.minimum.outer(own, others)
    if is_strict:
        is_alike = np.maximum(start, end) == own[:, None]
    else:
        is_alike = (start >= np.minimum(shorter, STEM)) | (end == shorter) | (similarity >= SIMILAR_FROM)
    is_alike &= shorter >= SHORTEST_ALIKE
    return np.maximum(similarity == 100, ALIKE * is_alike).max(0)


@functools.cache
def _stop_words() -> list[set[str]]:
    """Return the stop words of each language that bm25s knows."""
    # Importing bm25s takes a while, and most users of this package's sheets never ask a question.
    stopwords = import_bm25s().stopwords

    lists = (words for name, words in vars(stopwords).items() if name.startswith("STOPWORDS"))
    return [set(map(without_accents, words)) for words in lists]


@functools.cache
def _vocabulary() -> tuple[set[str], set[str], list[Topic]]:
    """Load the fillers, the descriptions and the topics of `topics.yaml`."""
    saved = yaml.safe_load((importlib.resources.files(__package__) / "topics.yaml").read_bytes())
    names = (name for code in _LANGUAGES for name in babel.Locale(code).months["format"]["wide"].values())
    months = "|".join(sorted({without_accents(name)[:3] for name in names}))
    topics = []
    for entry in saved["topics"].values():
        pattern = regex.compile(entry["pattern"].replace("{months}", months)) if "pattern" in entry else None
        topics.append(Topic(tuple(map(without_accents, entry["words"])), pattern, entry.get("place")))
    fillers, descriptions = (set(map(without_accents, saved[name])) for name in ("fillers", "descriptions"))
    return fillers, descriptions, topics
