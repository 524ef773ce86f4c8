"""Everything that happens to a page before a model sees it, as one function that a worker process can run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from PIL import Image

from ..documents.document import Document
from ..documents.recognition import page_words
from ..documents.words import Box, Word
from .ink import Ink, is_blank, page_ink
from .panels import only_panel
from .sheet import Sheet


@dataclass(frozen=True)
class PreparedPage:
    """
    A `Page` with its sheet in place of its image.

    Args:
        number: The page's number, counted from 1.
        sheet: What the model is shown, or `None` if the page is blank.
        size: The upright page's (width, height).
        words: Its words, as `page_words` gives them.
        rotation: The degrees by which it was automatically turned clockwise.
    """

    number: int
    sheet: Sheet | None
    size: tuple[int, int]
    words: tuple[Word, ...] = field(repr=False)
    rotation: int

    @property
    def nbytes(self) -> int:
        """The memory that the sheet's image holds. Pillow stores an RGB pixel in four bytes."""
        return 0 if self.sheet is None else 4 * self.sheet.image.width * self.sheet.image.height


def prepare_page(
    number: int,
    make_sheet: Callable[[Image.Image, Ink], Sheet],
    panel: Box | None,
    ocr: bool,
    document: Document,
) -> PreparedPage:
    """
    Render a page, turn it upright, and make its sheet unless it is blank.

    Args:
        number: The page's number, counted from 1.
        make_sheet: Makes the sheet from the page's image and its ink.
        panel: A box outside which the page is blanked, in pixels of the page's full size.
        ocr: Whether the recogniser may read the words of a scan.
        document: The open document.
    """
    page = document.page(number)
    image = page.image if panel is None else only_panel(page.image, panel, page.size)
    ink = page_ink(image)
    sheet = None if is_blank(ink) else make_sheet(image, ink)
    if sheet is not None:
        # The digest is cached on the sheet, so computing it here spares the model's thread the work.
        _ = sheet.digest
    words = page_words(replace(page, image=image), ocr and sheet is not None)
    return PreparedPage(number, sheet, page.size, words, page.rotation)
