"""The question drawn above the page, as Pix2Struct has it: the paper's rival to ViLMA."""

import textwrap

from PIL import Image, ImageDraw, ImageFont

_LINE_CHARACTERS = 60


def add_question_header(page: Image.Image, question: str) -> Image.Image:
    """The print scales with the page's width, so that it is as legible after any resizing."""
    size = max(page.width // 36, 8)
    font, margin = ImageFont.load_default(size), size // 2
    lines = textwrap.wrap(question, _LINE_CHARACTERS)
    line_height = size * 5 // 4
    height = len(lines) * line_height + 2 * margin
    width = max([page.width, *(int(font.getlength(line)) + 2 * margin for line in lines)])
    result = Image.new("RGB", (width, height + page.height), "white")
    result.paste(page, (0, height))
    for index, line in enumerate(lines):
        ImageDraw.Draw(result).text((margin, margin + index * line_height), line, fill="black", font=font)
    return result
