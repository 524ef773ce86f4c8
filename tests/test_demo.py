import base64
import io
import os
import shutil

import openpyxl
import pikepdf
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

import inksift
from inksift.serving.demo import build_demo

from .scripted_reader import Gated, Scripted, marked_page
from .typed_pdfs import typed_pdf

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
SCRIPT = {"phone": ("866-222", 0.01), "subtotal": "", "total": "<b>8.20</b>", "date": ("25/03/2018", 0.3), "": "Acme"}


def start_browser():
    options = webdriver.ChromeOptions()
    flags = ["--headless", "--disable-background-networking", "--disable-component-update", "--window-size=1280,900"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


@pytest.fixture(scope="module")
def browser():
    with start_browser() as driver:
        yield driver


class Visitor:
    def __init__(self, browser, url, folder):
        self.browser, self.folder = browser, folder
        browser.get(url)

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, f"main:not([hidden]) {selector}")

    def text(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent).join(' ')"
        return self.browser.execute_script(script, f"main:not([hidden]) {selector}")

    def sees(self, selector, words):
        return WebDriverWait(self.browser, 60, 0.05).until(lambda _: words in self.text(selector))

    def choose(self, **files):
        for name, content in files.items():
            (self.folder / f"{name}.pdf").write_bytes(content)
        self.all("[name=file]")[0].send_keys("\n".join(str(self.folder / f"{name}.pdf") for name in files))

    def ask(self, question):
        (field,) = self.all("[name=question]")
        field.clear()
        field.send_keys(f"{question}\n")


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
    page.ask("phone")
    assert page.sees(".answer", "Not found") and "866-222" in page.text(".aside")


def test_progress_stop_and_a_second_ask(visit):
    page = visit(reader := Gated(SCRIPT))
    page.choose(three=typed_pdf(["a", "b", "c"]))
    page.ask("total")
    reader.gate.release()
    assert page.sees(".status", "Reading page 2 of 3") and all(reader.started.acquire(timeout=30) for _ in range(2))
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
    assert page.sees(".status", "Reading page 1 of 2") and reader.started.acquire(timeout=30)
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
    assert page.sees(".answer", "Not found") and "red box" not in page.text("figcaption")
    assert "What the model saw" in page.text("figcaption") and len(page.all("figure")) == 2
    page.all("figure button")[1].click()
    assert page.browser.find_element(By.CSS_SELECTOR, "dialog img").is_displayed()


def test_several_files_become_a_table_with_flags_and_a_download(visit):
    page = visit(Scripted(SCRIPT))
    page.browser.find_element(By.CSS_SELECTOR, "[aria-controls=extract]").click()
    page.choose(good=typed_pdf([marked_page(0)]), bad=b"words")
    page.all(".start")[0].click()
    assert page.sees(".flagged", "2018-03-25") and "bad.pdf: not a readable" in page.text("td.error")
    content = base64.b64decode(page.all(".download")[0].get_attribute("href").partition(",")[2])
    assert [row[:2] for row in openpyxl.load_workbook(io.BytesIO(content)).active.values][1] == ("good.pdf", "Acme")
