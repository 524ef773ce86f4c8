"""Choosing pages: `3`, `[1, 3]` or `"1-3,7,10-"`."""

import operator
import re
from collections.abc import Iterable
from typing import Any

PageNumbers = int | str | Iterable[int]
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:([-\N{EN DASH}])\s*(\d{1,9})?\s*)?")


def parse_ranges(pages: Any) -> list[tuple[int, int | None]]:
    """The first and last number of each range. A last of `None` stands for the end of the document."""
    try:
        if isinstance(pages, str):
            ranges = [_parse_range(part) for part in pages.split(",")]
        else:
            numbers = map(operator.index, pages if isinstance(pages, Iterable) else [pages])
            ranges = [(number, number) for number in numbers]
    except TypeError:
        ranges = []
    if not ranges or any(first < 1 or (last is not None and last < first) for first, last in ranges):
        raise ValueError(f'pages must be numbers from 1, as in 2, [1, 3] or "1-3,7,10-", got {pages!r}')
    return ranges


def _parse_range(text: str) -> tuple[int, int | None]:
    if not (match := _RANGE.fullmatch(text)):
        raise TypeError(text)
    first, dash, last = match.groups()
    return int(first), int(last) if last else None if dash else int(first)


def choose_pages(pages: PageNumbers | None, count: int) -> list[int]:
    """The numbers that `pages` picks from `count` pages, in order and once each."""
    ranges = [(1, None)] if pages is None else parse_ranges(pages)
    if (highest := max(last or first for first, last in ranges)) > count:
        raise ValueError(f"has no page {highest}; its last is {count}")
    return sorted({number for first, last in ranges for number in range(first, (last or count) + 1)})
