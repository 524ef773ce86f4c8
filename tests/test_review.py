"""`inksift review`, and the store behind it: corrections that reach the table, stay there, and teach."""

import datetime
import email.message
import io
import os
import re
import shutil
import stat
import zipfile
from decimal import Decimal
from pathlib import Path

import babel
import httpx
import openpyxl
import pytest
from openpyxl.worksheet.table import Table

from inksift.documents.document import DocumentOptions
from inksift.extraction.extract import Extractor
from inksift.extraction.schema import load_schema
from inksift.jobs.reopening import reopen
from inksift.serving.review import Review, Typed, build_review
from inksift.tables import result_table
from inksift.tables.field_cells import typed_cell
from inksift.tables.field_labels import read_field_labels
from inksift.training.field_examples import field_examples

from .browser import Visitor, needs_browser
from .made_up_invoices import ITEMS, invoice_page
from .scripted_reader import marked_page
from .test_extract_command import OUTPUTS, SCRIPTS, correct, extract, reader, rows_of  # noqa: F401
from .typed_pdfs import laid_out_pdf

pytestmark = pytest.mark.usefixtures("reader")
BRITISH = babel.Locale("en", "GB")


def review_of(output):
    return Review(reopen(Path(output)), DocumentOptions(rotate="auto"))


def enter(output, name, text="", rows=(), at=0):
    review = review_of(output)
    return review.correct(review.overview()["documents"][at]["id"], Typed(name=name, text=text, rows=rows))


def items_of(output):
    rows = {"out.xlsx": lambda: rows_of(output, "items"), "out.csv": lambda: rows_of("out.items.csv")}
    found = rows.get(output, lambda: rows_of(output)[0]["items"])()
    return [(row["description"], float(row["amount"])) for row in found if row["description"]]


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_correction_reaches_the_table_outlasts_its_row_and_is_training_data(output):
    extract(output)
    enter(output, "total", "9,20 CAD")
    assert [(float(row["total"]), row["review"]) for row in rows_of(output)] == [(9.2, "date")]
    (label,) = read_field_labels(Path(output), load_schema("receipt"), BRITISH)
    assert label.values["total"] == Decimal("9.2")
    Path(output).unlink()
    assert extract(output, "--review", "review.html") == 0 and float(rows_of(output)[0]["total"]) == 9.2
    assert "CAD" in str(rows_of(output)) and 'class="corrected">9.20<' in Path("review.html").read_text()


@pytest.mark.parametrize(
    ("name", "text"), [("total", "abc"), ("total", "1,234"), ("date", "05/06/2018"), ("date", "31.02.2018")]
)
def test_a_correction_that_is_not_clearly_of_its_type_is_refused(name, text):
    extract("out.csv")
    before = Path("out.csv").read_bytes()
    with pytest.raises(ValueError, match=r"^Write an? "):
        enter("out.csv", name, text)
    assert Path("out.csv").read_bytes() == before


@pytest.mark.parametrize("output", OUTPUTS)
def test_line_items_are_changed_removed_and_added(output, reader):  # noqa: F811
    reader.scripts = [SCRIPTS[0] | {"List": "Tea 8.00; Cake 1.00; Bun 2.00"}]
    extract(output, schema="receipt-items")
    rows = [("Tea", "7.00"), ("", ""), ("Bun", "2.00"), ("Jam", "3")]
    enter(output, "items", rows=[{"description": name, "amount": amount} for name, amount in rows])
    extract(output, schema="receipt-items")
    assert items_of(output) == [("Tea", 7), ("Bun", 2), ("Jam", 3)] and "items" not in rows_of(output)[0]["review"]


def test_edits_in_a_list_s_sheet_are_taken_in(reader):  # noqa: F811
    reader.scripts = [SCRIPTS[0] | {"List": "Tea 8.00; Cake 1.00; Bun 2.00"}]
    extract("out.xlsx", schema="receipt-items")
    book = openpyxl.load_workbook("out.xlsx")
    book["items"].delete_rows(3)
    book["items"]["F2"] = 7
    for column, value in zip("ABCF", ["scans/a #1.png", 4, "Jam", 3], strict=True):
        book["items"][f"{column}4"] = value
    book.save("out.xlsx")
    (document,) = reopen(Path("out.xlsx")).documents()
    expected = [("Tea", 7), ("Bun", 2), ("Jam", 3)]
    assert [(row["description"], row["amount"]) for row in document.found.record["items"].value] == expected
    assert items_of("out.xlsx") == expected and rows_of("out.xlsx")[0]["items"] == 3
    del book["items"]
    book.save("out.xlsx")
    extract("out.xlsx", schema="receipt-items")
    assert items_of("out.xlsx") == expected


@pytest.mark.parametrize("is_migrated", [False, True])
def test_a_currency_and_a_value_that_were_edited_in_the_table_stay(is_migrated):
    output, schema, column = (
        ("invoice-items.xlsx", "invoice-items", "G") if is_migrated else ("out.xlsx", "receipt", "F")
    )
    if is_migrated:
        shutil.copytree(Path(__file__).parent / "fixtures" / "extract-1", ".", dirs_exist_ok=True)
    else:
        extract(output)
    correct(output, **{f"{column}2": "CAD", "B2": "Typed"})
    marked_page(1).save("scans/b.png")
    assert extract(output, schema=schema) == extract(output, schema=schema) == 0
    assert (rows_of(output)[0]["total (currency)"], [*rows_of(output)[0].values()][1]) == ("CAD", "Typed")
    record = reopen(Path(output)).documents()[0].found.record
    assert (record["total"].parsed.currency, next(iter(record.values())).source) == ("CAD", "correction")
    assert not list(Path().glob(f".{output}*.progress"))


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_table_of_the_first_release_opens_for_review(output):
    shutil.copytree(Path(__file__).parent / "fixtures" / "extract-1", ".", dirs_exist_ok=True)
    enter(output := output.replace("out", "invoice-items"), "invoice_number", "0018")
    assert rows_of(output)[0]["invoice_number"] == "0018"
    with pytest.raises(ValueError, match="give its file with --schema"):
        reopen(own := Path(output.replace("invoice-items", "own")))
    assert reopen(own, "own.yaml").documents()[0].found


def test_a_spreadsheet_that_was_open_meanwhile_takes_no_correction_back():
    extract("out.xlsx")
    book = openpyxl.load_workbook("out.xlsx")
    enter("out.xlsx", "total", "9.20")
    book.active["B2"] = "Typed there"
    book.save("out.xlsx")
    extract("out.xlsx")
    assert [(row["company"], row["total"], row["review"]) for row in rows_of("out.xlsx")] == [
        ("Typed there", 9.2, "date")
    ]


def test_a_spreadsheet_s_own_spelling_corrects_nothing_and_an_emptied_flag_accepts():
    extract("out.csv")
    Path("out.csv").write_text(
        Path("out.csv")
        .read_text()
        .replace("2018-03-04", "3/4/2018")
        .replace("8.20,", "8.2,")
        .replace(',1,"1"', ",1.0,1.0")
    )
    assert review_of("out.csv").overview()["documents"][0]["doubts"] == 2
    Path("out.csv").write_text(Path("out.csv").read_text().replace('"date, total"', '"date"'))
    assert review_of("out.csv").overview()["documents"][0]["doubts"] == 1


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_renamed_file_or_folder_keeps_its_row_and_corrections(output, reader):  # noqa: F811
    extract(output)
    enter(output, "total", "9.20")
    asked = len(reader.asked)
    Path("scans/2018").mkdir()
    Path("scans/a #1.png").rename("scans/2018/renamed.png")
    assert extract(output) == 0 and len(reader.asked) == asked
    assert [(row["file"], float(row["total"])) for row in rows_of(output)] == [("scans/2018/renamed.png", 9.2)]


def test_a_corrected_date_settles_its_issuer_s_order(reader):  # noqa: F811
    reader.scripts = [SCRIPTS[0], SCRIPTS[0] | {"date": "05/06/2018"}]
    marked_page(1).save("scans/b.png")
    extract("out.csv")
    enter("out.csv", "date", "2018-04-03")
    assert [(row["date"], row["review"]) for row in rows_of("out.csv")][1] == ("2018-05-06", "total")


@pytest.mark.parametrize("is_in_table", [False, True])
def test_the_next_invoice_of_that_issuer_is_read_where_the_correction_stood(is_in_table):
    def save(name, number, own, items=slice(None), issuer="Beispiel Handel GmbH"):
        page = invoice_page(number=number, items=ITEMS[items], issuer=issuer)
        Path("scans", name).write_bytes(laid_out_pdf(f"{page}\nVorgang:|{own}"))

    Path("scans/a #1.png").unlink()
    save("a.pdf", "471102", "V-17")
    extract("out.xlsx", schema="invoice")
    correct("out.xlsx", C2="V-17") if is_in_table else enter("out.xlsx", "invoice_number", "V-17")
    save("b.pdf", "471103", "V-2018", slice(1))
    save("c.pdf", "471104", "V-19", issuer="Andere Waren GmbH")
    extract("out.xlsx", schema="invoice")
    found = [(row["invoice_number"], row["review"]) for row in rows_of("out.xlsx")]
    assert found == [("V-17", None), ("V-2018", None), ("471104", None)]


def test_training_counts_the_cells_that_it_learns_and_skips(capsys):
    Path("scans/a #1.png").unlink()
    Path("scans/a.pdf").write_bytes(laid_out_pdf(invoice_page(), "Terms"))
    Path("own.csv").write_text("file,invoice_number,issuer\nscans/a.pdf,471102,Not printed\n")
    with pytest.warns(UserWarning, match="issuer is left out"):
        field_examples(Path("own.csv"), Extractor(load_schema("invoice")))
    assert "learning from 1 cells, and skipping 1" in capsys.readouterr().err


def test_a_rerun_changes_nothing_in_a_workbook_but_its_own_cells(reader):  # noqa: F811
    extract("out.xlsx")
    book = openpyxl.load_workbook("out.xlsx")
    book.active["O1"] = "Twice"
    for row in range(2, 501):
        book.active[f"O{row}"] = f"=D{row}*2"
    book.active.add_table(Table(displayName="Own", ref="A1:O2"))
    book.create_sheet("sums")["A1"] = "=SUM(documents!D:D)"
    book.save(saved := io.BytesIO())
    dropdown = b'<extLst><ext uri="{CCE6A557-97BC-4b89-ADB6-D9C93CAAB3DF}"><own>sums!A1</own></ext></extLst>'
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile("out.xlsx", "w") as target:
        for name in source.namelist():
            part = re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>16.4</v>", source.read(name))
            target.writestr(name, part.replace(b"</worksheet>", dropdown + b"</worksheet>"))
        sums = target.read("xl/worksheets/sheet2.xml")
    reader.scripts = [SCRIPTS[0], SCRIPTS[1] | {"address": "a\ufffeb\x01c"}]
    marked_page(1).save("scans/b.png")
    assert extract("out.xlsx") == 0
    sheet = openpyxl.load_workbook("out.xlsx", data_only=True).active
    assert [sheet[each].value for each in ("O2", "A3", "E3")] == [16.4, "scans/b.png", "a b c"]
    with zipfile.ZipFile("out.xlsx") as found:
        assert found.read("xl/worksheets/sheet2.xml") == sums and dropdown in found.read("xl/worksheets/sheet1.xml")
    assert sheet.tables["Own"].ref == "A1:O3"


def test_only_its_owner_can_read_the_store():
    extract("out.xlsx")
    assert stat.S_IMODE(Path(".out.xlsx.store").stat().st_mode) == 0o600


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_full_disk_names_the_table_and_loses_no_row_or_correction(output, monkeypatch, capsys, reader):  # noqa: F811
    def full(_):
        raise OSError(28, "No space left on device")

    extract(output)
    review = review_of(output)
    marked_page(1).save("scans/b.png")
    with monkeypatch.context() as patch:
        patch.setattr(result_table.os, "fsync", full)
        assert extract(output) == 1 and f"{output}: No space left" in capsys.readouterr().err
        saved = review.correct(review.overview()["documents"][0]["id"], Typed(name="total", text="9.20"))
        assert "not in the table yet" in saved["problem"]
    asked = len(reader.asked)
    review.close()
    assert extract(output) == 0 and len(reader.asked) == asked
    assert [float(row["total"]) for row in rows_of(output)] == [9.2, 1234.5]


def test_files_are_found_by_their_content_and_in_e_mails(capsys):
    for name, kind in {"b.jfif": "JPEG", "c.jp2": "JPEG2000", "att.bin": "PDF"}.items():
        marked_page(0).save(Path("scans", name), kind)
    Path("scans/notes.txt").write_text("Dear reader")
    mail, picture = email.message.EmailMessage(), Path("scans/a #1.png").read_bytes()
    mail.set_content('<img src="cid:logo">', subtype="html")
    mail.add_related(picture, "image", "png", cid="<logo>")
    for name, content in {"../../up.png": picture, "bad.pdf": b"words", "terms.docx": b"PK"}.items():
        mail.add_attachment(content, "application", "octet-stream", filename=name)
    Path("scans/m.eml").write_bytes(bytes(mail))
    assert extract("out.csv") == extract("out.csv") == 0 and "Skipped 2, " in capsys.readouterr().err
    rows = {row["file"][6:]: row["error"] for row in rows_of("out.csv")}
    assert list(rows) == ["a #1.png", "att.bin", "b.jfif", "c.jp2", "m.eml/up.png", "m.eml/bad.pdf"]
    assert [error.partition(":")[0] for error in rows.values() if error] == ["scans/m.eml/bad.pdf"]
    assert len(read_field_labels(Path("out.csv"), load_schema("receipt"), BRITISH)) == 5
    assert sorted(os.listdir()) == [".out.csv.attachments", ".out.csv.lock", ".out.csv.store", "out.csv", "scans"]


def test_a_csv_is_spelt_for_the_locale_s_excel():
    assert extract("out.csv", "--locale", "de_DE") == 0
    enter("out.csv", "total", "1234.567")
    assert ';"2018-03-04";"1234,567";' in Path("out.csv").read_text()
    (label,) = read_field_labels(Path("out.csv"), load_schema("receipt"), babel.Locale("de", "DE"))
    assert label.values["total"] == Decimal("1234.567")


def test_other_web_pages_can_neither_read_nor_post(serve):
    extract("out.csv")
    url, before = serve(build_review(review_of("out.csv"))), Path("out.csv").read_bytes()
    route, typed = f"{url}/table/documents/1", {"name": "total", "text": "1"}
    for headers in ({"Origin": "http://other.test"}, {"Host": "other.test"}, {"Sec-Fetch-Site": "same-site"}):
        assert (
            httpx.get(route, headers=headers).status_code
            == httpx.post(route, json=typed, headers=headers).status_code
            == 403
        )
    assert Path("out.csv").read_bytes() == before and httpx.post(route, json=typed, headers={"Origin": url}).is_success
    assert "frame-ancestors 'none'" in httpx.get(url).headers["Content-Security-Policy"]


@needs_browser
@pytest.mark.parametrize("size", [(1280, 900), (390, 700)])
def test_doubtful_values_are_gone_through_by_keyboard(browser, serve, tmp_path, size, reader):  # noqa: F811
    reader.scripts = [SCRIPTS[0] | {"company": "<b>Shop</b>"}]
    Path("scans/b.pdf").write_bytes(
        laid_out_pdf(invoice_page().replace("Gesamtbetrag", "Gesamtbetrag|1,00\nGesamtbetrag"))
    )
    Path("scans/c.pdf").write_bytes(Path("scans/b.pdf").read_bytes())
    extract("out.xlsx")
    metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    page = Visitor(browser, serve(build_review(review_of("out.xlsx"))), tmp_path)
    assert page.sees(".doubts", "Day and month could be swapped") and not page.all(".field b b")
    page.all("[data-name=date] .others button")[0].click()
    page.types("nine\n", into="total")
    assert page.sees("[data-name=total] .error", "Write an amount")
    page.types("\b" * 4 + "9.20\n", into="total")
    assert page.sees("option:checked", "b.pdf") and page.sees(".count", "7 to check")
    while "Nothing is left" not in (left := page.text(".count")):
        assert page.waits_for("document.activeElement.form?.classList.contains('flagged')")
        browser.switch_to.active_element.send_keys("\n")
        assert page.waits_for(f"document.querySelector('.count').textContent !== {left!r}")
    page.all("[data-name=total] input")[0].click()
    assert page.shows_box() and browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    first, *_ = rows = rows_of("out.xlsx")
    assert (first["date"], first["total"]) == (datetime.datetime(2018, 4, 3), 9.2) and not any(
        row["review"] for row in rows
    )
    assert openpyxl.load_workbook("out.xlsx").active["D2"].fill.fill_type is None


def test_a_point_that_may_group_thousands_is_refused():
    fields, german = load_schema("invoice-items").fields, babel.Locale("de", "DE")
    with pytest.raises(ValueError, match="write 1234 or 1,234"):
        typed_cell("total", fields["total"], "1.234", german)
    assert typed_cell("total", fields["total"], "1.234,50", german).value == Decimal("1234.50")
    assert typed_cell("total", fields["total"], "12.34", german).value == Decimal("12.34")
    assert typed_cell("unit_price", fields["items"].fields["unit_price"], "1.859", german).value == Decimal("1.859")
