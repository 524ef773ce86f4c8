"""Training examples, from question rows, OCR rows and DocOwl's messages."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..configuration.defaults import STAGES
from ..documents.document import PageSource, check_page
from ..documents.json_lines import read_json_lines
from ..documents.questions import parse_question
from ..processing.docowl import IMAGE_TOKEN

Box = tuple[float, float, float, float]
MAX_FILE_BYTES = 2_000_000_000


def raster_text(words: list[tuple[str, Box]]) -> str:
    """Lines from top to bottom, each from left to right. A box is (left, top, right, bottom)."""
    placed, line, line_bottom = [], 0, -float("inf")
    for word, (left, top, _, bottom) in sorted(words, key=lambda pair: pair[1][1] + pair[1][3]):
        # A word is on the line if its middle is above the foot of the line's first word.
        if (top + bottom) / 2 > line_bottom:
            line, line_bottom = line + 1, bottom
        placed.append((line, left, word.strip()))
    return " ".join(word for _, _, word in sorted(placed) if word)


class Turn(NamedTuple):
    question: str
    answers: tuple[str, ...]


@dataclass(frozen=True)
class Example:
    """A page with either `turns` or its `text`. The questions of a conversation are whole prompts, never added to."""

    image: PageSource
    turns: tuple[Turn, ...] = ()
    text: str = ""
    is_conversation: bool = False


def read_examples(path: str | os.PathLike[str], stage: str = "qa") -> list[Example]:
    """
    Reads a JSON Lines file and checks every row and image, so that training cannot stop halfway on a bad one.

    Args:
        path: The file, or a folder with `questions.jsonl` for the stage `qa` and `ocr.jsonl` for the others.
        stage: `qa` takes questions or messages; `ltr` and `lmpm` take words and boxes.
    """
    check_stage(stage)
    file = Path(path)
    file = file / ("questions.jsonl" if stage == "qa" else "ocr.jsonl") if file.is_dir() else file
    check_once = functools.cache(check_page)

    def parse(row: dict[str, Any]) -> Example:
        example = as_example(row, stage, file.parent)
        check_once(str(example.image))
        return example

    if not (examples := read_json_lines(file, parse, MAX_FILE_BYTES)):
        raise ValueError(f"{file}: has no rows")
    return examples


def check_stage(stage: str) -> None:
    if stage not in STAGES:
        raise ValueError(f"stage must be one of {', '.join(STAGES)}, got {stage!r}")


def as_example(row: Example | Mapping[str, Any], stage: str = "qa", folder: Path | None = None) -> Example:
    """A row of a file in `folder`, or else of a dataset, whose `image` may also be a PIL image."""
    if isinstance(row, Example):
        if bool(row.turns) != (stage == "qa"):
            raise ValueError(f"{row.image}: was read for another stage than {stage}")
        return row
    if not (image := row.get("image")):
        raise ValueError('"image" is missing' + ("" if folder else "; set remove_unused_columns=False"))
    image = image[0] if isinstance(image, list) else image
    if folder is not None:
        if not isinstance(image, str):
            raise ValueError('"image" must be a path')
        image = folder / image
    if stage != "qa":
        return Example(image, text=_page_text(row.get("words"), row.get("boxes")))
    if row.get("messages") is not None:
        return Example(image, _conversation(row["messages"]), is_conversation=True)
    question, answers = parse_question(row)
    if not (answers := tuple(answer.strip() for answer in answers if answer.strip())):
        raise ValueError("the answer is empty")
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
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise ValueError('every message needs a text as its "content"')
    # Wherever the marker stands, the page goes first, as it does when the model is asked.
    texts[0] = texts[0].replace(IMAGE_TOKEN, "", 1)
    pairs = zip(texts[::2], texts[1::2], strict=True)
    return tuple(Turn(question.strip(), (answer.strip(),)) for question, answer in pairs)
