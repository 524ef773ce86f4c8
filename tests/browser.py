"""A real browser that reaches only this machine, and a person who uses it."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

needs_browser = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")


def start_browser():
    options = webdriver.ChromeOptions()
    flags = ["--headless", "--disable-background-networking", "--disable-component-update", "--window-size=1280,900"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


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

    def waits_for(self, condition):
        return WebDriverWait(self.browser, 30, 0.05).until(lambda each: each.execute_script(f"return {condition}"))

    def types(self, keys, into):
        """Once the field `into` has the focus."""
        self.waits_for(f"document.activeElement.form?.dataset.name === {into!r}")
        self.browser.switch_to.active_element.send_keys(keys)

    def shows_box(self):
        """Whether the value's box comes into view, with nothing over it."""
        return self.waits_for("""[...document.querySelectorAll(".box")].some((box) => {
            const { x, y, width, height } = box.getBoundingClientRect();
            return document.elementFromPoint(x + width / 2, y + height / 2) === box
        })""")
