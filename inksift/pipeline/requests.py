"""From the dicts that a pipeline is called with to the pages that it reads."""

import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any

from PIL import Image

from ..processing.page_numbers import parse_ranges
from ..processing.pages import PageSource, open_document
from ..processing.prompts import check_question
from ..sifting.ink import is_blank

Request = Mapping[str, Any]


def checked(request: Any) -> Request:
    if not isinstance(request, Mapping) or request.get("image") is None or request.get("question") is None:
        raise ValueError('give an image and a question, or dicts with the keys "image" and "question"')
    check_question(request["question"])
    return {"image": request["image"], "question": request["question"]} | document_settings(request)


def document_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `pages`, `password` and `rotate` that are set, checked and comparable."""
    settings = {name: given[name] for name in ("pages", "password", "rotate") if given.get(name) is not None}
    if "pages" in settings:
        settings["pages"] = ",".join(f"{first}-{last or ''}" for first, last in parse_ranges(settings["pages"]))
    if not isinstance(settings.get("password", ""), str):
        raise ValueError("password must be text")
    if settings.get("rotate", 0) not in range(-270, 361, 90):
        raise ValueError(f"rotate must be 0, 90, 180 or 270, got {settings['rotate']!r}")
    return settings


def by_document(requests: list[Request]) -> Iterator[list[Request]]:
    """Runs of neighbours that read the same pages."""

    def identity(request: Request) -> object:
        image = request["image"]
        # Comparing PIL images would decode them before their size has been checked.
        return os.fspath(image) if isinstance(image, str | os.PathLike) else id(image), document_settings(request)

    return (list(group) for _, group in itertools.groupby(requests, identity))


def pages_to_read(source: PageSource, rotate: int = 0, **settings: Any) -> Iterator[tuple[int, Image.Image, bool]]:
    """Each chosen page that is not blank, with its number, and whether it is the only one chosen."""
    with open_document(source, **settings) as document:
        document.check()
        for number in document.numbers:
            if not is_blank(page := document.render(number)):
                yield number, page.rotate(-rotate, expand=True) if rotate else page, len(document.numbers) == 1
