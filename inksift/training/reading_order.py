"""A page's words in raster order."""

Box = tuple[float, float, float, float]


def raster_text(words: list[tuple[str, Box]]) -> str:
    """Lines from top to bottom, each from left to right. A box is (left, top, right, bottom)."""
    placed, line, line_bottom = [], 0, -float("inf")
    for word, (left, top, _, bottom) in sorted(words, key=lambda pair: pair[1][1] + pair[1][3]):
        # A word is on the line if its middle is above the foot of the line's first word.
        if (top + bottom) / 2 > line_bottom:
            line, line_bottom = line + 1, bottom
        placed.append((line, left, word.strip()))
    return " ".join(word for _, _, word in sorted(placed) if word)
