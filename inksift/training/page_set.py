"""Writing pages with their words and questions, as the files that training reads."""

import json
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from ..conversion_scripts.checkpoint import check_output, staged
from ..extraction.row_text import rows_as_text, rows_question
from ..extraction.schema import load_schema
from ..synthetic.canvas import LabelledPage


def write_page_set(pages: Iterable[LabelledPage], output: Path) -> int:
    """
    Write `images/` and `ocr.jsonl`, and `questions.jsonl` and `line_items.jsonl` if the pages have such labels.

    Args:
        pages: The pages, which are written one at a time.
        output: A new or empty folder. It gets all files or none.

    Returns:
        The number of pages.
    """
    check_output(output)
    items = load_schema("invoice-items").fields["items"]
    with staged(output) as folder:
        (folder / "images").mkdir()

        def append(filename: str, **row: object) -> None:
            with (folder / filename).open("a", encoding="utf-8") as file:
                print(json.dumps(row), file=file)

        count = 0
        for count, page in enumerate(tqdm(pages, unit="page", disable=None), start=1):
            image = f"images/{count:06}.png"
            page.image.save(folder / image, compress_level=1)
            boxes = [[round(edge) for edge in box] for _, box in page.words]
            append("ocr.jsonl", image=image, words=[word for word, _ in page.words], boxes=boxes)
            for question, (answer, box) in page.questions.items():
                place = {"box": [round(edge) for edge in box]} if box else {}
                append("questions.jsonl", image=image, question=question, answers=[answer] if answer else [], **place)
            if page.line_items:
                # As a message, the question gets no instruction to be brief. That is how `extract` asks it.
                texts = {"user": rows_question("items", items), "assistant": rows_as_text(page.line_items, items)}
                append("line_items.jsonl", image=image, messages=[{"role": r, "content": c} for r, c in texts.items()])
    return count
