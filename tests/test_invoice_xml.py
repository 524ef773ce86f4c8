"""Invoices that come as XML, bare or attached to a PDF."""

from decimal import Decimal

import pytest

import inksift
from inksift.documents.invoice_xml import MAX_XML_BYTES

from .extracting import extract, sources, values
from .made_up_invoices import IBAN, ITEMS, ROWS, VALUES, cii_xml, invoice_page, ubl_xml
from .scripted_reader import Scripted
from .typed_pdfs import laid_out_pdf

XMLS = {"factur-x": cii_xml(), "zugferd-1": cii_xml(is_first=True), "ubl": ubl_xml()}


@pytest.mark.parametrize("xml", XMLS.values(), ids=XMLS)
def test_xml_gives_the_record_bare_or_attached(xml):
    utf_16 = xml.decode().replace("UTF-8", "UTF-16").encode("utf-16")
    for file in (xml, utf_16, laid_out_pdf(invoice_page(), attached=[b"<other/>", xml])):
        record = extract(file, script={})
        assert (values(record), record["review"], sources(record)) == (VALUES | {"items": ROWS}, [], {"xml"})
    assert record["fields"]["total"]["box"][0] > 400


def test_a_credit_note_is_known_by_its_code_or_its_title():
    titled = laid_out_pdf(invoice_page().replace("Beträge in", "Gutschrift\nBeträge in"))
    assert all(values(extract(each))["credit_note"] for each in (cii_xml(kind=381), ubl_xml("CreditNote"), titled))
    mentioned = invoice_page(items=[*ITEMS, ("Gutschrift", 1, "-5.00")])
    assert values(extract(laid_out_pdf(mentioned)))["credit_note"] is False


def test_a_total_of_the_xml_that_the_page_lacks_is_flagged():
    record = extract(laid_out_pdf(invoice_page(), attached=[cii_xml(total="9448.71")]))
    assert "the XML has it, but the pages do not" in record["fields"]["total"]["doubts"]


def test_bad_xml_is_refused_alone_and_passed_over_in_a_pdf(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("secret")
    doctype = f'<!DOCTYPE Invoice [<!ENTITY x SYSTEM "{secret.as_uri()}">]>'.encode()
    bad = {
        "has a DOCTYPE": doctype + ubl_xml().replace(b"471102", b"&x;"),
        "is damaged": ubl_xml()[:-40],
        "is larger than the limit": ubl_xml() + b" " * MAX_XML_BYTES,
    }
    for cause, xml in bad.items():
        (file := tmp_path / "bad.xml").write_bytes(xml)
        with pytest.raises(ValueError, match=f"bad.xml: its XML {cause}"):
            extract(file)
        assert sources(extract(laid_out_pdf(invoice_page(), attached=[xml]))) == {"text"}
    with pytest.raises(ValueError, match="only extract reads it"):
        inksift.pipeline(Scripted({}))(ubl_xml(), "What is the total?")


@pytest.mark.parametrize(
    ("xml", "name", "value", "is_flagged"),
    [
        (cii_xml(kind=503), "credit_note", True, False),
        (cii_xml(kind=389), "issuer", VALUES["issuer"], True),
        (ubl_xml().replace(b"2020 51", b"2020 52"), "iban", "DE02120300000000202052", True),
        (ubl_xml().replace(IBAN.encode(), b"12345678"), "iban", None, False),
        (
            ubl_xml().replace(b"</Invoice>", b"<InvoiceLine><Note>Thanks</Note></InvoiceLine></Invoice>"),
            "items",
            ROWS,
            False,
        ),
        (
            ubl_xml().replace(
                b"</Legal", b"<PrepaidAmount>1000</PrepaidAmount><PayableAmount>448.71</PayableAmount></Legal"
            ),
            "amount_due",
            Decimal("448.71"),
            False,
        ),
        (
            cii_xml().replace(
                b"<SpecifiedTradePaymentTerms>",
                b"<SpecifiedTradePaymentTerms><DueDateDateTime><DateTimeString>20240311</DateTimeString></DueDateDateTime>"
                b"<ApplicableTradePaymentDiscountTerms/></SpecifiedTradePaymentTerms><SpecifiedTradePaymentTerms>",
            ),
            "due_date",
            VALUES["due_date"],
            False,
        ),
    ],
    ids=["code 503", "self-billed", "bad IBAN", "domestic account", "note", "prepaid", "discount's date"],
)
def test_what_is_unusual_in_xml(xml, name, value, is_flagged):
    record = extract(xml, script={})
    assert (values(record)[name], record["review"]) == (value, [name] * is_flagged)


def test_fatturapa_is_refused_by_name():
    with pytest.raises(ValueError, match="FatturaPA"):
        extract(b'<p:FatturaElettronica xmlns:p="urn:example"/>')
