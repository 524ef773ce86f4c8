"""Drawing maps over a page."""

import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

RED, BLUE, ORANGE, GREY = (215, 25, 28), (0, 114, 178), (240, 160, 0), (90, 90, 90)
WHITE = (255, 255, 255)
Color = tuple[int, int, int]

_PANEL_SIDE = 1200
_GAP = 24
_FONT_SIZE = 28


def _font() -> ImageFont.FreeTypeFont:
    # Pillow's own has hardly more than ASCII.
    return ImageFont.truetype(Path(__file__).with_name("caption-font.ttf"), _FONT_SIZE)


class CaptionedImage:
    """A copy of a page to draw on, with a title and a plain sentence."""

    def __init__(self, page: Image.Image, title: str, text: str = "") -> None:
        self._scale = _PANEL_SIDE / max(page.size)
        width, height = (max(round(side * self._scale), 1) for side in page.size)
        self.image, self.title, self.text = page.resize((width, height), Image.Resampling.LANCZOS), title, text
        # What each colour means, and the middle of the box as shares of the width and the height.
        self.legend: list[tuple[Color, str]] = []
        self.focus: tuple[float, float] | None = None

    def tint(self, strength: Tensor, color: Color, meaning: str = "", opacity: float = 0.45) -> "CaptionedImage":
        """`strength` covers the page, (rows, columns), from 0 to 1. A `meaning` goes into the legend."""
        self.legend += [(color, meaning)] * bool(meaning)
        mask = Image.fromarray((strength.float() * 255 * opacity).byte().cpu().numpy())
        self.image.paste(color, mask=mask.resize(self.image.size, Image.Resampling.NEAREST))
        return self

    def outline(self, box: Sequence[int] | None) -> "CaptionedImage":
        """`box` is in the page's pixels."""
        if box is not None:
            ImageDraw.Draw(self.image).rectangle([edge * self._scale for edge in box], outline=RED, width=4)
            x, y = ((box[at] + box[at + 2]) / 2 * self._scale / self.image.size[at] for at in (0, 1))
            self.focus = x, y
        return self

    def label_tiles(self, values: Tensor) -> "CaptionedImage":
        """Frames each tile and writes its value, from (rows, columns), in a corner."""
        draw, font = ImageDraw.Draw(self.image), _font()
        height, width = self.image.height / values.shape[0], self.image.width / values.shape[1]
        for index, value in enumerate(values.flatten().tolist()):
            x, y = index % values.shape[1] * width, index // values.shape[1] * height
            draw.rectangle((x, y, x + width, y + height), outline=GREY)
            draw.text((x + 8, y + 4), f"{value:.2f}", "black", font, stroke_width=3, stroke_fill="white")
        return self


def side_by_side(panels: Sequence[CaptionedImage]) -> Image.Image:
    """The panels in a row, under their captions."""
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
