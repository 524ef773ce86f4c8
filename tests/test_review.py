"""`inksift review`, and the store behind it: corrections that reach the table, stay there, and teach."""

import datetime
import io
import re
import shutil
import stat
import threading
import zipfile
from decimal import Decimal
from pathlib import Path

import babel
import httpx
import openpyxl
import pytest
from openpyxl.worksheet.table import Table
from selenium.webdriver.common.keys import Keys
from starlette.exceptions import HTTPException

from inksift.documents.document import DocumentOptions
from inksift.extraction.extract import Extractor
from inksift.extraction.schema import load_schema
from inksift.jobs.reopening import reopen
from inksift.serving.local import with_token
from inksift.serving.review import Review, Typed, build_review
from inksift.tables import result_table
from inksift.tables.field_labels import read_field_labels
from inksift.tables.result_table import STAMP
from inksift.tables.typed_cells import typed_cell
from inksift.training.field_examples import field_examples

from .browser import Visitor, needs_browser
from .made_up_invoices import ITEMS, invoice_page, ubl_xml
from .scripted_reader import marked_page
from .test_extract_command import OUTPUTS, SCRIPTS, correct, extract, reader, rows_of  # noqa: F401
from .typed_pdfs import laid_out_pdf

pytestmark = pytest.mark.usefixtures("reader")
BRITISH = babel.Locale("en", "GB")


def review_of(output):
    return Review(reopen(Path(output)), DocumentOptions(rotate="auto"))


def enter(output, name, text="", rows=(), at=0, **more):
    review = review_of(output)
    return review.correct(review.overview()["documents"][at]["id"], Typed(name=name, text=text, rows=rows, **more))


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
    ("name", "text"),
    [("total", each) for each in ("abc", "1,234", "2076 ,76", "19%", "8 or 9", "nan")]
    + [("date", each) for each in ("05/06/2018", "31.02.2018", "24-11-05", "0224-03-25", "about 2018-03-25")],
)
def test_a_correction_that_is_not_clearly_of_its_type_is_refused(name, text):
    extract("out.csv")
    before = Path("out.csv").read_bytes()
    with pytest.raises(ValueError, match=r"^Write an? "):
        enter("out.csv", name, text)
    assert Path("out.csv").read_bytes() == before


def test_an_entry_is_spelt_back_and_the_rules_are_checked_again():
    Path("scans/a #1.png").unlink()
    Path("scans/a.xml").write_bytes(ubl_xml())
    extract("out.csv", schema="invoice")
    with pytest.raises(ValueError, match="Write yes or no"):
        enter("out.csv", "credit_note", "no idea")
    assert enter("out.csv", "due_date", "5 Nov 2024")["understood"] == "5 November 2024"
    (total,) = (each for each in enter("out.csv", "total", "1450.00")["fields"] if each["doubts"])
    assert total["doubts"] == ["It does not fit the other values. The total should equal net plus tax."]
    assert enter("out.csv", "total", "1450.00")["doubts"] == 0
    assert enter("out.csv", "tax", "232.00")["doubts"] == 1 and enter("out.csv", "tax", "232.60")["doubts"] == 0


def test_undo_brings_back_a_value_a_doubt_and_a_list(reader):  # noqa: F811
    reader.scripts = [SCRIPTS[0] | {"List": "Tea 8.00; Cake 1.00"}]
    extract("out.csv", schema="receipt-items")
    before = [row | {STAMP: ""} for row in rows_of("out.csv")], items_of("out.csv")
    entries = [("total", "8.20"), ("total", "9.00"), ("items", "")]
    for name, text in entries:
        enter("out.csv", name, text)
    assert not items_of("out.csv") and rows_of("out.csv")[0]["total"] == "9.00"
    for name, _ in reversed(entries):
        enter("out.csv", name, undo=True)
    assert ([row | {STAMP: ""} for row in rows_of("out.csv")], items_of("out.csv")) == before


def test_a_save_from_an_older_view_is_refused():
    extract("out.csv")
    (seen,) = (each["version"] for each in review_of("out.csv").view(1)["fields"] if each["name"] == "total")
    enter("out.csv", "total", "9.00", version=seen)
    with pytest.raises(HTTPException, match="409"):
        enter("out.csv", "total", "10.00", version=seen)
    assert rows_of("out.csv")[0]["total"] == "9.00"


@pytest.mark.parametrize("output", OUTPUTS)
def test_line_items_are_changed_removed_and_added(output, reader):  # noqa: F811
    reader.scripts = [SCRIPTS[0] | {"List": "Tea 8.00; Cake 1.00; Bun 2.00"}]
    extract(output, schema="receipt-items")
    rows = [("Tea", "7.00"), ("", ""), ("Bun", "2.00"), ("Jam", "-0.80")]
    enter(output, "items", rows=[{"description": name, "amount": amount} for name, amount in rows])
    extract(output, schema="receipt-items")
    assert items_of(output) == [("Tea", 7), ("Bun", 2), ("Jam", -0.8)] and "items" not in rows_of(output)[0]["review"]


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
def test_the_next_invoice_of_that_issuer_is_read_where_the_correction_stood(is_in_table, reader):  # noqa: F811
    reader.scripts = [{"company": "Beispiel Handel GmbH"}]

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
    assert [row["invoice_number"] for row in rows_of("out.xlsx")] == ["V-17", "V-2018", "471104"]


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
    book.active["P1"] = "Twice"
    for row in range(2, 501):
        book.active[f"P{row}"] = f"=D{row}*2"
    book.active.add_table(Table(displayName="Own", ref="A1:P2"))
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
    assert [sheet[each].value for each in ("P2", "A3", "E3")] == [16.4, "scans/b.png", "a b c"]
    with zipfile.ZipFile("out.xlsx") as found:
        assert found.read("xl/worksheets/sheet2.xml") == sums and dropdown in found.read("xl/worksheets/sheet1.xml")
    assert sheet.tables["Own"].ref == "A1:P3"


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


def test_only_whoever_has_the_token_gets_in(serve):
    extract("out.csv")
    url = serve(with_token(build_review(review_of("out.csv")), "secret"))
    for route in ("/", "/table/documents", "/table/documents?token=wrong", "/table/documents?token=%C3%A9"):
        assert httpx.get(url + route).status_code == 403
    assert httpx.post(f"{url}/table/documents/1", json={"name": "total", "text": "1"}).status_code == 403
    with httpx.Client() as client:
        assert client.get(f"{url}/?token=secret").is_success and client.get(f"{url}/table/documents").is_success


@pytest.fixture
def invoices(browser, serve, tmp_path):
    """Opens a page that reviews two XML invoices, of which the second is a duplicate."""
    Path("scans/a #1.png").unlink()
    for name in "ab":
        Path(f"scans/{name}.xml").write_bytes(ubl_xml().replace(b"120.50", b"120.5" + b"0" * (name == "a")))
    extract("out.csv", schema="invoice-items")
    url = serve(with_token(build_review(review_of("out.csv")), "secret"))
    page = Visitor(browser, f"{url}/?token=secret", tmp_path)
    assert page.sees("option:checked", "b.xml") and page.sees(".doubts", "duplicate")
    return page


def retype(page, selector, keys):
    page.all(selector)[0].send_keys(Keys.CONTROL, "a", Keys.NULL, keys)


@needs_browser
def test_what_is_typed_is_saved_before_the_next_document_and_can_be_undone(invoices):
    page, (previous, _) = invoices, invoices.all(".chooser button")
    retype(page, "[data-name=date] input", "soon")
    previous.click()
    assert page.sees("[data-name=date] .error", "Write a date") and page.sees("option:checked", "b.xml")
    retype(page, "[data-name=date] input", "2024-03-01")
    previous.click()
    assert page.sees("option:checked", "a.xml") and page.sees(".saved", "as 1 March 2024")
    assert [row["date"] for row in rows_of("out.csv")] == ["2024-03-04", "2024-03-01"]
    page.all(".saved button")[0].click()
    assert page.sees(".saved", "is 4 March 2024 again") and page.sees("option:checked", "b.xml")


@needs_browser
def test_enter_on_next_or_in_an_item_accepts_nothing(invoices):
    page, (previous, following) = invoices, invoices.all(".chooser button")
    previous.click()
    assert page.sees("option:checked", "a.xml")
    following.send_keys("\n")
    assert page.sees(".doubts", "duplicate")
    page.browser.switch_to.active_element.send_keys("\n")
    page.all("[name=amount]")[0].send_keys("\n")
    assert page.browser.switch_to.active_element == page.all("[name=amount]")[1]
    previous.click()
    assert page.sees("option:checked", "a.xml") and not any(each.log for each in reopen(Path("out.csv")).documents())


@needs_browser
def test_another_tab_s_correction_is_not_overwritten_unseen(invoices):
    enter("out.csv", "buyer", "From the other tab", at=1)
    retype(invoices, "[data-name=buyer] input", "From this tab\n")
    assert invoices.sees("[data-name=buyer] .error", "It is now “From the other tab”")
    invoices.types("\n", into="buyer")
    assert invoices.sees(".saved", "From this tab") and rows_of("out.csv")[1]["buyer"] == "From this tab"


@needs_browser
def test_letters_that_are_typed_during_a_save_stay(invoices, monkeypatch):
    gate, refresh = threading.Event(), Review.refresh
    monkeypatch.setattr(Review, "refresh", lambda review: gate.wait(30) and refresh(review))
    retype(invoices, "[data-name=buyer] input", "First\n and more")
    gate.set()
    assert invoices.sees(".saved", "as First")
    assert invoices.all("[data-name=buyer] input")[0].get_property("value") == "First and more"


@needs_browser
@pytest.mark.parametrize("width", [1280, 360])
def test_an_item_s_amount_and_its_error_can_be_seen(invoices, width):
    metrics = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    invoices.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    retype(invoices, "[name=amount]", "-123456.78")
    retype(invoices, "[name=quantity]", "two")
    invoices.all("[data-name=items] .accept")[0].click()
    assert invoices.sees("tr .error", "Row 1, quantity: Write an amount")
    assert invoices.waits_for("""[...document.querySelectorAll("tr input")]
        .every((each) => each.scrollWidth <= each.clientWidth)
        && document.querySelector("tr .error").getBoundingClientRect().bottom <= innerHeight + 1
        && document.documentElement.scrollWidth <= innerWidth""")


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
    assert page.sees("option:checked", "b.pdf")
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
