"""Made-up forms, tables and paragraphs, with their words and questions."""

import math
import random
from collections.abc import Callable, Iterator

from PIL import Image, ImageDraw, ImageFont

from .page_set import LabelledPage

_GOODS = ("bolts", "cable", "chalk", "cloth", "flour", "glass", "glue", "nails", "paint", "paper", "rope", "soap")
_COLORS = ("amber", "black", "blue", "brown", "green", "grey", "pink", "red", "white", "yellow")
_FIELDS: dict[str, Callable[[random.Random], str]] = {
    "code": lambda draws: f"{draws.choice('ABCDEFGHKMNPRSTW')}{draws.randrange(100, 1000)}",
    "color": lambda draws: draws.choice(_COLORS),
    "count": lambda draws: str(draws.randrange(1, 1000)),
    "date": lambda draws: f"{draws.randint(1, 28)}/{draws.randint(1, 12)}",
    "order": lambda draws: str(draws.randrange(1000, 10000)),
    "price": lambda draws: f"${draws.randrange(100, 10000) / 100:.2f}",
    "room": lambda draws: str(draws.randrange(100, 1000)),
    "time": lambda draws: f"{draws.randrange(24)}:{draws.randrange(60):02}",
    "weight": lambda draws: f"{draws.randrange(1, 1000)}kg",
    "year": lambda draws: str(draws.randrange(1950, 2030)),
}
# In font sizes.
_LINE_HEIGHT, _COLUMN_WIDTH = 1.5, 4.5
_SMALLEST_PAGE, _SMALLEST_FORM = (7, 11), (7, 8.5)


class _Sheet:
    """A page that is written from the top down."""

    def __init__(self, size: tuple[int, int], font_size: int, jitter: bool, draws: random.Random) -> None:
        self.page = LabelledPage(Image.new("L", size[::-1], draws.randint(225, 255)))
        self.draws, self.em, self.ink = draws, font_size, draws.randint(0, 60)
        self.pen, self.font = ImageDraw.Draw(self.page.image), ImageFont.load_default(font_size)
        self.left, self.top = (
            draws.randint(font_size // 4, font_size) if jitter else font_size // 4 for _ in range(2)
        )

    @property
    def lines_left(self) -> int:
        return int((self.page.image.height - self.top) / (_LINE_HEIGHT * self.em))

    @property
    def width(self) -> int:
        return self.page.image.width - self.left - self.em // 4

    def write_line(self, words: list[str], column_width: float | None = None) -> None:
        left = float(self.left)
        for word in words:
            self.pen.text((left, self.top), word, self.ink, self.font)
            length = self.font.getlength(word)
            self.page.words.append((word, (left, self.top, left + length, self.top + 1.2 * self.em)))
            left += column_width or length + self.em / 3
        self.top += int(_LINE_HEIGHT * self.em)


def _form(sheet: _Sheet, goods: list[str]) -> None:
    for field in sheet.draws.sample(list(_FIELDS), min(sheet.lines_left, sheet.draws.randint(3, 8))):
        value = _FIELDS[field](sheet.draws)
        sheet.write_line([f"{field.capitalize()}:", value])
        sheet.page.questions[f"What is the {field}?"] = value


def _table(sheet: _Sheet, goods: list[str]) -> None:
    column_width = _COLUMN_WIDTH * sheet.em
    fields = sheet.draws.sample(list(_FIELDS), min(int(sheet.width / column_width) - 1, sheet.draws.randint(2, 4)))
    sheet.write_line([name.capitalize() for name in ("item", *fields)], column_width)
    rule = sheet.top - sheet.em // 8
    sheet.pen.line((sheet.left, rule, sheet.left + column_width * (1 + len(fields)), rule), sheet.ink)
    for item in goods[: sheet.lines_left]:
        values = {field: _FIELDS[field](sheet.draws) for field in fields}
        sheet.write_line([item, *values.values()], column_width)
        sheet.page.questions |= {f"What is the {field} of the {item}?": value for field, value in values.items()}


def _paragraph(sheet: _Sheet, goods: list[str]) -> None:
    lines: list[list[str]] = [[]]
    for item in goods:
        field = sheet.draws.choice(list(_FIELDS))
        value, longer = _FIELDS[field](sheet.draws), [list(line) for line in lines]
        for word in f"The {field} of the {item} is {value}.".split():
            if sum(sheet.font.getlength(each) + sheet.em / 3 for each in (*longer[-1], word)) > sheet.width:
                longer.append([])
            longer[-1].append(word)
        if len(longer) > sheet.lines_left:
            break
        lines = longer
        sheet.page.questions[f"What is the {field} of the {item}?"] = value
    for line in lines:
        sheet.write_line(line)


LAYOUTS = {"form": _form, "table": _table, "paragraph": _paragraph}


def draw_pages(
    count: int, seed: int, size: tuple[int, int], font_size: int, layouts: list[str], jitter: bool = True
) -> Iterator[LabelledPage]:
    """Pages of (height, width), each with those of `layouts` that fit, in random order. No two seeds share a page."""
    smallest = _SMALLEST_FORM if set(layouts) == {"form"} else _SMALLEST_PAGE
    height, width = (math.ceil(least * font_size) for least in smallest)
    if size[0] < height or size[1] < width:
        raise ValueError(f"a font size of {font_size} needs a page at least {height} pixels high and {width} wide")
    layouts = list(dict.fromkeys(layouts))
    for number in range(count):
        draws = random.Random(f"{seed}/{number}")
        sheet, goods = _Sheet(size, font_size, jitter, draws), draws.sample(_GOODS, len(_GOODS))
        for index, layout in enumerate(draws.sample(layouts, len(layouts))):
            # Each part has its own goods, so that a question has one answer.
            if sheet.lines_left >= 3:
                LAYOUTS[layout](sheet, goods[index :: len(layouts)])
                sheet.top += draws.randint(font_size, 3 * font_size)
        yield sheet.page
