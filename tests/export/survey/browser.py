"""The system's own Chromium, headless. Nothing is downloaded."""

import json
import os
from contextlib import contextmanager

from selenium import webdriver

from tests.support import program

_QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1300,1000"
)


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in _QUIET.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


def visit(browser, page):
    """Open a file. Returns what the console complained of, and what the page asked for besides itself."""
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(page.as_uri())
    messages = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = [
        message["params"]["request"]["url"] for message in messages if message["method"] == "Network.requestWillBeSent"
    ]
    assert page.as_uri() in asked
    complaints = [entry["message"] for entry in browser.get_log("browser") if entry["level"] in ("WARNING", "SEVERE")]
    return complaints, [url for url in asked if url != page.as_uri() and not url.startswith(("data:", "blob:"))]


def resize(browser, width_px, height_px, touch):
    metrics = {"width": width_px, "height": height_px, "deviceScaleFactor": 1, "mobile": touch}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": touch})


def centre_of(browser, element):
    """In the window, once it has been scrolled into view and drawn there."""
    return browser.execute_script(
        """arguments[0].scrollIntoView({block: "center"});
        await new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)));
        const box = arguments[0].getBoundingClientRect();
        return [box.x + box.width / 2, box.y + box.height / 2];""",
        element,
    )


def touch(browser, *moments):
    """Each moment has a point for each finger. They are put down, moved and lifted."""
    for index, points in enumerate([*moments, []]):
        kind = "touchEnd" if not points else "touchMove" if index else "touchStart"
        fingers = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(points)]
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})


def point_at(browser, element):
    """Hover with a mouse, and tap on a phone."""
    if browser.execute_script("return navigator.maxTouchPoints"):
        touch(browser, [centre_of(browser, element)])
    else:
        hover(browser, element)


def hover(browser, element):
    x, y = centre_of(browser, element)
    browser.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", "x": x, "y": y})
