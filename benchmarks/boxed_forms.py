"""Made-up forms of any density. Each filled box has a caption above a number, and a question names one caption."""

import functools
import random
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

BOX, ROWS, COLUMNS, DIGITS = 32, 4, 6, 3
SIZE = ROWS * BOX, COLUMNS * BOX
CAPTIONS = (
    "age", "area", "bay", "bill", "box", "cash", "code", "cost", "days", "debt", "desk", "dose", "due", "fee", "file",
    "floor", "gate", "hours", "item", "job", "line", "load", "lot", "net", "order", "page", "paid", "price", "rate",
    "seat", "tax", "total",
)  # fmt: skip
# The fields on a page. The first box is kept free for a drawn question.
DENSITIES = (3, 9, ROWS * COLUMNS - 1)


@dataclass(frozen=True)
class Form:
    """`fields` has the caption and the number in each filled box, in raster order. One of those boxes is `asked`."""

    fields: dict[int, tuple[str, str]]
    asked: int

    @classmethod
    def draw(cls, draws: random.Random, density: int) -> "Form":
        boxes = sorted(draws.sample(range(1, ROWS * COLUMNS), density))
        numbers = [f"{draws.randrange(10**DIGITS):0{DIGITS}}" for _ in boxes]
        fields = zip(draws.sample(CAPTIONS, density), numbers, strict=True)
        return cls(dict(zip(boxes, fields, strict=True)), draws.choice(boxes))

    @property
    def question(self) -> str:
        return f"What is the {self.fields[self.asked][0]}?"

    @property
    def answer(self) -> str:
        return " ".join(self.fields[self.asked])

    @property
    def texts(self) -> list[str]:
        return [" ".join(field) for field in self.fields.values()]

    def three_questions(self) -> list["Form"]:
        """This form, asked about fields in its first, second and last third."""
        boxes = list(self.fields)
        return [Form(self.fields, boxes[third * len(boxes) // 3]) for third in range(3)]

    def pixels(self, with_question: bool = False) -> np.ndarray:
        """Grey levels, uint8 (height, width). A drawn question is its caption, white on black."""
        boxes = np.full((ROWS * COLUMNS, 2, BOX // 2, BOX), 255, np.uint8)
        for box, (caption, number) in self.fields.items():
            boxes[box] = _printed(caption, 11), _printed(number, 14)
        if with_question:
            boxes[0] = 255 - _printed(self.fields[self.asked][0], 11), 255 - _printed("?", 14)
        return boxes.reshape(ROWS, COLUMNS, BOX, BOX).swapaxes(1, 2).reshape(SIZE)


@functools.cache
def _printed(word: str, font_size: int) -> np.ndarray:
    """Half a box: uint8 (BOX / 2, BOX)."""
    image = Image.new("L", (BOX, BOX // 2), 255)
    ImageDraw.Draw(image).text((0, 12), word, 0, ImageFont.load_default(font_size), "ls")
    return np.asarray(image)
