"""Debian's Chromium, headless and with no network."""

import contextlib

from selenium import webdriver
from selenium.webdriver.chrome.service import Service


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "window-size=1240,1400",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options) as browser:
        yield browser


def prefer(browser, scheme):
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )


def load(browser, page):
    browser.get(page.as_uri())
    assert browser.get_log("browser") == []


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(n => n.textContent)", selector
    )


def choose(browser, label):
    """Clicks on a candidate in a report's ranking."""
    (button,) = [each for each in browser.find_elements("css selector", "#ranking button") if each.text == label]
    button.click()


def ranking(browser):
    """The cells of each candidate's row, from the best on."""
    return browser.execute_script(
        "return [...document.querySelectorAll('#ranking [data-rank]')]"
        ".map(body => [...body.rows[0].cells].map(cell => cell.textContent))"
    )
