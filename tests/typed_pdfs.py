"""PDFs with a text layer."""

import ctypes
import io
import textwrap

import pikepdf
import pypdfium2

COLUMNS = (40, 200, 320, 410, 500)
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


def laid_out_pdf(*pages, over="", attached=(), character_map=None):
    """
    The bytes of an A4 PDF. In each page's text, a `|` starts the next of five columns. `over` is drawn last, and may
    show the white pictures /Opaque and /Clear. A `character_map` gives the text layer other letters than are drawn.
    """
    pdf, name = pikepdf.new(), pikepdf.Name
    font = pikepdf.Dictionary(
        Type=name.Font, Subtype=name.Type1, BaseFont=name.Helvetica, Encoding=name.WinAnsiEncoding
    )
    if character_map:
        pairs = "".join(f"<{ord(drawn):02x}> <{ord(told):04x}>\n" for drawn, told in character_map.items())
        font.ToUnicode = pdf.make_stream(
            f"begincmap {len(character_map)} beginbfchar {pairs} endbfchar endcmap".encode()
        )

    def picture(level, **more):
        size = {"Width": 1, "Height": 1, "BitsPerComponent": 8}
        return pdf.make_stream(bytes([level]), Subtype=name.Image, ColorSpace=name.DeviceGray, **size, **more)

    for text in pages:
        page = pdf.add_blank_page(page_size=(595, 842))
        pictures = {"/Opaque": picture(255), "/Clear": picture(255, SMask=picture(0))}
        page.Resources = pikepdf.Dictionary(Font={"/F": font}, XObject=pictures)
        cells = (
            f"BT /F 10 Tf {COLUMNS[at]} {800 - 14 * row} Td <{cell.strip().encode('cp1252').hex()}> Tj ET"
            for row, line in enumerate(text.strip().splitlines())
            for at, cell in enumerate(line.split("|"))
        )
        page.Contents = pdf.make_stream("\n".join([*cells, over]).encode())
    for at, content in enumerate(attached):
        pdf.attachments[f"attached-{at}.xml"] = pikepdf.AttachedFileSpec(pdf, content)
    pdf.save(file := io.BytesIO())
    return file.getvalue()
