"""Opening an electronic invoice: UN/CEFACT's CII, as in Factur-X, ZUGFeRD and XRechnung, or OASIS's UBL."""

import contextlib
from collections.abc import Generator
from typing import BinaryIO, cast

from lxml import etree
from PIL import Image

MAX_XML_BYTES = 10_000_000
# The root elements of ZUGFeRD 2, ZUGFeRD 1, a UBL invoice and a UBL credit note.
_ROOTS = ("CrossIndustryInvoice", "CrossIndustryDocument", "Invoice", "CreditNote")
_NAMESPACES = ("urn:un:unece:", "urn:ferd:", "urn:oasis:names:specification:ubl:")
_FATTURA_PA = "FatturaElettronica"
_HEAD_BYTES = 65_536


def is_invoice_xml(file: BinaryIO) -> bool:
    """Return whether `file` starts with the root element of an electronic invoice. The rest may still be damaged."""
    file.seek(0)
    parser = etree.XMLPullParser(["start"], resolve_entities=False)
    with contextlib.suppress(etree.XMLSyntaxError):
        parser.feed(file.read(_HEAD_BYTES))
    for _, root in parser.read_events():
        namespace, _, name = cast(etree._Element, root).tag.lstrip("{").rpartition("}")
        return (name in _ROOTS and namespace.startswith(_NAMESPACES)) or name == _FATTURA_PA
    return False


def parse_invoice_xml(content: bytes) -> etree._Element:
    """
    Parse an invoice's XML `content` and return its root element. No entity is resolved, and nothing is fetched.

    Raises:
        ValueError: If the XML exceeds `MAX_XML_BYTES`, is malformed, has a DOCTYPE, or is FatturaPA.
    """
    if len(content) > MAX_XML_BYTES:
        raise ValueError(f"its XML is larger than the limit of {MAX_XML_BYTES:,} bytes")
    try:
        root = etree.fromstring(content, etree.XMLParser(resolve_entities=False, remove_comments=True))
    except etree.XMLSyntaxError as error:
        raise ValueError(f"its XML is damaged: {error.msg}") from error
    if root.getroottree().docinfo.internalDTD is not None:
        raise ValueError("its XML has a DOCTYPE, which no invoice needs and whose entities are not resolved")
    if etree.QName(root).localname == _FATTURA_PA:
        raise ValueError("is an invoice in Italy's FatturaPA, which is not supported; give its PDF")
    return root


class XmlInvoice:
    """Presents an XML invoice `file` as a document of one blank page, with the same interface as `PdfPages`."""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        self._content = file.read(MAX_XML_BYTES + 1)
        parse_invoice_xml(self._content)

    def __len__(self) -> int:
        return 1

    def invoice_xmls(self) -> list[bytes]:
        """Return a list that holds the file's own content."""
        return [self._content]

    def check(self, indices: list[int]) -> Generator[None, None, None]:
        """Yield once, since the blank page has no size to check."""
        yield

    def texts(self, indices: list[int]) -> list[str]:
        """Return one empty text, since the blank page has no text layer."""
        return [""]

    def render(self, index: int) -> tuple[Image.Image, tuple[int, int], tuple[()]]:
        """Return a white image of one pixel, its size, and no words."""
        page = Image.new("RGB", (1, 1), "white")
        return page, page.size, ()
