"""Finding the captions of fields in a page's lines."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

import regex

from ..documents.lines import Line, Span, TextSpan
from ..documents.words import normalized, without_accents

# Chinese and Japanese have no spaces, so each of their characters is a token.
_TOKEN = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\p{L}--\p{Han}--\p{Hiragana}--\p{Katakana}]+|\d+|#", regex.V1
)
_LONGEST_CAPTION = 8

Meaning = TypeVar("Meaning")


class Captions(Generic[Meaning]):
    """
    Finds captions whatever their case, accents, spaces and punctuation, so `rechnungs nr` matches `Rechnungs-Nr.`.

    Args:
        captions: The captions for each meaning, which is any key that a match should report. `a/b c` stands for "a c"
            and "b c".
    """

    def __init__(self, captions: Mapping[Meaning, Iterable[str]]) -> None:
        self._meanings: dict[str, list[Meaning]] = {}
        for meaning, own in captions.items():
            choices = (itertools.product(*(word.split("/") for word in caption.split())) for caption in own)
            for key in {_key(" ".join(words)) for each in choices for words in each}:
                self._meanings.setdefault(key, []).append(meaning)

    def in_line(self, line: Line) -> Iterator[tuple[TextSpan, list[Meaning]]]:
        """Yield the span and the meanings of each caption in `line`. A caption cannot cross from cell to cell."""
        for cell in line.cells():
            yield from ((cell.part(span), meanings) for span, meanings in self.in_text(cell.text))

    def in_text(self, text: str) -> Iterator[tuple[Span, list[Meaning]]]:
        """
        Yield the (start, end) and the meanings of each caption in `text`.

        The longest match wins, so that `due date` is not also found as `date`.
        """
        tokens, at = list(_TOKEN.finditer(text)), 0
        keys = [without_accents(token[0]) for token in tokens]
        while at < len(tokens):
            joined = enumerate(itertools.accumulate(keys[at : at + _LONGEST_CAPTION]))
            further, key = max((each for each in joined if each[1] in self._meanings), default=(0, None))
            if key is not None:
                yield (tokens[at].start(), tokens[at + further].end()), self._meanings[key]
            at += further + 1


def _key(text: str) -> str:
    return without_accents("".join(_TOKEN.findall(normalized(text))))
