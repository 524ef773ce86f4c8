"""Writing pages with their words and questions, as the files that training reads."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from ..conversion_scripts.checkpoint import check_output, staged
from .data import Box


@dataclass
class LabelledPage:
    """`words` have their boxes in pixels of `image`, and `questions` their answers."""

    image: Image.Image
    words: list[tuple[str, Box]] = field(default_factory=list)
    questions: dict[str, str] = field(default_factory=dict)


def write_page_set(pages: Iterable[LabelledPage], output: Path) -> int:
    """Writes `images/`, `ocr.jsonl` and, if there are questions, `questions.jsonl`: all, or nothing. Counts pages."""
    check_output(output)
    with staged(output) as folder:
        (folder / "images").mkdir()

        def append(filename: str, **row: object) -> None:
            with (folder / filename).open("a", encoding="utf-8") as file:
                print(json.dumps(row), file=file)

        count = 0
        for count, page in enumerate(tqdm(pages, unit="page", disable=None), start=1):
            image = f"images/{count:06}.png"
            page.image.save(folder / image)
            boxes = [[round(edge) for edge in box] for _, box in page.words]
            append("ocr.jsonl", image=image, words=[word for word, _ in page.words], boxes=boxes)
            for question, answer in page.questions.items():
                append("questions.jsonl", image=image, question=question, answers=[answer])
    return count
