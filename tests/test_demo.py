import datetime
import io
import re
import threading

import httpx
import openpyxl
import pikepdf
import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

import inksift
from inksift.serving.demo import build_demo

from .browser import Visitor, needs_browser
from .made_up_invoices import ubl_xml
from .scripted_reader import Gated, Scripted, marked_page
from .typed_pdfs import typed_pdf

pytestmark = needs_browser
SCRIPT = {"phone": ("866-222", 0.01), "subtotal": "", "total": "<b>8.20</b>", "date": ("25/03/2018", 0.3), "": "Acme"}


@pytest.fixture
def visit(browser, serve, tmp_path):
    return lambda model, **kwargs: Visitor(browser, serve(build_demo(inksift.pipeline(model, **kwargs))), tmp_path)


def test_an_answer_is_text_with_its_confidence_in_words_and_a_guess_is_an_aside(visit):
    page = visit(Scripted(SCRIPT))
    page.ask("total")
    assert page.sees(".error", "Choose a PDF")
    page.choose(scan=typed_pdf([marked_page(0)]))
    assert page.sees("figcaption", "Page 1 of 1") and not page.text(".error")
    page.ask("total")
    assert page.sees(".answer", "<b>8.20</b>") and "probably right" in page.text(".trust")
    assert re.search(r"Its confidence is \d+%", page.text(".trust"))
    page.ask("phone")
    assert page.sees(".answer", "I could not find it") and "866-222" in page.text(".aside")


def test_progress_stop_and_a_second_ask(visit):
    page = visit(reader := Gated(SCRIPT))
    page.choose(three=typed_pdf(["a", "b", "c"]))
    page.ask("total")
    page.all("[name=question]")[0].send_keys(" and typing goes on")
    reader.gate.release()
    assert page.sees(".status", "Reading page 2 (2 of 3)") and all(
        reader.started.acquire(timeout=30) for _ in range(2)
    )
    page.all(".stop")[0].click()
    assert page.sees(".status", "Stopped")
    page.ask("company")
    page.ask("date")
    # A request that comes later than these shows that the server has seen the earlier ones leave.
    page.browser.execute_script("return fetch('page.css')")
    reader.gate.release(9)
    assert page.sees(".answer", "25/03/2018") and reader.asked == ["total"] * 2 + ["date"] * 3


def test_a_new_file_takes_over_nothing_from_the_old_one(visit):
    page = visit(reader := Gated(SCRIPT))
    page.choose(first=typed_pdf(["a", "b", "c"]))
    page.all("summary")[0].click()
    page.all("[name=pages]")[0].send_keys("[1, 3]")
    page.ask("total")
    assert page.sees(".status", "Reading page 1 (1 of 2)") and reader.started.acquire(timeout=30)
    page.choose(second=typed_pdf(["a"]))
    assert page.sees("figcaption", "second.pdf")
    reader.gate.release(9)
    assert not page.text(".result") + page.text(".status").strip() + page.all("[name=pages]")[0].get_property("value")
    page.ask("company")
    assert page.sees(".answer", "Acme") and reader.asked == ["total", "company"]


def test_a_password_is_asked_for_in_plain_sight(visit):
    page, locked = visit(Scripted(SCRIPT)), io.BytesIO()
    with pikepdf.open(io.BytesIO(typed_pdf(["a"]))) as document:
        document.save(locked, encryption=pikepdf.Encryption(user="open", owner="own"))
    page.choose(locked=locked.getvalue())
    assert page.sees(".error", "locked.pdf: needs a password")
    (password,) = page.all("[name=password]")
    password.send_keys("wrong\t")
    assert page.sees(".error", "the password is wrong")
    password.clear()
    password.send_keys("open")
    page.ask("company")
    assert page.sees(".answer", "Acme") and not page.text(".error")


def test_an_example_shows_the_page_beside_its_sheet_and_no_box_for_a_guess(visit, checkpoints):
    page = visit(checkpoints("idefics3"), dtype="float32", max_new_tokens=3)
    page.all("[data-files]")[0].click()
    assert page.sees(".answer", "I could not find it") and "red box" not in page.text("figcaption")
    assert "What the model saw" in page.text("figcaption") and len(page.all("figure")) == 2
    page.all("figure button")[1].click()
    assert WebDriverWait(page.browser, 30).until(
        lambda each: each.find_element(By.CSS_SELECTOR, "dialog img").is_displayed()
    )


def table_tab(page):
    page.browser.find_element(By.CSS_SELECTOR, "[aria-controls=extract]").click()
    return page


def downloaded(page):
    content = httpx.get(page.all(".download")[0].get_property("href")).content
    return list(openpyxl.load_workbook(io.BytesIO(content)).active.values)[1:]


def test_a_table_is_corrected_in_place_and_follows_the_order_of_dates(visit):
    page = table_tab(visit(reader := Scripted(SCRIPT | {"date": "04/03/2018", "total": ("8.20", 0.3)})))
    page.choose(good=typed_pdf([marked_page(0)]), bad=b"words")
    page.all(".start")[0].click()
    assert page.sees(".count", "2 documents, 1 not read. 4 to check") and page.sees(".doubts", "could be swapped")
    asked = len(reader.asked)
    Select(page.all("[name=order]")[0]).select_by_value("month")
    assert page.waits_for("!document.body.textContent.includes('could be swapped')") and len(reader.asked) == asked
    page.all("[data-name=total] input")[0].send_keys("\b" * 4 + "9.20\n")
    assert page.sees(".count", "3 to check")
    good, bad = downloaded(page)
    assert good[:4] == ("good.pdf", "Acme", datetime.datetime(2018, 4, 3), 9.2) and bad[-3].startswith(
        "bad.pdf: not a"
    )


def test_finished_rows_show_at_once_and_outlast_stop_and_a_reload(visit):
    class Slow(Scripted):
        def read(self, sheet, questions, options):
            assert sheet.image.getpixel((0, 0))[0] == 0 or gate.wait(60)
            return super().read(sheet, questions, options)

    gate, page, files = threading.Event(), table_tab(visit(Slow(SCRIPT))), {}
    for number in range(2):
        marked_page(number).save(files.setdefault(f"scan{number}", io.BytesIO()), "PNG")
    page.choose(**{name: each.getvalue() for name, each in files.items()})
    page.all(".start")[0].click()
    assert page.sees(".status", "File 2 of 2") and page.sees(".count", "1 document.")
    page.browser.refresh()
    assert page.sees(".status", "File 2 of 2") and page.sees(".count", "1 document.")
    page.all(".stop")[0].click()
    assert page.sees(".status", "Stopped")
    gate.set()
    page.browser.refresh()
    assert page.sees(".count", "1 document.") and [row[0] for row in downloaded(page)] == ["scan0.pdf"]


def test_a_table_asks_for_a_password(visit):
    page, locked = table_tab(visit(Scripted(SCRIPT))), io.BytesIO()
    with pikepdf.open(io.BytesIO(typed_pdf([marked_page(0)]))) as document:
        document.save(locked, encryption=pikepdf.Encryption(user="open", owner="own"))
    page.choose(locked=locked.getvalue())
    page.all(".start")[0].click()
    assert page.sees("form .error", "locked.pdf: needs a password. Enter it")
    page.all("[name=password]")[0].send_keys("open\n")
    assert page.sees(".field", "company") and page.sees(".count", "1 document.")


def test_a_request_says_when_it_waits_and_bad_pages_get_plain_words(visit):
    page = table_tab(visit(reader := Gated(SCRIPT)))
    page.choose(first=typed_pdf([marked_page(0)]))
    page.all(".start")[0].click()
    assert reader.started.acquire(timeout=60)
    page.browser.find_element(By.CSS_SELECTOR, "[aria-controls=ask]").click()
    page.choose(five=typed_pdf(list("abcde")))
    page.all("summary")[0].click()
    page.all("[name=pages]")[0].send_keys("5x")
    page.ask("total")
    assert page.sees(".error", "Give the pages as numbers")
    page.all("[name=pages]")[0].send_keys("\b\n")
    assert page.sees(".status", "Reading page 5. It waits its turn")
    reader.gate.release(99)
    assert page.sees(".answer", "8.20")


def test_an_empty_question_or_a_vanished_file_leaves_the_answer(visit):
    page, name = visit(Scripted(SCRIPT)), "a_very_long_name" * 8
    metrics = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    page.choose(**{name: typed_pdf([marked_page(0)])})
    assert page.sees("figcaption", name) and page.waits_for("document.documentElement.scrollWidth <= innerWidth")
    page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    page.ask("company")
    assert page.sees(".aside", "The model looked at page 1.") and page.all(".explain")
    page.ask(" ")
    assert page.sees(".error", "Type a question") and page.text(".answer") == "Acme"
    (page.folder / f"{name}.pdf").unlink()
    page.ask("total")
    assert page.sees(".error", "has been moved, changed or deleted") and page.text(".answer") == "Acme"


def test_uploads_queue_up_and_each_schema_keeps_its_table(visit):
    page = table_tab(visit(reader := Gated(SCRIPT)))
    page.choose(first=typed_pdf([marked_page(0)]), second=typed_pdf([marked_page(1)]))
    page.all(".start")[0].click()
    assert reader.started.acquire(timeout=60)
    Select(page.all("[name=schema]")[0]).select_by_value("invoice")
    page.all("[name=file]")[0].clear()
    page.choose(third=ubl_xml())
    page.all(".start")[0].click()
    assert page.sees(".tables", "receipts")
    reader.gate.release(99)
    assert page.sees("option:checked", "third.pdf")
    page.all("[data-name=buyer] input")[0].send_keys(" & Co")
    invoices = page.all(".download")[0].get_property("href")
    page.all(".tables button")[0].click()
    assert page.sees(".count", "2 documents") and [row[0] for row in downloaded(page)] == ["first.pdf", "second.pdf"]
    assert "Muster Kunden AG & Co" in next(
        openpyxl.load_workbook(io.BytesIO(httpx.get(invoices).content)).active.iter_rows(2, values_only=True)
    )
