import csv
import datetime
import json
import re
import shutil
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest

import inksift
from inksift.cli import ask, evaluate
from inksift.cli.main import main
from inksift.extraction.choosing import Choice
from inksift.extraction.extract import Extractor
from inksift.extraction.schema import load_schema
from inksift.jobs.reopening import reopen
from inksift.tables.field_labels import read_field_labels
from inksift.training.field_examples import field_examples

from .made_up_invoices import ITEMS, ROWS, invoice_page, ubl_xml
from .scripted_reader import Scripted, marked_page
from .typed_pdfs import laid_out_pdf

SWAPPED = "day and month could be swapped"
IS_SURE = Choice.is_sure.fget
OUTPUTS = ["out.xlsx", "out.csv", "out.jsonl"]
COMMON = {"List": "Tea 8.00", "address": "<b>1</b> High St", "subtotal": ""}
SCRIPTS = [
    COMMON | {"company": "=1+1", "date": "04/03/2018", "total": ("$8.20", 0.3)},
    COMMON | {"company": "=1+1", "date": "03/25/2018", "total": "1.234,50"},
]


@pytest.fixture(autouse=True)
def reader(monkeypatch, tmp_path):
    reader = Scripted(*SCRIPTS)
    monkeypatch.setattr(ask, "pipeline", lambda *_, device, dtype, **kwargs: inksift.pipeline(reader, **kwargs))
    monkeypatch.setattr(evaluate, "load_pipeline", lambda *_, **__: inksift.pipeline(reader))
    monkeypatch.chdir(tmp_path)
    # These pages have no words, so a model that is sure of a value stands for the second kind of evidence.
    monkeypatch.setattr(Choice, "is_sure", property(lambda each: IS_SURE(each) or each.weight > 0.9))
    Path("scans").mkdir()
    marked_page(0).save("scans/a #1.png")
    return reader


def extract(output, *flags, schema="receipt"):
    return main(["extract", "scans", "--schema", schema, "-o", output, *flags])


def rows_of(output, sheet=None):
    if output.endswith(".jsonl"):
        rows = [json.loads(line) for line in Path(output).read_text().splitlines()]
        flat = ({name: each["value"] for name, each in row["fields"].items()} for row in rows)
        return [row | values | {"review": ", ".join(row["review"])} for row, values in zip(rows, flat, strict=True)]
    if output.endswith(".csv"):
        with open(output, encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    book = openpyxl.load_workbook(output)
    header, *rows = (book[sheet] if sheet else book.worksheets[0]).values
    return [dict(zip(header, row, strict=True)) for row in rows]


def correct(output, **cells):
    book = openpyxl.load_workbook(output)
    for cell, value in cells.items():
        book.worksheets[0][cell] = value
    book.save(output)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_later_file_settles_an_earlier_date_and_nothing_is_read_twice(output, reader):
    assert extract(output) == 0
    assert [(str(row["date"])[:10], SWAPPED in str(row)) for row in rows_of(output)] == [("2018-03-04", True)]
    asked = len(reader.asked)
    marked_page(1).save("scans/b.png")
    Path("scans/c.png").write_text("no picture")
    assert extract(output) == 0 and extract(output, "--strict") == 1 and len(reader.asked) == 2 * asked
    first, second, third = rows_of(output)
    assert (str(first["date"])[:10], SWAPPED in str(first), float(second["total"])) == ("2018-04-03", False, 1234.5)
    assert "c.png: not a readable image" in third["error"]


def test_another_issuer_settles_no_date(reader):
    reader.scripts = [SCRIPTS[0], SCRIPTS[1] | {"company": "Another"}]
    marked_page(1).save("scans/b.png")
    extract("out.csv")
    assert [(row["date"], row["review"]) for row in rows_of("out.csv")] == [
        ("2018-03-04", "date, total"),
        ("2018-03-25", ""),
    ]


@pytest.mark.parametrize("output", OUTPUTS)
def test_xml_invoices_load_no_model(output, monkeypatch):
    monkeypatch.setattr(ask, "pipeline", None)
    Path("scans/a #1.png").unlink()
    files = {"a.pdf": laid_out_pdf(invoice_page(), attached=[ubl_xml()]), "b.xml": ubl_xml(), "c.xml": b"<notes/>"}
    for name, content in (files | {"d.pdf": b"%PDF-"}).items():
        Path("scans", name).write_bytes(content)
    assert extract(output, schema="invoice-items") == extract(output, schema="invoice-items") == 0
    assert [(row["file"][6:], row.get("invoice_number") or "", row["review"] or "") for row in rows_of(output)] == [
        ("a.pdf", "471102", ""),
        ("b.xml", "471102", "invoice_number"),
        ("d.pdf", "", ""),
    ]


@pytest.mark.parametrize("output", OUTPUTS)
def test_each_document_of_a_file_gets_a_row(output, reader):
    reader.scripts = [{}]
    Path("scans/a #1.png").unlink()
    other = invoice_page(number="471103", items=ITEMS[:1])
    Path("scans/a.pdf").write_bytes(laid_out_pdf(invoice_page(), other))
    assert extract(output, schema="invoice-items") == extract(output, schema="invoice-items") == 0
    labels = read_field_labels(Path(output), load_schema("invoice-items"), None)
    assert [(each.part, each.pages, each.values["items"]) for each in labels] == [(1, "1", ROWS), (2, "2", ROWS[:1])]


def test_a_copy_of_a_file_is_flagged():
    marked_page(1).save("scans/b.png")
    shutil.copy("scans/b.png", "scans/c.png")
    extract("out.csv")
    assert [row["doubts"] for row in rows_of("out.csv")[1:]] == ["", "company: a duplicate of scans/b.png"]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("schema", ["invoice-items", "own.yaml"])
def test_a_table_of_format_1_keeps_its_cells_and_gains_today_s_columns(output, schema, reader):
    shutil.copytree(Path(__file__).parent / "fixtures" / "extract-1", ".", dirs_exist_ok=True)
    output, reader.scripts = output.replace("out", schema.removesuffix(".yaml")), [{}]
    (before,) = rows_of(output)
    Path("scans/b.pdf").write_bytes(laid_out_pdf(invoice_page(), invoice_page(number="471103")))
    assert extract(output, schema=schema) == 0
    old, *new = rows_of(output)
    assert all(old[name] == before[name] for name in before.keys() - {"fields", "items"})
    assert [(row["invoice_number"], float(row["net"])) for row in new] == [("471102", 1217.4), ("471103", 1217.4)]
    assert not any(document.log for document in reopen(Path(output)).documents())
    assert extract(output, schema="receipt") == 1


def test_line_items_are_scored_and_trained_on(run):
    Path("scans/a #1.png").unlink()
    Path("scans/b.pdf").write_bytes(laid_out_pdf(*invoice_page().replace("Bun|", "\fBun|").split("\f")))
    extract("out.xlsx", schema="invoice-items")
    book = openpyxl.load_workbook("out.xlsx")
    book["items"]["F3"] = 1204
    book.save("out.xlsx")
    examples = field_examples(Path("out.xlsx"), Extractor(load_schema("invoice-items")))
    lists = [
        (each.image.number, turn.answers[0]) for each in examples for turn in each.turns if "List" in turn.question
    ]
    assert lists == [(1, "Tea | 2 | 3.1 | 6.2"), (2, "Bun | 10 | 120.5 | 1204\nTea | 2 | 3.1 | 6.2")]
    _, out, _ = run("eval", "out.xlsx", "--schema", "invoice-items", "--compression", "none")
    assert re.search(r"items.amount: F1 +\| 0.67", out) and re.search(r"items.quantity: F1 +\| 1.00", out)


def test_a_workbook_has_real_cells_colours_links_and_no_formulas(reader):
    reader.scripts = [SCRIPTS[0], SCRIPTS[1] | {"address": "007"}]
    marked_page(1).save("scans/b.png")
    extract("out.xlsx")
    _, (file, company, date, total, *_), (_, _, _, _, digits, *_) = openpyxl.load_workbook("out.xlsx").active.rows
    assert (company.value, company.data_type, digits.value) == ("=1+1", "s", "007")
    assert (date.value, total.value) == (datetime.datetime(2018, 4, 3), 8.2)
    assert (total.fill.fill_type, date.fill.fill_type, file.hyperlink.target) == ("solid", None, "scans/a%20%231.png")


def test_corrections_outlive_later_runs():
    extract("out.xlsx")
    correct("out.xlsx", D2=9.2, Q1="Note", Q2="checked")
    marked_page(1).save("scans/b.png")
    extract("out.xlsx")
    assert [(row["total"], row["Note"]) for row in rows_of("out.xlsx")] == [(9.2, "checked"), (1234.5, None)]
    marked_page(2).save("scans/a #1.png")
    extract("out.xlsx")
    assert [row["total"] for row in rows_of("out.xlsx")] == [9.2, 1234.5, 1234.5]


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
def test_a_row_that_was_cut_anywhere_is_made_again(output):
    extract(output)
    whole = Path(output).read_bytes()
    for end in range(whole.index(b"scans") + 2, whole.index(b"model=") - 14, 23):
        Path(output).write_bytes(whole[:end])
        assert extract(output) == 0 and Path(output).read_bytes() == whole, whole[:end]


def test_line_items_get_a_table_of_their_own(reader):
    reader.scripts = [SCRIPTS[0] | {"List": "Tea 8.00; Cake 1.00"}, SCRIPTS[1]]
    for output in OUTPUTS:
        extract(output, schema="receipt-items")
    for rows in (rows_of("out.xlsx", "items"), rows_of("out.items.csv")):
        assert [(row["file"], row["description"], float(row["amount"])) for row in rows] == [
            ("scans/a #1.png", "Tea", 8),
            ("scans/a #1.png", "Cake", 1),
        ]
    assert rows_of("out.jsonl")[0]["items"][1] == {
        "description": "Cake",
        "quantity": None,
        "unit_price": None,
        "amount": 1,
    }
    marked_page(1).save("scans/a #1.png")
    extract("out.xlsx", schema="receipt-items")
    (label,) = read_field_labels(Path("out.xlsx"), load_schema("receipt-items"), None)
    assert [row["items"] for row in rows_of("out.xlsx")] == [2, 1] and len(label.values["items"]) == 1


def test_the_review_stands_alone_and_keeps_text_as_text(reader):
    reader.scripts = [SCRIPTS[0] | {"address": ("<script>x</script>", 0.1)}]
    extract("out.csv")
    assert extract("out.csv", "--review", "review.html") == 0
    page = Path("review.html").read_text()
    assert page.count('src="data:image/jpeg') == page.count("src=") == 3 and "&lt;script&gt;" in page


def test_what_is_not_ours_is_refused_before_a_model_loads(monkeypatch, capsys):
    extract("done.csv")
    monkeypatch.setattr(ask, "pipeline", None)
    for name in ("mine.xlsx", "mine.html", "mine.csv"):
        Path(name).write_text("my own work")
    calls = [["mine.xlsx"], ["mine.csv"], ["o.csv", "--review", "mine.html"], ["o.txt"], ["o.csv", "--locale", "xx"]]
    assert [extract(*each) for each in [*calls, ["done.csv", "--locale", "de"]]] == [1] * 6
    assert extract("o.csv", schema="none.yaml") == extract("done.csv", schema="invoice") == 1
    assert {Path(name).read_text() for name in ("mine.xlsx", "mine.html", "mine.csv")} == {"my own work"}
    assert "none.yaml: no such file" in capsys.readouterr().err


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_output_reads_back_as_labels(output):
    marked_page(1).save("scans/b.png")
    extract(output)
    first, second = read_field_labels(Path(output), load_schema("receipt"), None)
    assert (first.values["company"], first.values["date"]) == ("=1+1", datetime.date(2018, 4, 3))
    assert (second.values["company"], second.values["total"]) == ("=1+1", Decimal("1234.5"))


def test_a_corrected_workbook_is_scored_and_trained_on(run, checkpoints):
    marked_page(1).save("scans/b.png")
    extract("out.xlsx")
    correct("out.xlsx", D2=9.2, C3=datetime.date(2018, 3, 26))
    examples = field_examples(Path("out.xlsx"), Extractor(load_schema("receipt")))
    assert {"9.20", "03/26/2018", "04/03/2018", "1.234,50"} < {
        turn.answers[0] for each in examples for turn in each.turns
    }

    status, out, error = run("eval", "out.xlsx", "--schema", "receipt", "--plain", "--compression", "none")
    assert status == 0, error
    figures = {
        cells[1].strip(): cells[2][1:5] for cells in (line.split("|") for line in out.splitlines() if "|" in line)
    }
    assert (figures["total: exact"], figures["total: exact if unflagged"]) == ("0.50", "1.00")
    flags = ["--model", str(checkpoints("idefics3")), "--output-dir", "tuned", "--max-steps", "1"]
    assert main(["train", "--data", "out.xlsx", "--schema", "receipt", *flags]) == 0
    assert Path("tuned/adapter_model.safetensors").exists()


@pytest.mark.parametrize(
    ("cell", "value"), [("1.2345E+03", "1234.5"), ("\uff18\uff0e\uff12", "8.2"), ("#DIV/0!", None)]
)
def test_a_spreadsheet_s_spelling_of_an_amount_is_never_misread(cell, value):
    Path("own.csv").write_text(f"File;Total\nscans/a #1.png;{cell}\n", encoding="utf-8")
    if value is None:
        with pytest.raises(ValueError, match=r"own.csv, the row of .* not a number"):
            read_field_labels(Path("own.csv"), load_schema("receipt"), None)
    else:
        assert read_field_labels(Path("own.csv"), load_schema("receipt"), None)[0].values == {"total": Decimal(value)}
