"""A report as headless Chromium sees it."""

import contextlib
import json
import os
import shutil

import pytest
from selenium import webdriver

_QUIET = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync disable-dev-shm-usage"
)


@contextlib.contextmanager
def chromium():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in _QUIET.split():
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # it does not start as root otherwise
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_window_size(1050, 900)
        yield browser


def faults_of(browser, path):
    """Console messages, requests beyond the file itself, broken images and sideways overflow."""
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(path.as_uri())
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    requests = [
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    ]
    assert path.as_uri() in requests
    faults = [url for url in requests if url != path.as_uri() and not url.startswith("data:")]
    faults += [entry["message"] for entry in browser.get_log("browser")]
    faults += browser.execute_script(
        "return [...document.images].filter(image => !image.naturalWidth).map(image => image.alt)"
    )
    if browser.execute_script("return document.documentElement.scrollWidth > innerWidth"):
        faults.append("the page is wider than the window")
    return faults
