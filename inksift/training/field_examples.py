"""Training examples from a corrected table of fields."""

import datetime
import random
import re
import sys
import warnings
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..answering.printed import bare
from ..documents.document import DocumentOptions, open_document
from ..documents.sources import PageOf
from ..extraction.extract import Extractor
from ..extraction.row_text import Row, rows_as_text, rows_question
from ..extraction.schema import FieldSpec
from ..extraction.values import parse
from ..tables.field_labels import read_field_labels
from .data import Example, Turn

_DATE_STYLES = [
    mark.join(order)
    for mark in "/-. "
    for order in (
        ("%d", "%m", "%Y"),
        ("%d", "%m", "%y"),
        ("%m", "%d", "%Y"),
        ("%m", "%d", "%y"),
        ("%d", "%b", "%Y"),
        ("%d", "%B", "%Y"),
    )
]
_DATE_STYLES += ["%b %d, %Y", "%B %d, %Y"]


def field_examples(path: Path, extractor: Extractor) -> list[Example]:
    """
    Turn a corrected table of fields into training examples.

    A page's fields share one example, since encoding the page is most of a step's cost. Each page is used twice, with
    its questions in opposite orders and in different wordings, so that the model cannot learn an answer from the one
    before it. The numbers of cells used and skipped are printed to standard error.

    Args:
        path: A corrected output of `inksift extract`, or another file that `read_field_labels` reads.
        extractor: The schema and the locale of the table.

    Raises:
        ValueError: If the table has no value to learn from.
    """
    examples, generator, specs = [], random.Random(0), extractor.schema.fields
    documents = read_field_labels(path, extractor.schema, extractor.locale)
    sharing = Counter((each.path, each.pages) for each in documents)
    cells = sum(_cells(value) for each in documents for value in each.values.values())
    learnt = 0
    for document in documents:
        with open_document(document.path, DocumentOptions(document.pages, allow_xml=True)) as opened:
            if opened.is_xml or sharing[document.path, document.pages] > 1:
                warnings.warn(f"{document.path}: is left out, since it has no page of its own", stacklevel=1)
                continue
            texts = {number: bare(text) for number in opened.numbers for text in opened.texts([number])}
        by_page: dict[int, list[tuple[str, str]]] = {}
        for name, value in ((name, value) for name, value in document.values.items() if value is not None):
            if specs[name].fields:
                examples += (own := _row_examples(document.path, name, specs[name], value, texts))
                learnt += _cells(value) * bool(own)
                continue
            if specs[name].type == "yes_no" and specs[name].captions:
                # For such a field the model is asked for the document's title, which the table does not hold.
                continue
            answer = _as_printed(specs[name].type, value, document.printed[name], extractor)
            if number := _page_with(answer, texts):
                by_page.setdefault(number, []).append((name, answer))
            else:
                warnings.warn(
                    f"{document.path}: {name} is left out, since no page has {answer!r} as text", stacklevel=1
                )
        for number, pairs in by_page.items():
            learnt += len(pairs)
            generator.shuffle(pairs)
            for wording, order in ((0, pairs), (-1, pairs[::-1])):
                turns = tuple(Turn(specs[name].questions(name)[wording], (answer,)) for name, answer in order)
                examples.append(Example(PageOf(document.path, number), turns))
    if not examples:
        raise ValueError(f"{path}: has no value to learn from")
    print(f"{path}: learning from {learnt} cells, and skipping {cells - learnt}", file=sys.stderr)
    return examples


def _cells(value: Any) -> int:
    """Count the non-empty cells that a field's `value` fills."""
    return (
        sum(_cells(cell) for row in value for cell in row.values()) if isinstance(value, list) else value is not None
    )


def _page_with(answer: str, texts: dict[int, str], start: int = 0) -> int | None:
    """Return the number of the only page, or else of the first page from `start` on whose text has `answer`."""
    pages = (number for number, text in texts.items() if number >= start and bare(answer) in text)
    return next(iter(texts) if len(texts) == 1 else pages, None)


def _row_examples(path: Path, name: str, spec: FieldSpec, rows: list[Row], texts: dict[int, str]) -> list[Example]:
    """
    Make an example for each page, whose answer is all the rows on that page.

    If any row cannot be found, make none, since an incomplete answer would teach the model to skip rows.
    """
    by_page: dict[int, list[Row]] = {}
    for row in rows:
        title = str(next(iter(row.values())) or "")
        if not (number := _page_with(title, texts, max(by_page, default=0))):
            warnings.warn(f"{path}: {name} is left out, since no page has {title!r} as text", stacklevel=1)
            return []
        by_page.setdefault(number, []).append(row)
    question = rows_question(name, spec)
    return [
        Example(PageOf(path, number), (Turn(question, (rows_as_text(own, spec),)),)) for number, own in by_page.items()
    ]


def _as_printed(kind: str, value: Any, printed: str, extractor: Extractor) -> str:
    """
    Write `value` as the page probably prints it, since a model copies more easily than it converts.

    A corrected value takes the format of `printed`, the text that was misread.
    """
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if not isinstance(value, Decimal | datetime.date):
        return str(value)
    read = parse(kind, printed, extractor.locale)
    if read and value in (read.value, read.swapped):
        return printed
    if isinstance(value, Decimal):
        return f"{value:.2f}".replace(".", "," if re.search(r",\d\d\D*$", printed) else ".")
    styles = (style for style in _DATE_STYLES if read and _unpadded(read.value.strftime(style)) == _unpadded(printed))
    return value.strftime(next(styles, "%Y-%m-%d"))


def _unpadded(text: str) -> str:
    return re.sub(r"\b0", "", text.lower())
