"""Clean pages with a small vocabulary, from which a new model can learn to read."""

import math
import random
from collections.abc import Callable, Iterator

from PIL import Image

from .canvas import Canvas, Label, LabelledPage

_GOODS = ("bolts", "cable", "chalk", "cloth", "flour", "glass", "glue", "nails", "paint", "paper", "rope", "soap")
_COLORS = ("amber", "black", "blue", "brown", "green", "grey", "pink", "red", "white", "yellow")
_FIELDS: dict[str, Callable[[random.Random], str]] = {
    "code": lambda rng: f"{rng.choice('ABCDEFGHKMNPRSTW')}{rng.randrange(100, 1000)}",
    "color": lambda rng: rng.choice(_COLORS),
    "count": lambda rng: str(rng.randrange(1, 1000)),
    "date": lambda rng: f"{rng.randint(1, 28)}/{rng.randint(1, 12)}",
    "order": lambda rng: str(rng.randrange(1000, 10000)),
    "price": lambda rng: f"${rng.randrange(100, 10000) / 100:.2f}",
    "room": lambda rng: str(rng.randrange(100, 1000)),
    "time": lambda rng: f"{rng.randrange(24)}:{rng.randrange(60):02}",
    "weight": lambda rng: f"{rng.randrange(1, 1000)}kg",
    "year": lambda rng: str(rng.randrange(1950, 2030)),
}
# These lengths are multiples of the font size. The smallest sizes are (height, width).
_LINE_HEIGHT, _COLUMN_WIDTH = 1.5, 4.5
_SMALLEST_PAGE, _SMALLEST_FORM = (7, 11), (7, 8.5)


class _Writer(Canvas):
    """A canvas that is written from the top down."""

    def __init__(self, size: tuple[int, int], font_size: int, jitter: bool, rng: random.Random) -> None:
        super().__init__(Image.new("L", size[::-1], rng.randint(225, 255)), font_size, rng, ink=rng.randint(0, 60))
        self.left, self.top = (rng.randint(font_size // 4, font_size) if jitter else font_size // 4 for _ in range(2))

    @property
    def lines_left(self) -> int:
        return int((self.page.image.height - self.top) / (_LINE_HEIGHT * self.font_size))

    @property
    def width(self) -> int:
        return self.page.image.width - self.left - self.font_size // 4

    def write_line(self, words: list[str], column_width: float | None = None) -> None:
        left = float(self.left)
        for word in words:
            self.write(left, self.top, word)
            left += column_width or self.measure(word) + self.font_size / 3
        self.top += self.line_height


def _form(writer: _Writer, goods: list[str]) -> None:
    for field in writer.rng.sample(list(_FIELDS), min(writer.lines_left, writer.rng.randint(3, 8))):
        value = _FIELDS[field](writer.rng)
        writer.write_line([f"{field.capitalize()}:", value])
        writer.page.questions[f"What is the {field}?"] = Label(value)


def _table(writer: _Writer, goods: list[str]) -> None:
    column_width = _COLUMN_WIDTH * writer.font_size
    fields = writer.rng.sample(list(_FIELDS), min(int(writer.width / column_width) - 1, writer.rng.randint(2, 4)))
    writer.write_line([name.capitalize() for name in ("item", *fields)], column_width)
    rule = writer.top - writer.font_size // 8
    writer.pen.line((writer.left, rule, writer.left + column_width * (1 + len(fields)), rule), writer.ink)
    for item in goods[: writer.lines_left]:
        values = {field: _FIELDS[field](writer.rng) for field in fields}
        writer.write_line([item, *values.values()], column_width)
        writer.page.questions |= {
            f"What is the {field} of the {item}?": Label(value) for field, value in values.items()
        }


def _paragraph(writer: _Writer, goods: list[str]) -> None:
    lines: list[list[str]] = [[]]
    for item in goods:
        field = writer.rng.choice(list(_FIELDS))
        value, longer = _FIELDS[field](writer.rng), [list(line) for line in lines]
        for word in f"The {field} of the {item} is {value}.".split():
            if sum(writer.measure(each) + writer.font_size / 3 for each in (*longer[-1], word)) > writer.width:
                longer.append([])
            longer[-1].append(word)
        if len(longer) > writer.lines_left:
            break
        lines = longer
        writer.page.questions[f"What is the {field} of the {item}?"] = Label(value)
    for line in lines:
        writer.write_line(line)


LAYOUTS = {"form": _form, "table": _table, "paragraph": _paragraph}


def draw_pages(
    count: int, seed: int, size: tuple[int, int], font_size: int, layouts: list[str], jitter: bool = True
) -> Iterator[LabelledPage]:
    """
    Draw clean greyscale pages with their words, questions and answers.

    Args:
        count: The number of pages.
        seed: The random seed. Each page has its own generator, so different seeds do not repeat each other's pages.
        size: The (height, width) of a page in pixels.
        font_size: The size of the text in pixels.
        layouts: Names from `LAYOUTS`. Each page has as many of them as fit, in random order.
        jitter: Whether the text starts at a slightly different point on each page.

    Yields:
        One page at a time.

    Raises:
        ValueError: If the page is too small for the font size.
    """
    smallest = _SMALLEST_FORM if set(layouts) == {"form"} else _SMALLEST_PAGE
    height, width = (math.ceil(least * font_size) for least in smallest)
    if size[0] < height or size[1] < width:
        raise ValueError(f"a font size of {font_size} needs a page at least {height} pixels high and {width} wide")
    layouts = list(dict.fromkeys(layouts))
    for number in range(count):
        rng = random.Random(f"{seed}/{number}")
        writer, goods = _Writer(size, font_size, jitter, rng), rng.sample(_GOODS, len(_GOODS))
        for index, layout in enumerate(rng.sample(layouts, len(layouts))):
            # Each layout gets different goods, so that no question has two answers.
            if writer.lines_left >= 3:
                LAYOUTS[layout](writer, goods[index :: len(layouts)])
                writer.top += rng.randint(font_size, 3 * font_size)
        yield writer.page
