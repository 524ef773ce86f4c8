"""All that happens to a page before a model sees it, as one step that a worker process can take."""

from collections.abc import Callable
from dataclasses import dataclass, field

from PIL import Image

from ..documents.document import Document
from ..documents.text_layer import Box, Word
from .ink import Ink, is_blank, page_ink
from .panels import find_panels, only_panel
from .sheet import Sheet


@dataclass(frozen=True)
class PreparedPage:
    """A `Page` with its `sheet` in place of its image. A blank page has `None`. See `find_panels` for `panels`."""

    number: int
    sheet: Sheet | None
    size: tuple[int, int]
    words: tuple[Word, ...] = field(repr=False)
    rotation: int
    panels: tuple[Box, ...] = ()

    @property
    def nbytes(self) -> int:
        return 0 if self.sheet is None else 4 * self.sheet.image.width * self.sheet.image.height


def prepare_page(
    number: int,
    make_sheet: Callable[[Image.Image, Ink], Sheet],
    band: tuple[float, float] | None,
    panel: Box | None,
    document: Document,
) -> PreparedPage:
    """Draws, turns and sifts a page, or only a `panel` or the `band` between two heights, in pixels of its size."""
    page = document.page(number)
    image = page.image if panel is None else only_panel(page.image, panel, page.size)
    if band is not None:
        top, bottom = (int(edge * image.height / page.size[1]) for edge in band)
        image = image.crop((0, max(top, 0), image.width, min(bottom + 1, image.height)))
    sheet = None if is_blank(ink := page_ink(image)) else make_sheet(image, ink)
    if sheet is not None:
        # The result is kept with the sheet, which spares the model's thread the work.
        _ = sheet.digest
    panels = find_panels(ink, page.size) if band is None else ()
    return PreparedPage(number, sheet, page.size, page.words, page.rotation, panels)
