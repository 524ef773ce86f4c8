"""A page with its labels, and the canvas on which one is drawn."""

import functools
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

Box = tuple[float, float, float, float]
Color = tuple[int, int, int]


class Label(NamedTuple):
    """An `answer` and its `box` on the page. An empty answer means that the page does not give one."""

    answer: str
    box: Box | None = None


@dataclass
class LabelledPage:
    """
    A page and what is known about it. Boxes are (left, top, right, bottom) in pixels of the image.

    Args:
        image: The page.
        words: Each word with its box.
        questions: The label of each question that has a short answer.
        line_items: The printed cells of each line item, by the column names of the schema `invoice-items`.
    """

    image: Image.Image
    words: list[tuple[str, Box]] = field(default_factory=list)
    questions: dict[str, Label] = field(default_factory=dict)
    line_items: list[dict[str, str]] = field(default_factory=list)


class Typeface(NamedTuple):
    """The font files of one family. `None` stands for the font that Pillow has built in."""

    regular: Path | None = None
    bold: Path | None = None


BUILT_IN_TYPEFACE = Typeface()


class Canvas:
    """
    Draws text on a page, and records each word's box and the questions that the page answers.

    Args:
        image: The blank page.
        font_size: The size of body text in pixels.
        rng: The source of all random choices.
        typeface: The page's fonts.
        ink: The colour of text and rules.
        line_spacing: The distance between lines, in font sizes.
    """

    def __init__(
        self,
        image: Image.Image,
        font_size: int,
        rng: random.Random,
        typeface: Typeface = BUILT_IN_TYPEFACE,
        ink: Color | int = (0, 0, 0),
        line_spacing: float = 1.5,
    ) -> None:
        self.page, self.pen = LabelledPage(image), ImageDraw.Draw(image)
        self.font_size, self.rng, self.typeface, self.ink = font_size, rng, typeface, ink
        self.line_height = int(line_spacing * font_size)
        # What the page states, in lower case. It must not be asked for as absent.
        self.topics: set[str] = set()
        self.essential_questions: set[str] = set()
        self._ambiguous: set[str] = set()

    def measure(self, text: str, scale: float = 1, bold: bool = False) -> float:
        """Return the width of `text` in pixels, at `scale` times the body's size."""
        return self._font(scale, bold).getlength(text)

    def shorten(self, text: str, width: float, scale: float = 1, bold: bool = False) -> str:
        """Return `text` without the last words that do not fit in `width` pixels."""
        while len(text) > 1 and self.measure(text, scale, bold) > width:
            text = text.rpartition(" ")[0].rstrip(" ,-") or text[:-1]
        return text

    def write(
        self,
        x: float,
        y: float,
        text: str,
        scale: float = 1,
        bold: bool = False,
        align: float = 0,
        color: Color | None = None,
    ) -> Label:
        """
        Draw one line of text.

        Args:
            x: Where the text is anchored.
            y: The top of the line.
            text: What to draw.
            scale: The size, relative to the body's.
            bold: Whether to use the bold font.
            align: 0, 0.5 or 1 to anchor the text's left end, middle or right end.
            color: A colour in place of the ink's.

        Returns:
            The text and its box.
        """
        font, bottom = self._font(scale, bold), y + 1.2 * scale * self.font_size
        start = left = x - align * font.getlength(text)
        self.pen.text((left, y), text, self.ink if color is None else color, font)
        for word in text.split(" "):
            if word:
                self.page.words.append((word, (left, y, left + font.getlength(word), bottom)))
            left += font.getlength(f"{word} ")
        return Label(text, (start, y, start + font.getlength(text), bottom))

    def ask(self, wordings: list[str], label: Label, is_essential: bool = False) -> None:
        """
        Record a question. One that gets two different answers on a page is dropped.

        Args:
            wordings: The ways to ask it, of which one is drawn.
            label: Its answer.
            is_essential: Whether it is kept when a page has too many questions.
        """
        question = self.rng.choice(wordings)
        if self.page.questions.setdefault(question, label).answer != label.answer or question in self._ambiguous:
            self._ambiguous.add(question)
            del self.page.questions[question]
        elif is_essential:
            self.essential_questions.add(question)

    def _font(self, scale: float, bold: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
        return _load_font(self.typeface[bold], round(scale * self.font_size))


def join_labels(labels: list[Label]) -> Label:
    """Return the label of an answer that is printed in several pieces, such as the lines of an address."""
    lefts, tops, rights, bottoms = zip(*(label.box for label in labels if label.box), strict=True)
    return Label(" ".join(label.answer for label in labels), (min(lefts), min(tops), max(rights), max(bottoms)))


@functools.lru_cache(256)
def _load_font(file: Path | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    if file is None:
        return ImageFont.load_default(size)
    return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)
