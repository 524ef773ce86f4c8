"""PDFs with a text layer."""

import ctypes
import io
import textwrap

import pypdfium2

FILLER = "The parties shall keep these general provisions in mind, and act in good faith towards each other. " * 2


def typed_pdf(pages, invisible=False):
    """The bytes of a PDF. Each page is a text, or a PIL image for a scan."""
    document, raw = pypdfium2.PdfDocument.new(), pypdfium2.raw
    for content in pages:
        if not isinstance(content, str):
            content.save(scan := io.BytesIO(), "PDF")
            document.import_pages(pypdfium2.PdfDocument(scan.getvalue()))
            continue
        page = document.new_page(300, 400)
        for row, text in enumerate(line for part in content.splitlines() for line in textwrap.wrap(part, 45)):
            line = raw.FPDFPageObj_NewTextObj(document, b"Helvetica", 12)
            buffer = ctypes.create_string_buffer((text + "\0").encode("utf-16-le"))
            raw.FPDFText_SetText(line, ctypes.cast(buffer, ctypes.POINTER(ctypes.c_ushort)))
            raw.FPDFPageObj_Transform(line, 1, 0, 0, 1, 20, 370 - 18 * row)
            if invisible and row:
                raw.FPDFTextObj_SetTextRenderMode(line, raw.FPDF_TEXTRENDERMODE_INVISIBLE)
            raw.FPDFPage_InsertObject(page, line)
        page.gen_content()
    document.save(file := io.BytesIO())
    return file.getvalue()
