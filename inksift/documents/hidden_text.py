"""Finding the characters of a PDF's text layer that a person who looks at the page cannot see."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence

import numpy as np
import pypdfium2
from pypdfium2 import raw

# The longer side of the test rendering in pixels, at which small print still has a few pixels for each character.
_EDGE = 1200
# The least difference, out of 255, that a visible character makes.
_CONTRAST = 12
# A stroke through a word is thinner than this many points, and reaches at most this many line heights beyond it.
_THICKEST_STROKE, _STRUCK_BESIDE = 3, 6

Bounds = tuple[float, float, float, float]


def is_drawn(run: pypdfium2.PdfTextObj | None) -> bool:
    """Return whether the text object `run` is painted, unlike the invisible OCR text that scanners add."""
    return run is not None and raw.FPDFTextObj_GetTextRenderMode(run) != raw.FPDF_TEXTRENDERMODE_INVISIBLE


def hidden_characters(page: pypdfium2.PdfPage, text: pypdfium2.PdfTextPage) -> set[int]:
    """
    Return the indices in `text`, the text layer of `page`, of letters and digits that are covered or white on white.

    Whatever lies over a text may be transparent or clipped, so overlap alone does not decide. The page is rendered
    with and without the suspect runs, and a character is hidden if its pixels do not change. A page without suspects
    is not rendered.
    """
    suspects = list(_suspects(page))
    if not suspects:
        return set()
    with_them, bitmap = _drawn(page)
    for run in suspects:
        raw.FPDFPageObj_SetIsActive(run, False)
    is_changed = np.abs(with_them - _drawn(page)[0]).max(axis=2) >= _CONTRAST
    for run in suspects:
        raw.FPDFPageObj_SetIsActive(run, True)

    addresses = {_address(run.raw) for run in suspects}
    to_pixels = bitmap.get_posconv(page).to_bitmap
    hidden = set()
    for index in range(text.count_chars()):
        is_suspect = _address(raw.FPDFText_GetTextObject(text, index)) in addresses
        if is_suspect and chr(min(raw.FPDFText_GetUnicode(text, index), 0x10FFFF)).isalnum():
            left, bottom, right, top = text.get_charbox(index)
            xs, ys = zip(to_pixels(left, bottom), to_pixels(right, top), strict=True)
            if not is_changed[max(min(ys), 0) : max(*ys, 0) + 1, max(min(xs), 0) : max(*xs, 0) + 1].any():
                hidden.add(index)
    return hidden


def strokes(page: pypdfium2.PdfPage) -> Iterator[Bounds]:
    """Yield the bounds of the paths on `page` that are level lines, and of its annotations that strike text out."""
    for each in page.get_objects(filter=[raw.FPDF_PAGEOBJ_PATH]):
        left, bottom, right, top = bounds = _bounds(each)
        if top - bottom < _THICKEST_STROKE < right - left:
            yield bounds
    for left, bottom, right, top in _annotations(page, only=raw.FPDF_ANNOT_STRIKEOUT):
        yield left, (bottom + top) / 2, right, (bottom + top) / 2


def is_struck_out(word: Bounds, lines: Sequence[Bounds]) -> bool:
    """Return whether one of `lines` runs through the middle of `word`, and is not much longer, as a rule would be."""
    left, bottom, right, top = word
    height, middle = top - bottom, (bottom + top) / 2
    return any(
        abs((low + high) / 2 - middle) < height / 6 and start < left + height / 2 and right - height / 2 < end
        for start, low, end, high in lines
        if end - start < right - left + _STRUCK_BESIDE * height
    )


def _suspects(page: pypdfium2.PdfPage) -> Iterator[pypdfium2.PdfObject]:
    """Yield the painted text runs that are white or transparent, or under an annotation, image or filled shape."""
    objects = list(page.get_objects())
    covers = np.array([*_annotations(page), *[(np.nan,) * 4] * len(objects)]).reshape(-1, 4)
    count = len(covers) - len(objects)
    for each in reversed(objects):
        if isinstance(each, pypdfium2.PdfTextObj) and is_drawn(each):
            (left, bottom, right, top), later = _bounds(each), covers[:count].T
            widths = np.minimum(later[2], right) - np.maximum(later[0], left)
            heights = np.minimum(later[3], top) - np.maximum(later[1], bottom)
            # A ruled line or an underline crosses a text without covering it, so a thin overlap does not count.
            if _is_faint(each) or (np.minimum(widths, heights) > (min(top - bottom, right - left)) / 3).any():
                yield each
        elif each.type in (raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_SHADING) or _is_filled(each):
            covers[count], count = _bounds(each), count + 1


def _annotations(page: pypdfium2.PdfPage, only: int | None = None) -> Iterator[Bounds]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        with contextlib.ExitStack() as stack:
            stack.callback(raw.FPDFPage_CloseAnnot, annotation := raw.FPDFPage_GetAnnot(page, index))
            kind = raw.FPDFAnnot_GetSubtype(annotation)
            is_wanted = kind != raw.FPDF_ANNOT_LINK if only is None else kind == only
            if is_wanted and raw.FPDFAnnot_GetRect(annotation, box := raw.FS_RECTF()):
                yield box.left, min(box.bottom, box.top), box.right, max(box.bottom, box.top)


def _bounds(each: pypdfium2.PdfObject) -> Bounds:
    """Return an object's bounds in page space. For an object within a form, PDFium gives them in the form's space."""
    bounds, form = each.get_bounds(), each.container
    while form is not None:
        bounds, form = form.get_matrix().on_rect(*bounds), form.container
    return bounds


def _is_filled(each: pypdfium2.PdfObject) -> bool:
    fill = ctypes.c_int()
    stroke = ctypes.c_int()
    return each.type == raw.FPDF_PAGEOBJ_PATH and raw.FPDFPath_GetDrawMode(each, fill, stroke) and bool(fill.value)


def _is_faint(run: pypdfium2.PdfObject) -> bool:
    *colour, alpha = channels = [ctypes.c_uint() for _ in range(4)]
    is_known = raw.FPDFPageObj_GetFillColor(run, *channels)
    return is_known and (alpha.value < _CONTRAST or min(each.value for each in colour) > 255 - _CONTRAST)


def _drawn(page: pypdfium2.PdfPage) -> tuple[np.ndarray, pypdfium2.PdfBitmap]:
    """Render the page, and return its pixels, of shape (height, width, channels), and their bitmap."""
    bitmap = page.render(scale=_EDGE / max(page.get_size()), extra_flags=raw.FPDF_RENDER_LIMITEDIMAGECACHE)
    return bitmap.to_numpy().astype(np.int16), bitmap


def _address(pointer: object) -> int | None:
    return ctypes.cast(pointer, ctypes.c_void_p).value  # type: ignore[arg-type]
