"""The log of corrections, and the way back to it from a table that somebody has edited."""

import csv
import shutil
from decimal import Decimal
from pathlib import Path
from unittest import mock

import openpyxl
import pytest
from openpyxl.worksheet.table import Table

from inksift.cli.main import main
from inksift.jobs.reopening import reopen
from inksift.tables.coercion import is_coerced
from inksift.tables.result_table import STAMP
from inksift.tables.store import store_path

from .made_up_invoices import ubl_xml
from .test_extract_command import OUTPUTS, extract, reader, rows_of  # noqa: F401
from .test_review import enter, review_of

pytestmark = pytest.mark.usefixtures("reader")
FIXTURES = Path(__file__).parent / "fixtures"


def invoice(number):
    return ubl_xml().replace(b"471102", str(number).encode())


def add(*numbers):
    Path("scans/a #1.png").unlink(missing_ok=True)
    for number in numbers:
        Path(f"scans/{number}.xml").write_bytes(invoice(number))


def run(output="out.xlsx"):
    assert extract(output, "--workers", "0", schema="invoice-items") == 0


def column(output, name, sheet=None):
    return [row[name] for row in rows_of(output, sheet)]


def typed(output):
    """Each corrected field of each document, with its value."""
    records = ((each.label, each.found.record) for each in reopen(Path(output)).documents() if each.found)
    return {
        (label, name): own.value
        for label, record in records
        for name, own in record.items()
        if own.source == "correction"
    }


class Copy:
    """A table as a spreadsheet has it open: `sheets` of rows, each a dict. A CSV's items are a file of their own."""

    def __init__(self, output):
        self.path, self.is_workbook = Path(output), str(output).endswith(".xlsx")
        self.items_path = self.path.with_suffix(".items.csv")
        items = rows_of(str(output), "items") if self.is_workbook else rows_of(str(self.items_path))
        self.sheets = {"documents": rows_of(str(output)), "items": items}
        self.headers = {name: list(rows[0]) for name, rows in self.sheets.items()}

    def save(self, only=None):
        tables = {
            name: [self.headers[name], *([row.get(each) for each in self.headers[name]] for row in rows)]
            for name, rows in self.sheets.items()
        }
        if self.is_workbook:
            book = openpyxl.Workbook(write_only=True)
            for name, rows in tables.items():
                sheet = book.create_sheet(name)
                for row in rows:
                    sheet.append(row)
            book.save(self.path)
            return
        for name, path in (("documents", self.path), ("items", self.items_path)):
            if only in (None, name):
                with path.open("w", encoding="utf-8", newline="") as file:
                    csv.writer(file).writerows(tables[name])


@pytest.mark.parametrize("output", ["out.xlsx", "out.csv"])
def test_an_older_copy_takes_nothing_back_and_a_clash_keeps_both_values(output):
    add(1, 2)
    run(output)
    copy = Copy(output)
    enter(output, "buyer", "Reviewed")
    enter(output, "issuer", "First", at=1)
    add(3)
    run(output)
    copy.sheets["documents"][1]["issuer"] = "Second"
    for _ in range(2):
        copy.save()
        run(output)
        assert typed(output) == {("scans/1.xml", "buyer"): "Reviewed", ("scans/2.xml", "issuer"): "Second"}
        assert column(output, "doubts")[1] == "issuer: it was also corrected to First elsewhere"
        assert len(Copy(output).sheets["items"]) == 9
    enter(output, "issuer", "First", at=1)
    copy.save()
    run(output)
    assert (column(output, "issuer")[1], any(column(output, "review"))) == ("First", False)


def test_versions_with_equal_checksums_stay_apart(monkeypatch):
    monkeypatch.setattr("inksift.tables.store._digest", lambda *_: "0" * 8)
    add(1, 2)
    run()
    enter("out.xlsx", "buyer", "Reviewed", at=1)
    assert typed("out.xlsx") == {("scans/2.xml", "buyer"): "Reviewed"} and len(set(column("out.xlsx", STAMP))) == 2


def test_a_deleted_row_is_hidden_until_that_is_undone():
    add(1, 2)
    run()
    enter("out.xlsx", "buyer", "Reviewed", at=1)
    copy = Copy("out.xlsx")
    row = copy.sheets["documents"].pop()
    copy.save()
    assert len(review_of("out.xlsx").overview()["documents"]) == len(rows_of("out.xlsx")) == 1
    copy.sheets["documents"].append(row)
    copy.save()
    assert enter("out.xlsx", "issuer", "Back", at=1)["understood"] == "Back"
    assert typed("out.xlsx") == {("scans/2.xml", "buyer"): "Reviewed", ("scans/2.xml", "issuer"): "Back"}


def test_a_line_that_is_copied_or_sorted_without_its_stamp_corrects_no_other_document():
    add(1, 2)
    run()
    copy = Copy("out.xlsx")
    first, second = copy.sheets["documents"]
    copy.sheets["documents"].append(first | {"file": "paper", "issuer": "By hand"})
    first[STAMP], second[STAMP], second["buyer"] = second[STAMP], first[STAMP], "Typed"
    copy.save()
    run()
    assert typed("out.xlsx") == {("scans/2.xml", "buyer"): "Typed"}
    assert column("out.xlsx", "issuer")[2] == "By hand"


@pytest.mark.parametrize("output", ["out.xlsx", "out.csv"])
def test_lines_are_changed_deleted_copied_and_added(output):
    add(1, 2, 3)
    run(output)
    copy = Copy(output)
    tea, _, last, *others = copy.sheets["items"]
    added = [last | {"description": "Copied"}, {"file": "scans/1.xml", "description": "Jam", "amount": 3}]
    copy.sheets["items"] = [tea | {"amount": 7}, last, *others[:3], *added]
    for _ in range(2):
        copy.save()
        run(output)
        found = {
            label: [(row["description"], row["amount"]) for row in rows] for (label, _), rows in typed(output).items()
        }
        items = [("Tea", 7), ("Tea", Decimal("6.2")), ("Copied", Decimal("6.2")), ("Jam", 3)]
        assert found == {"scans/1.xml": items, "scans/3.xml": []}
        assert [int(each or 0) for each in column(output, "items")] == [4, 3, 0]


def test_a_copy_of_the_sheet_is_left_alone_and_a_title_s_case_does_not_count():
    add(1)
    run()
    book = openpyxl.load_workbook("out.xlsx")
    book.move_sheet(copy := book.copy_worksheet(book["documents"]), -2)
    copy["B2"], book["documents"]["B2"] = "In the copy", "Typed"
    book["items"].title = "Other"
    book["Other"].title = "Items"
    book.save("out.xlsx")
    add(2)
    run()
    assert typed("out.xlsx") == {("scans/1.xml", "issuer"): "Typed"}
    assert [sheet.max_row for sheet in openpyxl.load_workbook("out.xlsx")] == [2, 3, 7]


def test_a_renamed_header_is_named_and_drops_nothing(capsys):
    add(1)
    run("out.csv")
    before = Path("out.items.csv").read_bytes()
    Path("out.items.csv").write_bytes(before.replace(b",amount,", b",Betrag,"))
    assert extract("out.csv", schema="invoice-items") == 1
    assert "out.items.csv: has lost the column amount" in capsys.readouterr().err
    Path("out.items.csv").write_bytes(before)
    assert typed("out.csv") == {}


@pytest.mark.parametrize(
    ("text", "cell", "is_same"),
    [
        ("1E5", "100000", True),
        ("1E5", "1.00E+05", True),
        ("0042", "42", True),
        ("12.50", "12,5", True),
        ("123456789012", "1.23457E+11", True),
        ("1234567890123456789", "1234567890123450000", True),
        ("03-04", "4-Mar", True),
        ("2024-7", "Jul-24", True),
        ("1/2", "01.02.2027", True),
        ("42", "0042", False),
        ("471102", "471103", False),
        ("03-04", "04-03", False),
        ("03-04", "03-04-A", False),
        ("2024-07", "2024-071", False),
    ],
)
def test_what_a_spreadsheet_makes_of_a_text(text, cell, is_same):
    assert is_coerced(text, cell) == is_same


def test_a_spreadsheet_s_own_spelling_is_no_correction():
    add("1E5")
    run("out.csv")
    copy = Copy("out.csv")
    copy.sheets["documents"][0] |= {"invoice_number": 100000, "due_date": "4/18/24", "date": 45355, "net": 1217.4}
    copy.sheets["documents"][0] |= {"credit_note": "FALSE", "file (part)": "1.0", "buyer": "Muster\xa0Kunden AG"}
    copy.sheets["documents"].append({"file": "Total", "total": 1448.71})
    copy.save()
    assert [each.log for each in reopen(Path("out.csv")).documents()] == [[]]


def test_new_rows_go_above_a_table_s_totals_and_into_its_sums():
    add(1)
    run()
    book = openpyxl.load_workbook("out.xlsx")
    sheet, last = book["documents"], book["documents"].cell(3, book["documents"].max_column).coordinate
    sheet["A3"], sheet["E3"], sheet["A5"] = "Total", "=SUBTOTAL(109,E2:E2)", '=E3&" in E3"'
    sheet.add_table(Table(displayName="Own", ref=f"A1:{last}", totalsRowCount=1))
    book.create_sheet("sums")["A1"] = "=documents!E3+E3"
    book.save("out.xlsx")
    add(2, 3)
    run()
    book = openpyxl.load_workbook("out.xlsx")
    sheet = book["documents"]
    assert [each.value for each in sheet["A"][1:]] == [
        *(f"scans/{each}.xml" for each in (1, 2, 3)),
        "Total",
        None,
        '=E5&" in E3"',
    ]
    assert (sheet["E5"].value, book["sums"]["A1"].value) == ("=SUBTOTAL(109,E2:E4)", "=documents!E5+E3")
    assert sheet.tables["Own"].ref.endswith("5") and len(reopen(Path("out.xlsx")).documents()) == 3


def test_a_locked_table_stops_no_run(monkeypatch, capsys):
    add(1)
    run()
    add(2)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", mock.Mock(side_effect=PermissionError(13, "Access is denied")))
        copy = Copy("out.xlsx")
        copy.sheets["documents"][0]["issuer"] = "Typed"
        copy.save()
        assert extract("out.xlsx", schema="invoice-items") == 1 and "Its rows are saved" in capsys.readouterr().err
    run()
    assert "0 answered" in capsys.readouterr().err and column("out.xlsx", "issuer")[0] == "Typed"


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_table_without_its_store_keeps_its_flags_and_finds_duplicates(output, capsys):
    add(1)
    Path("scans/2.xml").write_bytes(invoice(2).replace(b"2020 51", b"2020 52"))
    run(output)
    enter(output, "buyer", "Reviewed")
    store_path(Path(output)).unlink()
    Path("scans/3.xml").write_bytes(invoice(1) + b" ")
    run(output)
    assert "To review: 2 values in 2 files" in capsys.readouterr().err.rpartition("Wrote")[2]
    assert [each or "" for each in column(output, "review")] == ["", "iban", "invoice_number"]
    assert column(output, "buyer")[0] == "Reviewed" and not any(each.log for each in reopen(Path(output)).documents())
    assert [len(each.value("items")) for each in reopen(Path(output)).documents()] == [3, 3, 3]


@pytest.mark.parametrize("output", OUTPUTS)
def test_another_file_under_a_known_name_gets_its_own_row(output):
    add(1)
    run(output)
    enter(output, "buyer", "Reviewed")
    Path("scans/1.xml").write_bytes(invoice(2))
    run(output)
    assert column(output, "invoice_number") == ["1", "2"]
    Path("scans/archived.xml").write_bytes(invoice(1))
    run(output)
    assert column(output, "file") == ["scans/archived.xml", "scans/1.xml"]
    assert typed(output) == {("scans/archived.xml", "buyer"): "Reviewed"}


@pytest.mark.parametrize("is_reviewed_first", [False, True])
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_table_and_store_of_format_2_are_migrated_whole(output, is_reviewed_first, capsys):
    add()
    shutil.copytree(FIXTURES / "extract-2", ".", dirs_exist_ok=True)
    before, files = rows_of(output), {path: path.read_bytes() for path in Path().glob("out*")}
    if is_reviewed_first:
        review_of(output).close()
    add(9)
    # The second time, a copy from before the migration is saved over the table.
    for _ in range(2):
        run(output)
        found = typed(output)
        lists = {
            label: [row["description"] for row in found.pop((label, name))]
            for label, name in list(found)
            if name == "items"
        }
        assert lists == {"scans/a.xml": ["Green tea", "Bun", "Tea"], "scans/b.xml": ["Bun", "Tea", "Jam"]}
        assert found == {
            ("scans/a.xml", "buyer"): "Reviewed",
            ("scans/b.xml", "issuer"): "Typed",
            ("scans/c.pdf", "invoice_number"): "471102",
        }
        *old, new = rows_of(output)
        same = before[0].keys() - {"fields", "items", "review", "doubts"}
        assert [{name: row[name] for name in same} for row in old] == [
            {name: row[name] for name in same} for row in before
        ]
        assert [row["review"] or "" for row in old] == [row["review"] or "" for row in before]
        assert new["invoice_number"] == "9" and "amount_due" in new and all(row[STAMP] for row in old)
        for path, content in files.items():
            path.write_bytes(content)
    assert "1 answered, 0 unreadable, 3 done" in capsys.readouterr().err


def test_a_batch_of_format_2_keeps_its_corrections(reader):  # noqa: F811
    shutil.copytree(FIXTURES / "extract-2", ".", dirs_exist_ok=True)
    assert main(["batch", "scans/c.pdf", "-q", "Total?", "-q", "Tax?", "-o", "batch.csv"]) == 0 and not reader.asked
    assert column("batch.csv", "answer") == ["9.20", "8.20"]
