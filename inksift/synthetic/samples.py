"""Made-up pages for the demo and the benchmark. `python -m inksift.synthetic.samples FILE` saves the invoice."""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

SAMPLE_ANSWERS = {"What is the invoice number?": "20417", "What is the total due?": "$86.20"}
_ITEMS = [
    ("Item", "Quantity", "Price", "Amount"),
    ("Copy paper, A4", "4", "$6.50", "$26.00"),
    ("Black ink, 250 ml", "3", "$14.40", "$43.20"),
    ("Envelopes, box of 50", "2", "$8.50", "$17.00"),
]


def draw_invoice() -> Image.Image:
    """Draw the invoice that `SAMPLE_ANSWERS` is about, as an A4 page at 150 dpi."""
    page = Image.new("RGB", (1240, 1754), "white")
    draw = ImageDraw.Draw(page)

    def write(x: int, y: int, text: str, size: int = 28, anchor: str = "la") -> None:
        draw.text((x, y), text, fill="black", font=ImageFont.load_default(size), anchor=anchor)

    write(110, 120, "INVOICE", size=72)
    write(1130, 140, "Example Stationery Ltd", size=34, anchor="ra")
    for row, line in enumerate(["Invoice number: 20417", "Date: 3 March 2025", "Bill to: Sample Print Shop"]):
        write(110, 320 + 50 * row, line)
    for row, (item, *numbers) in enumerate(_ITEMS):
        write(110, 600 + 70 * row, item)
        for right, number in zip((700, 910, 1130), numbers, strict=True):
            write(right, 600 + 70 * row, number, anchor="ra")
    for y in (652, 870):
        draw.line((110, y, 1130, y), fill="black", width=2)
    write(1130, 900, "Total due: $86.20", size=36, anchor="ra")
    write(110, 1560, "Please pay within 30 days. Thank you for your order.", size=24)
    return page


def draw_receipt() -> Image.Image:
    """Draw a cafe's receipt with two items, tax and a total."""
    lines = ["Example Corner Cafe", "12 Sample Street, Exampleton", "", "Date: 21/03/2025 09:41", ""]
    lines += ["Coffee\t3.20", "Cheese roll\t4.80", "", "Subtotal\t8.00", "Tax\t0.80", "TOTAL\t8.80", "Cash\t10.00"]
    return _typed([*lines, "Change\t1.20", "", "Thank you"], (620, 960), margin=60)


def draw_letter() -> Image.Image:
    """Draw a short business letter, as an A4 page at 150 dpi."""
    lines = [
        "Example Stationery Ltd",
        "",
        "Dear customer,",
        "",
        "Thank you for your order of paper, ink and envelopes.",
    ]
    return _typed(
        [*lines, "It leaves our warehouse on Friday.", "", "Yours faithfully,", "The sales team"],
        (1240, 1754),
        margin=110,
    )


def _typed(lines: list[str], size: tuple[int, int], margin: int) -> Image.Image:
    """Draw `lines` on a white page of `size` (width, height). Text after a tab is aligned to the right."""
    page, font = Image.new("RGB", size, "white"), ImageFont.load_default(30)
    for row, line in enumerate(lines):
        for text, x, anchor in zip(line.split("\t"), (margin, size[0] - margin), ("la", "ra"), strict=False):
            ImageDraw.Draw(page).text((x, margin + 54 * row), text, "black", font, anchor)
    return page


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    destination.parent.mkdir(parents=True, exist_ok=True)
    draw_invoice().save(destination)
