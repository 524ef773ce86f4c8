"""Training examples, from question rows, OCR rows and DocOwl's messages."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..configuration.defaults import STAGES
from ..documents.document import load_page
from ..documents.questions import parse_question
from ..documents.sources import PageOf, PageSource, source_name
from ..evaluation.layouts import read_published_json
from ..processing.docowl import IMAGE_TOKEN
from ..synthetic.canvas import Box
from ..tables.json_lines import parse_entries
from ..tables.labels import read_labels

MAX_FILE_BYTES = 2_000_000_000
# The mask of a packed row grows with the square of its length.
MAX_PACKED_EXAMPLES = 32


def raster_text(words: list[tuple[str, Box]]) -> str:
    """
    Join `words` into one text, with the lines from top to bottom and each line from left to right.

    Each word comes with its box, as (left, top, right, bottom).
    """
    placed, line, line_bottom = [], 0, -float("inf")
    for word, (left, top, _, bottom) in sorted(words, key=lambda pair: pair[1][1] + pair[1][3]):
        # A word belongs to the current line if its middle is above the bottom of the line's first word.
        if (top + bottom) / 2 > line_bottom:
            line, line_bottom = line + 1, bottom
        placed.append((line, left, word.strip()))
    return " ".join(word for _, _, word in sorted(placed) if word)


class Turn(NamedTuple):
    """A `question` and its right `answers`. An empty answer means that the page does not give one."""

    question: str
    answers: tuple[str, ...]


@dataclass(frozen=True)
class Example:
    """
    A page to train on, with either its questions or its text.

    Args:
        image: The page.
        turns: The questions and answers, for the stage `qa`.
        text: The page's words in raster order, for the stages `ltr` and `lmpm`.
        is_conversation: Whether the questions are complete prompts, to which no instruction is appended.
    """

    image: PageSource
    turns: tuple[Turn, ...] = ()
    text: str = ""
    is_conversation: bool = False


def read_examples(path: str | os.PathLike[str], stage: str = "qa", images: Path | None = None) -> list[Example]:
    """
    Read training examples from CSV, JSON Lines, or the JSON of DocVQA, InfographicVQA or ChartQA.

    Every page is decoded once here, so that a damaged one cannot stop training halfway.

    Args:
        path: The file, or a folder with `questions.jsonl` for the stage `qa` and `ocr.jsonl` for the others.
        stage: `qa` takes questions or messages; `ltr` and `lmpm` take words and boxes.
        images: The folder that image paths are relative to, if it is not the layout's usual one.

    Returns:
        An example for each row. The list can be a `Trainer`'s `train_dataset`.

    Example:

    ```python
    >>> from inksift.training import read_examples

    >>> # Each line is like {"image": "invoice.png", "question": "What is the total due?", "answers": ["$86.20"]}
    >>> examples = read_examples("pages/train.jsonl")
    >>> print(examples[0].turns[0].question)
    ```
    """
    check_stage(stage)
    file = Path(path)
    file = file / ("questions.jsonl" if stage == "qa" else "ocr.jsonl") if file.is_dir() else file

    @functools.cache
    def check_once(image: PageSource) -> None:
        load_page(image)

    def parse(row: dict[str, Any]) -> Example:
        example = as_example(row, stage)
        check_once(row["image"])
        return example

    published = read_published_json(file, images)
    if published is None:
        examples = read_labels(file, parse, MAX_FILE_BYTES, images)
    elif published.is_labelled:
        rows = (
            {"image": each.image, "question": each.text, "answers": [*each.answers]} for each in published.questions
        )
        examples = parse_entries(rows, parse, file)
    else:
        raise ValueError(f"{file}: has questions without answers, as a test set does")
    if not examples:
        raise ValueError(f"{file}: has no rows")
    return examples


def group_by_page(examples: Sequence[Example]) -> list[list[Example]]:
    """
    Group the examples that are about the same page, for `ChatCollator` to pack into one row.

    Args:
        examples: The result of `read_examples`.

    Returns:
        Groups of at most `MAX_PACKED_EXAMPLES`, in the order in which their pages first appear.

    Example:

    ```python
    >>> from inksift.training import ChatCollator, group_by_page, read_examples

    >>> groups = group_by_page(read_examples("pages/train.jsonl"))
    >>> batch = ChatCollator(model.config, processor)(groups[:2])  # Two rows, each with a page and its questions.
    ```
    """
    pages: dict[PageSource, list[Example]] = {}
    for example in examples:
        # A row may name a file of one page with or without that page's number.
        image = example.image
        pages.setdefault(PageOf(image, 1) if isinstance(image, Path) else image, []).append(example)
    size = MAX_PACKED_EXAMPLES
    return [page[start : start + size] for page in pages.values() for start in range(0, len(page), size)]


def check_stage(stage: str) -> None:
    """Raise a `ValueError` unless `stage` is one of `STAGES`."""
    if stage not in STAGES:
        raise ValueError(f"stage must be one of {', '.join(STAGES)}, got {stage!r}")


def as_example(row: Example | Mapping[str, Any], stage: str = "qa") -> Example:
    """
    Validate a row of a file or a dataset, and convert it to an `Example`.

    Args:
        row: A row with an `image`, or an `Example`, which is returned as it is if it suits the stage.
        stage: For `qa` the row needs `messages`, or a `question` and its `answers`; an empty answer teaches the model
            that the page does not give one. For the other stages it needs `words` and `boxes`.
    """
    if isinstance(row, Example):
        if bool(row.turns) != (stage == "qa"):
            raise ValueError(f"{source_name(row.image)}: was read for another stage than {stage}")
        return row
    if (image := row.get("image")) is None or (isinstance(image, str | list) and not image):
        raise ValueError('"image" is missing; set remove_unused_columns=False')
    image = image[0] if isinstance(image, list) else image
    if stage != "qa":
        return Example(image, text=_page_text(row.get("words"), row.get("boxes")))
    if row.get("messages") is not None:
        return Example(image, _conversation(row["messages"]), is_conversation=True)
    row = {"answers": row["answer"], **row} if "answer" in row else row
    question, answers = parse_question({**row, "answers": ""} if row.get("answers") == [] else row)
    answers = tuple(answer.strip() for answer in answers if answer.strip()) or ("",)
    return Example(image, (Turn(question.strip(), answers),))


def _page_text(words: Any, boxes: Any) -> str:
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words) or not "".join(words).strip():
        raise ValueError('"words" must be a list of one or more texts')
    try:
        corners = [(float(left), float(top), float(right), float(bottom)) for left, top, right, bottom in boxes]
        return raster_text(list(zip(words, corners, strict=True)))
    except (TypeError, ValueError) as error:
        raise ValueError('"boxes" must have an [x0, y0, x1, y1] for each word') from error


def _conversation(messages: Any) -> tuple[Turn, ...]:
    if not isinstance(messages, Sequence) or not all(isinstance(message, Mapping) for message in messages):
        raise ValueError('"messages" must be a list of objects with "role" and "content"')
    roles, texts = ([message.get(key) for message in messages] for key in ("role", "content"))
    if not roles or roles != ["user", "assistant"] * (len(roles) // 2):
        raise ValueError('"messages" must alternate between user and assistant, and end with an answer')
    if not all(isinstance(text, str) for text in texts) or not all(text.strip() for text in texts[::2]):
        raise ValueError('every message needs a text as its "content"')
    # Drop the image token wherever it is, since the page always goes first, as it does at inference.
    texts[0] = texts[0].replace(IMAGE_TOKEN, "", 1)
    pairs = zip(texts[::2], texts[1::2], strict=True)
    return tuple(Turn(question.strip(), (answer.strip(),)) for question, answer in pairs)
