"""The fields that a page's words give, and files that hold several documents."""

import datetime
import string
from decimal import Decimal

import numpy as np
import pydantic
import pypdfium2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

import inksift
from inksift.answering.printed import find_printed
from inksift.documents.document import open_document
from inksift.documents.words import Word
from inksift.extraction.row_text import parse_rows, rows_as_text
from inksift.extraction.schema import load_schema
from inksift.sifting.ink import page_ink
from inksift.sifting.panels import find_panels

from .extracting import extract, sources, values
from .made_up_invoices import CAPTIONS, IBAN, ITEMS, PARTIES, ROWS, SELLER_VAT, VALUES, invoice_page, ubl_xml
from .scripted_reader import Attentive, marked_page
from .typed_pdfs import FILLER, laid_out_pdf


def scanned(pdf):
    """The pages of `pdf` as pictures of 150 dpi."""
    return [page.render(scale=150 / 72).to_pil().convert("RGB") for page in pypdfium2.PdfDocument(pdf)]


def short_invoice(*lines, over="", **kwargs):
    head = (
        "Beispiel Handel GmbH\nLindenweg 1, 12345 Musterstadt\n\nInvoice number:|471102\nInvoice date:|14 March 2024\n"
    )
    return laid_out_pdf("\n".join([head, *lines, "", FILLER[:100]]), over=over, **kwargs)


@pytest.mark.parametrize("locale", CAPTIONS)
def test_a_text_layer_gives_the_record_in_six_languages(locale):
    record = extract(laid_out_pdf(invoice_page(locale)))
    assert (values(record), record["review"], sources(record)) == (VALUES | {"items": ROWS}, [], {"text"})


def test_values_stand_under_their_captions_too_and_a_user_s_field_has_its_label():
    schema = {"extends": "invoice", "fields": {"room": {"type": "identifier", "label": "Zimmer-Nr."}}}
    page = "Beispiel Hotel GmbH\n\n\nRechnung Nr.|Zimmer Nr|Datum\n0042|17b|14.03.2024\n\n"
    page += "Netto|MwSt|Endbetrag\n100,00|7,00|107,00"
    found = values(extract(laid_out_pdf(page), schema))
    assert [found[name] for name in ("invoice_number", "room", "net", "tax", "total")] == ["0042", "17b", 100, 7, 107]


def test_a_model_of_an_invoice_gets_the_captions_of_its_fields_names():
    class Invoice(pydantic.BaseModel):
        invoice_number: str
        total: Decimal

    for file in (laid_out_pdf(invoice_page()), ubl_xml()):
        assert values(extract(file, Invoice)) == {"invoice_number": "471102", "total": VALUES["total"]}


@pytest.mark.parametrize("account", [IBAN, SELLER_VAT])
def test_an_account_is_never_the_invoice_s_number(account):
    record = extract(laid_out_pdf(invoice_page(number=account)), "invoice", {"invoice number": account})
    assert (values(record)["invoice_number"], "invoice_number" in record["review"]) == (None, True)


def test_the_model_is_asked_only_for_what_has_one_piece_of_evidence():
    reader = Attentive(PARTIES)
    record = inksift.pipeline(reader, compression="focus").extract(laid_out_pdf(invoice_page()), "invoice")
    assert values(record) == VALUES and "What is the Rechnungsnummer?" in reader.asked
    assert not any(word in question for question in reader.asked for word in ("betrag", "total", "IBAN", "tax"))


@pytest.mark.parametrize("said", ["", "471120"])
def test_a_caption_alone_gives_its_value_with_a_flag(said):
    field = extract(laid_out_pdf(invoice_page()), script={"Rechnungsnummer": said})["fields"]["invoice_number"]
    assert (field["value"], field["source"], len(field["doubts"])) == ("471102", "text", 1)


def test_a_scan_s_words_give_the_record():
    record = extract(scanned(laid_out_pdf(invoice_page("en_US"))), locale="en_US")
    assert (values(record), record["review"], sources(record)) == (VALUES | {"items": ROWS}, [], {"ocr"})


@pytest.mark.parametrize(
    "file",
    [
        short_invoice("Total|$240.00", over="q 0 0 595 60 re W n BT /F 10 Tf 40 500 Td (Grand total $199.00) Tj ET Q"),
        short_invoice("Grand total|$240.00", character_map={"0": "0", "2": "7"}),
        short_invoice("Grand total", over="BT /F 10 Tf 2 Tc 200 716 Td ($240.00) Tj ET"),
        short_invoice("Grand total", over="BT /F 10 Tf 200 716 Td ($240) Tj /F 6 Tf 4 Ts (1) Tj ET"),
        short_invoice("Grand total|$300.00|$240.00", over="198 719 m 240 719 l S"),
    ],
    ids=["clipped", "swapped digits", "letter spacing", "footnote", "struck out"],
)
def test_the_total_is_what_the_pixels_show(file):
    assert values(extract(file, "invoice"))["total"] == 240


@pytest.mark.parametrize(
    ("lines", "name", "value"),
    [
        (["Subtotal|240.00", "CGST 9%|21.60", "SGST 9%|21.60", "Total|283.20"], "tax", Decimal("43.20")),
        (["Steel|240.00", "CGST 9%|21.60", "SGST 9%|21.60", "Round off|0.80", "Total|284.00"], "net", 240),
        (["Invoice total|475.00", "Deposit|400.00", "Amount due|75.00"], "total", 475),
        (["Invoice total|475.00", "Deposit|400.00", "Amount due|75.00"], "amount_due", 75),
        (["Total|218.50", "Includes GST of|28.50"], "tax", Decimal("28.50")),
        (["Potatoes|4.320 KGS|12.00", "Total|12.00"], "currency", None),
        (["Your VAT number:|" + SELLER_VAT, "Total|12.00"], "vat_number", None),
        (["Förfallodatum:|2024-04-18", "Att betala|12,00"], "due_date", datetime.date(2024, 4, 18)),
        (["Due date:|15/06/55", "Total|12.00"], "due_date", datetime.date(1955, 6, 15)),
    ],
)
def test_a_value_that_is_easily_mistaken(lines, name, value):
    assert values(extract(short_invoice(*lines), "invoice"))[name] == value


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (["Due date:|on receipt", "Total|12.00"], "due_date"),
        (["Settle it until 18 April 2024", "Total|12.00"], "due_date"),
        (["Net amount|100.00", "Total|119.00"], "tax"),
        (["Net amount|100.00", "Tax amount|19.00", "Grand total|129.00"], "total"),
        (["Due date:|1403/12/24", "Total|12.00"], "due_date"),
    ],
)
def test_a_blank_or_a_value_that_the_page_speaks_against_is_flagged(lines, name):
    assert name in extract(short_invoice(*lines), "invoice")["review"]


ITEM_LINES = ["Description|Qty|Price|Total", "Logo|1|100.00|100.00", "Cards|1|100.00|100.00", "Site|2|100.00|200.00"]


def test_the_items_column_does_not_give_its_heading_s_field():
    record = extract(short_invoice(*ITEM_LINES, "Subtotal|||400.00", "Tax|||10%", "Total|||440.00"), script={})
    assert values(record)["total"] == 440
    page = ["Date|Description|Amount", "20 May 2024|Filing fee|45.00", "", "Sent 31 May 2024", FILLER[:100]]
    assert values(extract(laid_out_pdf("\n".join(page))))["date"] is None


@pytest.mark.parametrize(
    ("lines", "is_flagged"),
    [
        (["Levy|||44.00", "Total|||444.00"], True),
        (["Charity discount|||-40.00", "Final total|||360.00"], True),
        (["Deposit|||40.00", "Balance due|||360.00"], False),
    ],
)
def test_a_total_that_turns_into_a_later_one_is_flagged_although_the_model_and_the_items_agree(lines, is_flagged):
    record = extract(short_invoice(*ITEM_LINES, "", "", "", "Total|||400.00", *lines), script={"otal": "400.00"})
    assert ("total" in record["review"]) == is_flagged


@pytest.mark.parametrize("sign", ["RM", "kr.", "Rs.", "EUR"])
@pytest.mark.parametrize("change", ["4.70", "4.70-", "-4.70"])
def test_a_receipt_s_total_is_found_past_a_column_of_currency_signs_and_borne_out_by_the_change(sign, change):
    lines = [f"Total|{sign}|5.30", f"Cash|{sign}|10.00", f"Change|{sign}|{change}"]
    record = extract(short_invoice(*lines), "receipt", {})
    assert values(record)["total"] == Decimal("5.30") and "total" not in record["review"]


def test_amounts_that_add_up_by_chance_against_the_printed_tax_are_no_evidence():
    card = ["Item|Tax", "Balance before|1.90", "Balance after|31.40", "Top-up|29.50", "Fee|0.50"]
    record = extract(short_invoice(*card, "Total|30.00", "GST|0.00"), "receipt", {})
    assert values(record)["total"] == 30


def test_the_sum_that_bears_out_a_total_bears_out_its_currency():
    lines = ["Subtotal|€400.00", "VAT|€76.00", "Total|€476.00"]
    record = extract(short_invoice(*lines), "invoice", {})
    assert values(record)["currency"] == "EUR" and "currency" not in record["review"]


def test_a_tax_that_no_net_completes_is_flagged_although_the_model_agrees():
    lines = ["Description|Without", "|VAT", "Hosting|3.89", "", "", "", "Total|34.73"]
    assert "tax" in extract(short_invoice(*lines), "invoice", {"tax": "3.89"})["review"]


def test_a_figure_under_a_heading_s_unit_belongs_to_that_heading():
    lines = ["Rate|Tax (in euros, rounded to the cent)", "Standard||0.30"]
    assert values(extract(short_invoice("Total|5.30", "", *lines), "invoice", {}))["tax"] == Decimal("0.30")


def test_two_items_above_the_tax_s_caption_are_not_the_net_and_the_tax():
    lines = ["Accounts|1,440.00", "Return|400.00", "Subtotal|1,840.00", "VAT|not charged"]
    assert values(extract(short_invoice(*lines), "invoice", {}))["tax"] is None


def test_a_row_that_names_its_rate_of_tax_is_an_item():
    table = ["Description|Qty|Price|Taxes|Amount", "Chair|8|120.00|VAT 20%|960.00", "Table|2|310.00|VAT 20%|620.00"]
    record = extract(short_invoice(*table, "Subtotal||||1,580.00", "VAT 20%||||316.00", "Total||||1,896.00"))
    assert [row["amount"] for row in values(record)["items"]] == [960, 620]


def letter(*head):
    rest = ["Invoice number:|471102", "Invoice date:|14 March 2024", *ITEM_LINES, "Total|||400.00", FILLER[:100]]
    return laid_out_pdf("\n".join([*head, "", "", "", *rest]))


SELLER = ["Atelier Morgenrot", "Lindenweg 3", "04109 Leipzig"]


@pytest.mark.parametrize(
    "addressee",
    [
        *(["Bayside Ltd", "14 Esplanade", town] for town in ("Brighton VIC 3186", "903 26 Umea", "4450-718 Porto")),
        ["To:", "Bayside Ltd"],
        ["Bill to", "Accounts team", "Bayside Ltd"],
        ["Bill to:|Bayside Ltd, PO Box 4412"],
    ],
)
@pytest.mark.parametrize("said", ["Bayside Ltd", "Bayside", "Invoice number", "04109 Leipzig"])
def test_the_model_makes_no_issuer_of_the_buyer_a_caption_or_an_address(addressee, said):
    record = extract(letter(*SELLER, "", *addressee), "invoice", {"issued": said})
    assert (values(record)["issuer"], values(record)["buyer"]) == ("Atelier Morgenrot", "Bayside Ltd")
    assert "issuer" in record["review"]


def test_the_model_bears_out_a_name_whose_legal_form_it_leaves_out():
    issuer = extract(short_invoice("Total|12.00"), "invoice", {"issued": "Beispiel Handel"})["fields"]["issuer"]
    assert (issuer["value"], "doubts" in issuer) == ("Beispiel Handel GmbH", False)
    assert "issuer" in extract(short_invoice("Total|12.00"), "invoice", {"issued": "Beispiel"})["review"]


def test_a_missing_buyer_and_an_issuer_beside_another_address_are_flagged():
    assert "buyer" in extract(letter(*SELLER), "invoice", {})["review"]
    both = letter(
        "Bakkerij De Molen|||Studio Veldkamp", "Dorpsstraat 5|||Kanaalweg 21", "7511 AB Enschede|||3526 KL Utrecht"
    )
    assert "issuer" in extract(both, "invoice", {"issued": "Bakkerij De Molen"})["review"]


def test_an_item_s_figures_are_read_and_never_guessed():
    table = ["Description|Code|Qty|Discount|Amount", "Fries|20041000|6|10%|54.00", "Peas|07102100|2||8.00"]
    rows = values(extract(short_invoice(*table, "||||62.00", "Rounding|||0.00", "Total||||62.00")))["items"]
    assert [tuple(row.values()) for row in rows] == [("Fries", 6, None, 54), ("Peas", 2, None, 8)]


@pytest.mark.parametrize("at", [0, 1])
def test_a_description_wraps_above_or_below_its_figures(at):
    lines = ["Description|Qty|Price|Amount"]
    for words, figures in (
        (["Carbon filter,", "pack of two"], "|4|45.00|180.00"),
        (["Service", "visit"], "|1|60.00|60.00"),
    ):
        words[at] += figures
        lines += [*words, ""]
    rows = values(extract(short_invoice(*lines, "Total|||240.00")))["items"]
    assert [row["description"] for row in rows] == ["Carbon filter, pack of two", "Service visit"]


def test_rows_run_over_pages_and_are_checked():
    first, second = invoice_page().split("Bun|")
    header = "Bezeichnung|Menge|Einzelpreis|Gesamt"
    record = extract(laid_out_pdf(first + "||Übertrag|6,20", f"{header}\n||Übertrag|6,20\nBun|{second}"))
    assert (values(record)["items"], record["review"]) == (ROWS, [])
    for old, new, doubt in (("Bun|10|", "Bun|11|", "row 2 breaks the rule"), ("Bun|10|120,50|1.205,00", "", "no sum")):
        assert extract(laid_out_pdf(invoice_page().replace(old, new)))["fields"]["items"]["doubts"][0].startswith(
            doubt
        )


@given(st.lists(st.tuples(st.sampled_from(["Tea", "Bun; 2.50 l"]), st.decimals(-999, 999, places=3)), max_size=5))
def test_rows_are_read_back_as_they_are_taught(pairs):
    spec = load_schema("invoice-items").fields["items"]
    rows = [{"description": name, "quantity": None, "unit_price": price, "amount": price} for name, price in pairs]
    assert parse_rows(rows_as_text(rows, spec), False, spec, None) == rows


COVERS = {
    "a picture": "q 200 0 0 30 150 790 cm /Opaque Do Q",
    "a white box": "1 g 150 790 200 30 re f",
    "a patch on one digit": "1 g 211 798 6 11 re f",
}


@pytest.mark.parametrize("cover", COVERS.values(), ids=COVERS)
def test_covered_text_is_absent(cover):
    file = laid_out_pdf(f"Total|1234.50\n\n\n{FILLER[:110]}\n{FILLER[:50]}", over=cover)
    with open_document(file) as document:
        text, words = document.texts([1])[0], [word.text for word in document.page(1).words]
    assert "Total" in text and "1234" not in text and "1234.50" not in words
    total = extract(file, {"total": "amount"}, {"total": "$1,284.50"})["fields"]["total"]
    assert (total["value"], total["source"]) == (Decimal("1284.50"), "model")


def test_text_under_a_clear_picture_or_over_a_patch_is_there():
    over = "q 595 0 0 842 0 0 cm /Clear Do Q 1 g 190 795 90 20 re f BT /F 10 Tf 40 700 Td (white) Tj ET "
    with open_document(laid_out_pdf("Total|1234.50", over=over + "0 g BT 200 800 Td (1284.50) Tj ET")) as document:
        assert [word.text for word in document.page(1).words] == document.texts([1])[0].split() == ["Total", "1284.50"]


@pytest.mark.parametrize("shift", [3, 9, 17, 0xE000])
def test_gibberish_is_absent(shift):
    letters = {each: chr(ord("a") + (at % 26 + shift) % 26) for at, each in enumerate(string.ascii_letters)}
    codes = {each: chr(ord(each) + shift) for each in string.ascii_letters + string.digits}
    file = laid_out_pdf(invoice_page(), character_map=letters if shift < 26 else codes)
    with open_document(file) as document:
        assert (document.texts([1]), document.page(1).words) == ([""], ())


@pytest.mark.parametrize(
    ("answer", "printed", "found"),
    [
        ("$12,345.60", "$12,345.00", None),
        ("INV-2024-000187", "INV-2024-000137", None),
        ("1,284.50", "-1,284.50", None),
        ("-86.20", "86.20", None),
        ("86.20", "Total:86.20-", None),
        ("-86.20", "\u221286.20", "-86.20"),
        ("1,874", "(1,874)", "1,874"),
        ("4471", "INV-4471", "4471"),
        ("12 Lindenwag", "12 Lindenweg", "12 Lindenweg"),
    ],
)
def test_the_text_layer_changes_no_digit_and_no_sign(answer, printed, found):
    result = find_printed(answer, [Word(each, (0, 0, 9, 9)) for each in printed.split()])
    assert (result and result.text) == found


def test_two_invoices_in_one_pdf_get_a_record_each():
    file = laid_out_pdf(invoice_page(), "Seite 2 der Bedingungen " * 6, invoice_page(number="471103", items=ITEMS[:1]))
    record = extract(file)
    assert [
        (
            each["pages"],
            values(each)["invoice_number"],
            values(each)["total"],
            len(values(each)["items"]),
            each["review"],
        )
        for each in record["documents"]
    ] == [([1, 2], "471102", VALUES["total"], 3, []), ([3], "471103", Decimal("7.38"), 1, [])]
    assert values(record) == values(record["documents"][0]) and "total" in record["review"]
    assert "documents" not in extract(laid_out_pdf(invoice_page(), invoice_page()), "invoice")


def test_two_invoices_on_one_page_are_flagged():
    page = "Rechnungsnummer 17||Rechnungsnummer 18\nGesamtbetrag 10,00||Gesamtbetrag 20,00"
    record = extract(laid_out_pdf(page), "invoice", {"invoice number": "17", "total": "20,00"})
    assert {"invoice_number", "total"} <= set(record["review"])


SCAN = {"invoice number": "471102", "invoice date": "04.03.2024", "subtotal": "", "total": "119,00 €"}


@pytest.mark.parametrize(
    ("said", "name", "value", "is_flagged"),
    [
        ({}, "date", datetime.date(2024, 3, 4), True),
        ({"tax amount": "19%"}, "tax", None, True),
        ({"total": "549910", "net amount": "100,00"}, "total", None, True),
        ({"order number": "471102"}, "order_number", None, False),
        ({"due date": "04.03.2024"}, "due_date", None, False),
        ({"net amount": "100,00", "tax amount": "19,00"}, "tax", 19, False),
    ],
)
def test_the_model_s_value_is_flagged_or_dropped_unless_something_bears_it_out(said, name, value, is_flagged):
    record = extract(marked_page(0), "invoice", said | SCAN | said)
    assert (values(record)[name], name in record["review"]) == (value, is_flagged)


@pytest.mark.parametrize("setting", [{"top_k": 2}, {"min_score": 0.5}, {"min_confidence": 0.5}])
def test_settings_that_extraction_cannot_follow_are_refused(setting):
    with pytest.raises(ValueError, match=f"extract does not take {next(iter(setting))}"):
        extract(marked_page(0), **setting)


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 99))
def test_panels_of_any_picture_lie_within_it(width, height, seed):
    page = Image.fromarray(np.random.default_rng(seed).choice(np.uint8([0, 255, 255]), (height, width))).convert("RGB")
    assert all(
        0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height for x0, y0, x1, y1 in find_panels(page_ink(page), page.size)
    )


@pytest.mark.parametrize("schema", ["invoice", {"total": "amount"}], ids=["built-in", "own"])
def test_two_scanned_invoices_get_a_record_each_under_any_schema(schema):
    pages = [
        f"Invoice number:|{number}\nInvoice date:|{number} March 2024\nGrand total|{number}0.00" for number in (17, 18)
    ]
    found = extract(scanned(laid_out_pdf(*pages)), schema)["documents"]
    assert [(each["pages"], values(each)["total"]) for each in found] == [([1], 170), ([2], 180)]


def test_a_receipt_s_address_is_read_from_its_letterhead():
    head = "Corner Shop Ltd\n(562007-D)\n12 Mill Lane,\n47400 Exampleton\nSelangor\nTel: 123"
    page = f"{head}\nTotal|8.00\n{FILLER[:100]}"
    address = extract(laid_out_pdf(page), "receipt", {"address": "47400 Exampleton"})["fields"]["address"]
    assert address["value"] == "12 Mill Lane, 47400 Exampleton Selangor"


def test_receipts_side_by_side_get_a_record_each():
    page = Image.new("RGB", (1200, 600), "white")
    for x, day, total in ((60, 25, 8), (720, 26, 9)):
        text = "The shop's receipt\nin small print, wide\n" * 3 + f"Date: {day}/03/2018\nGrand total {total}.00"
        ImageDraw.Draw(page).multiline_text((x, 60), text, "black", ImageFont.load_default(40), spacing=12)
    found = extract(page, "receipt")["documents"]
    assert [(values(each)["date"].day, values(each)["total"]) for each in found] == [(25, 8), (26, 9)]
