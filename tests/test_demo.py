import os
import shutil
import socket
import subprocess
import sys

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

import inksift

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")


@pytest.fixture
def demo_url(checkpoints, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--model", checkpoints("idefics3"), "--dtype", "float32", "--port", str(port)]
    command, environment = (
        [sys.executable, "-um", "inksift", "demo", *flags],
        {"GRADIO_TEMP_DIR": str(tmp_path / "up")},
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as server:
        try:
            assert any(f"http://127.0.0.1:{port}" in line for line in server.stdout)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    flags = ["--headless", "--disable-background-networking", "--disable-component-update", "--window-size=1280,900"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.implicitly_wait(60)
        yield driver


def test_upload_ask_and_see_the_evidence(demo_url, browser, checkpoints, page_file):
    def field(label):
        return browser.find_element(By.XPATH, f"//label[span[normalize-space()='{label}']]//*[@data-testid='textbox']")

    def ask_until(details):
        browser.find_element(By.XPATH, "//button[normalize-space()='Ask']").click()
        WebDriverWait(browser, 30).until(lambda _: details in field("Details").get_attribute("value"))

    browser.get(demo_url)
    ask_until("Choose a PDF or an image")
    browser.find_element(By.CSS_SELECTOR, "input[type=file]").send_keys(str(page_file))
    browser.find_element(By.CSS_SELECTOR, "a[download='page.png']")
    ask_until("the question is empty")
    field("Question").send_keys("<b>Total?</b>")
    ask_until("page 1")

    (expected,) = inksift.pipeline(checkpoints("idefics3"), dtype="float32")(page_file, "<b>Total?</b>")
    assert field("Answer").get_attribute("value").split() == expected["answer"].split()
    picture = browser.find_element(By.CSS_SELECTOR, ".image-container img")
    assert WebDriverWait(browser, 60).until(lambda _: picture.get_property("naturalHeight")) > 1200
