"""Finding the pages that a question refers to, as in "on page 14" or "the cover"."""

import re
from collections import Counter
from collections.abc import Mapping

_CARDINALS = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_CARDINALS += " seventeen eighteen nineteen twenty"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_NUMBERS = {word: value for words in (_CARDINALS, _ORDINALS) for value, word in enumerate(words.split(), start=1)}
_SHEET = r"(?:page|slide)"
_AFTER = rf"\b(?:{_SHEET}s?|pp?\.)\s*(?:no\.?|number|#)?\s*\(?(\d{{1,6}}|{_CARDINALS.replace(' ', '|')})\b"
_MORE = r"(?:\s*(?:and|to|-)\s*(\d{1,6})\b)?"
_BEFORE = rf"\b(\d{{1,6}}(?=st|nd|rd|th)|{_ORDINALS.replace(' ', '|')})(?:st|nd|rd|th)?\s+(?:cover\s+)?{_SHEET}\b"
_FIRST = rf"\b(?:(?:the|front) cover\b(?! (?:letter|of the (?:policy|insurance)))|(?:cover|title|front) {_SHEET}\b)"
_LAST = rf"\b(?:(?:last|final|back) {_SHEET}|back cover)\b"
# A printed page number is looked for among this many words at the start and at the end of a page.
_EDGE_WORDS = 8


def named_pages(question: str, texts: Mapping[int, str], count: int) -> list[int]:
    """
    Return the numbers of the pages that a question refers to.

    "Page 9" stands both for the page that has a 9 printed on it, which comes first, and for the ninth in the file.

    Args:
        question: The question, in English.
        texts: The text layers by page number. Only these pages can be returned.
        count: The number of pages in the document, which resolves "the last page".
    """
    question, named = question.lower(), []
    for word in filter(None, (word for pair in re.findall(_AFTER + _MORE, question) for word in pair)):
        number = _NUMBERS.get(word) or int(word)
        named += [number + _printed_offset(texts), number]
    named += [_NUMBERS.get(word) or int(word) for word in re.findall(_BEFORE, question)]
    named += [count] if re.search(_LAST, question) else [1] if re.search(_FIRST, question) else []
    return [number for number in dict.fromkeys(named) if number in texts]


def _printed_offset(texts: Mapping[int, str]) -> int:
    """Return a page's number in the file minus its printed number, or 0 unless a third of the pages agree on it."""
    offsets: Counter[int] = Counter()
    for number, text in texts.items():
        words = text.split()
        edges = " ".join(words[:_EDGE_WORDS] + words[-_EDGE_WORDS:])
        offsets.update({number - int(printed) for printed in re.findall(r"\b\d{1,6}\b", edges)})
    offset, votes = max(offsets.items(), key=lambda pair: pair[1], default=(0, 0))
    return offset if votes >= max(len(texts) / 3, 2) else 0
