"""Drawing heat maps, boxes and captions over a page."""

import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

RED, BLUE, GREY = (215, 25, 28), (0, 114, 178), (90, 90, 90)
WHITE = (255, 255, 255)
Color = tuple[int, int, int]

_PANEL_SIDE = 1200
_GAP = 24
_OUTLINE = 4
_FONT_SIZE = 28


def _font() -> ImageFont.FreeTypeFont:
    # Pillow's built-in font covers little more than ASCII.
    return ImageFont.truetype(Path(__file__).with_name("caption-font.ttf"), _FONT_SIZE)


class CaptionedImage:
    """
    A resized copy of a page to draw on, with its caption. The drawing methods return `self`, so they can be chained.

    Args:
        page: The image, which is left unchanged.
        title: The caption's heading.
        text: A plain sentence that explains the picture.
    """

    def __init__(self, page: Image.Image, title: str, text: str = "") -> None:
        self._scale = _PANEL_SIDE / max(page.size)
        width, height = (max(round(side * self._scale), 1) for side in page.size)
        self.image, self.title, self.text = page.resize((width, height), Image.Resampling.LANCZOS), title, text
        # `legend` says what each colour means. `focus` is the outlined box's centre, as shares of width and height.
        self.legend: list[tuple[Color, str]] = []
        self.focus: tuple[float, float] | None = None

    def tint(self, strength: Tensor, color: Color, meaning: str = "", opacity: float = 0.45) -> "CaptionedImage":
        """
        Blend a colour over the page, as a heat map or a mask.

        Args:
            strength: A grid of values from 0 to 1 that is stretched over the page, of shape (rows, columns).
            color: The colour, as RGB.
            meaning: What the colour stands for. If it is given, it is added to the legend.
            opacity: The colour's opacity where `strength` is 1.
        """
        self.legend += [(color, meaning)] * bool(meaning)
        mask = Image.fromarray((strength.float() * 255 * opacity).byte().cpu().numpy())
        self.image.paste(color, mask=mask.resize(self.image.size, Image.Resampling.NEAREST))
        return self

    def outline(self, box: Sequence[int] | None) -> "CaptionedImage":
        """Frame `box` in red, if there is one. It is (left, top, right, bottom) in pixels of the original page."""
        if box is not None:
            x0, y0, x1, y1 = (edge * self._scale for edge in box)
            # Pillow draws a border inwards, where it would cover the word.
            room = 2 * _OUTLINE
            ImageDraw.Draw(self.image).rectangle((x0 - room, y0 - room, x1 + room, y1 + room), None, RED, _OUTLINE)
            x, y = ((box[at] + box[at + 2]) / 2 * self._scale / self.image.size[at] for at in (0, 1))
            self.focus = x, y
        return self

    def label_tiles(self, values: Tensor) -> "CaptionedImage":
        """Frame each tile of a grid, and write its value in the corner. `values` is of shape (rows, columns)."""
        draw, font = ImageDraw.Draw(self.image), _font()
        height, width = self.image.height / values.shape[0], self.image.width / values.shape[1]
        for index, value in enumerate(values.flatten().tolist()):
            x, y = index % values.shape[1] * width, index // values.shape[1] * height
            draw.rectangle((x, y, x + width, y + height), outline=GREY)
            draw.text((x + 8, y + 4), f"{value:.2f}", "black", font, stroke_width=3, stroke_fill="white")
        return self


def side_by_side(panels: Sequence[CaptionedImage]) -> Image.Image:
    """Join `panels` into one picture, in a row and each under its caption, which is cut at ten lines."""
    font, widths = _font(), [max(each.image.width, _PANEL_SIDE // 2) for each in panels]
    captions = [
        [
            line
            for text in (panel.title, panel.text, *(meaning for _, meaning in panel.legend))
            for line in textwrap.wrap(text, int(width / _FONT_SIZE / 0.6))
        ][:10]
        for panel, width in zip(panels, widths, strict=True)
    ]
    line_height = _FONT_SIZE * 5 // 4
    top = 2 * _GAP + line_height * max(map(len, captions))
    *lefts, right = itertools.accumulate((width + _GAP for width in widths), initial=_GAP)
    picture = Image.new("RGB", (right, top + max(panel.image.height for panel in panels) + _GAP), "white")
    draw = ImageDraw.Draw(picture)
    for left, panel, lines in zip(lefts, panels, captions, strict=True):
        for number, line in enumerate(lines):
            draw.text((left, _GAP + number * line_height), line, "black", font)
        picture.paste(panel.image, (left, top))
        draw.rectangle((left - 1, top - 1, left + panel.image.width, top + panel.image.height), outline=GREY)
    return picture
