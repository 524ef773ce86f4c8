"""Pages and their words from a PDF's text layer."""

from collections.abc import Iterator
from pathlib import Path

from ..documents.files import errors_named
from ..documents.pdf import PdfPages
from ..documents.text_layer import placed_words
from ..synthetic.canvas import LabelledPage


def read_pdf_pages(path: Path, longest_edge: int, password: str | None = None) -> Iterator[LabelledPage]:
    """
    Render a PDF one page at a time, leaving out the pages without a text layer, such as scans.

    Args:
        path: The PDF.
        longest_edge: The size in pixels of each image's longest edge.
        password: The password of an encrypted PDF.

    Yields:
        Each page with its words and their boxes.

    Raises:
        ValueError: If no page has a text layer.
    """
    found = False
    with errors_named(path), path.open("rb") as file:
        pages = PdfPages(file, password, str(path))
        list(pages.check(indices := list(range(len(pages)))))
        for index in indices:
            with pages.page(index) as page:
                bitmap = page.render(scale=longest_edge / max(page.get_size()))
                words = [(word.text, word.box) for word in placed_words(page, bitmap)]
                labelled = LabelledPage(bitmap.to_pil().convert("RGB"))
            if words:
                labelled.words.extend(words)
                found = True
                yield labelled
    if not found:
        raise ValueError(f"{path}: has no text layer")
