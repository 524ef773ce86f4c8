"""Pages whose words, and the places of those, are known."""

import math
import random

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WORDS = "Total due Invoice 86.20 QX-40917 March balance 2025 Amount 7 net $12.75 PAID shipping 591.07 I".split()  # noqa: SIM905


class DrawnPage:
    def __init__(self, size=(1000, 1400), paper="white", seed=0):
        self.image, self.boxes, self.rng = Image.new("RGB", size, paper), [], random.Random(seed)
        self.draw = ImageDraw.Draw(self.image)

    def line(self, x, y, size, ink="black", words=4, width=1.0):
        """`words` is a text or a count. `width` squeezes the letters."""
        font = ImageFont.load_default(size)
        for word in words.split() if isinstance(words, str) else self.rng.choices(WORDS, k=words):
            mask = Image.new("L", (math.ceil(font.getlength(word)) + 2, size * 3 // 2))
            ImageDraw.Draw(mask).text((0, 0), word, 255, font)
            mask = mask.resize((round(mask.width * width), mask.height), Image.Resampling.LANCZOS)
            if x + mask.width > self.image.width:
                break
            self.image.paste(ink, (x, y), mask)
            self.boxes.append(np.add(mask.getbbox(), (x, y, x, y)))
            x += mask.width + round(size * width / 3)
        return self

    def paragraph(self, x, y, size, lines, **style):
        for row in range(lines):
            self.line(x, y + row * size * 3 // 2, size, **style)
        return self

    def add_grain(self, deviation):
        noise = np.random.default_rng(self.rng.randrange(99)).normal(0, deviation, (*self.image.size[::-1], 1))
        self.image = Image.fromarray((np.asarray(self.image) + noise).clip(0, 255).astype(np.uint8))
        return self

    def lay_on(self, ground, corner, degrees=0):
        """Puts the page on another picture, turned anticlockwise about the middle of that."""
        layer = Image.new("RGBA", ground.size)
        layer.paste(self.image, corner)
        layer = layer.rotate(degrees, Image.Resampling.BICUBIC)
        self.image = Image.alpha_composite(ground.convert("RGBA"), layer).convert("RGB")
        cos, sin, middle = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), np.divide(ground.size, 2)
        turned = [(corners(box) + corner - middle) @ [[cos, -sin], [sin, cos]] + middle for box in self.boxes]
        self.boxes = [np.concatenate([each.min(0), each.max(0)]).round().astype(int) for each in turned]
        return self


def corners(box):
    return np.array([(x, y) for x in box[::2] for y in box[1::2]])


def wood(size, seed):
    streaks = np.random.default_rng(seed).normal(0, 22, (size[1] // 40, size[0] // 3, 1)) + np.array([120, 80, 45])
    return Image.fromarray(streaks.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def find_on_sheet(sheet, box):
    """Where the sheet claims to show a `box` of the page."""
    levelled = corners(box) @ sheet._levelling[:, :2].T + sheet._levelling[:, 2]
    (x0, y0), (x1, y1) = levelled.min(0), levelled.max(0)
    panel = max(sheet._strips, key=lambda each: ((each.ys > y0) & (each.ys < y1)).sum())
    left, right = (panel.left + np.searchsorted(panel.xs, [x0, x1])).tolist()
    top, bottom = np.searchsorted(panel.ys, [y0, y1]).tolist()
    return [left, top, right, bottom]
