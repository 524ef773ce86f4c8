"""What scanners, faxes and cameras do to a page."""

import io
import random

import cv2
import numpy as np
from PIL import Image

from .canvas import Box, LabelledPage


def add_wear(page: LabelledPage, rng: random.Random) -> LabelledPage:
    """
    Blur, tilt, shade and compress a page. Three in ten stay clean, as pages from a PDF are.

    Args:
        page: A page with an RGB image.
        rng: The source of all random choices.

    Returns:
        The worn page, whose boxes have moved with its print.
    """
    (kind,) = rng.choices(["clean", "scan", "fax", "photo"], weights=[3, 4, 2, 1])
    if kind == "clean":
        return page
    noise, (width, height) = np.random.default_rng(rng.getrandbits(32)), page.image.size

    def clouds(detail: int) -> np.ndarray:
        """Smooth noise from about 0 to 1, (height, width)."""
        return cv2.resize(noise.random((detail, detail), np.float32), (width, height), interpolation=cv2.INTER_CUBIC)

    pixels = cv2.GaussianBlur(np.asarray(page.image.convert("L"), np.float32), (0, 0), rng.uniform(0.3, 0.9))
    if kind == "photo":
        pixels = (pixels * rng.uniform(0.6, 0.9) + 25) * (1 - rng.uniform(0, 0.35) * clouds(4))
        margin, background = int(rng.uniform(0.05, 0.2) * width), rng.randint(20, 150)
        corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
        moved = corners + margin + noise.normal(0, 0.012 * width, (4, 2))
        transform = cv2.getPerspectiveTransform(corners, moved.astype(np.float32))
    else:
        if kind == "fax":
            pixels = 255 * (pixels + 22 * clouds(300) + 20 * clouds(6) > rng.uniform(195, 230)).astype(np.float32)
        else:
            pixels = (255 - (255 - pixels) * (1 - rng.uniform(0, 0.5) * clouds(40))) * rng.uniform(0.9, 1)
        margin, background = 0, 255
        transform = np.vstack([cv2.getRotationMatrix2D((width / 2, height / 2), rng.gauss(0, 0.5), 1), [0, 0, 1]])
    size = width + 2 * margin, height + 2 * margin
    warped = cv2.warpPerspective(pixels.clip(0, 255).astype(np.uint8), transform, size, borderValue=[background])
    Image.fromarray(warped).save(compressed := io.BytesIO(), "JPEG", quality=rng.randint(40, 90))

    def move(box: Box) -> Box:
        points = cv2.perspectiveTransform(np.array([[(x, y) for x in box[::2] for y in box[1::2]]], float), transform)
        (left, top), (right, bottom) = points[0].min(0).tolist(), points[0].max(0).tolist()
        return left, top, right, bottom

    words = [(word, move(box)) for word, box in page.words]
    questions = {text: label._replace(box=label.box and move(label.box)) for text, label in page.questions.items()}
    return LabelledPage(Image.open(compressed), words, questions, page.line_items)
