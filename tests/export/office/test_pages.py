"""The live pages, in Chromium, at a desktop's size and a phone's."""

import time

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from firmware_bridge.frames import Channel
from tests.export.fleet.messages import PLUME, air_check, clip, collect, event, fault, heartbeat
from tests.export.fleet.test_alarms import HOSTILE
from tests.export.fleet.test_page import fill, texts
from tests.export.office.rig import Office, Webhook
from tests.export.office.test_access import PASSWORD
from tests.support import roadwatch, wait_until
from tests.training.pages import PHONE

LEAK = {
    "severity": "urgent",
    "title": "Air brake pressure is too low",
    "advice": "Stop when it is safe",
    "monitor": "air",
}
LEAK |= {"circuit": "air_circuit_1", "unit": "psi", "limit": 60.0, "detail": "air_circuit_1 is at 41 psi"}


@pytest.mark.parametrize(
    "size", [PHONE, PHONE | {"width": 1300, "height": 1000, "mobile": False}], ids=["phone", "desktop"]
)
def test_a_new_alarm_leads_with_no_reload_and_is_dealt_with_on_its_page(rig, browser, size, record_property):
    fill(office := Office(rig))
    hook, (_, withdrawn) = Webhook(rig), office.plan.releases
    office.command("rollback")
    plume = PLUME | {"phase": "open", "severity": "service", "title": "Methane is high", "detail": "9 ppm"}
    collect(office, heartbeat("van-07", withdrawn), event("van-09", "plume_started", "p-1", **plume))
    collect(office, *(air_check("van-49", day, 0.4) for day in range(5)))
    office.start("--notify", hook.url)
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    rig.callback(browser.execute_cdp_cmd, "Emulation.clearDeviceMetricsOverride", {})
    rig.callback(browser.get, "about:blank")

    def shows(selector, words):
        wait_until(lambda: words in "".join(texts(browser, selector)[:1]), words)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= size["width"]

    def press(selector):
        browser.execute_script("document.querySelector(arguments[0]).click()", selector)

    browser.get(office.url)
    shows("#releases .card", "Withdrawn\n\nIt still runs on van-07.")
    shows("#plumes .card", "Methane is high")
    collect(office, fault("van-49", **LEAK), clip("van-49", names=["x"], channels=(Channel("air_circuit_1", "kPa"),)))
    stored_s = time.monotonic()
    shows("#rows b", "van-49")
    record_property("seconds_to_the_page", time.monotonic() - stored_s)
    shows("#alarms figcaption", "air_circuit_1 psi")
    shows("#alarms figcaption", "line at 60")

    browser.find_element(By.ID, "search").send_keys("brake")
    wait_until(lambda: texts(browser, "#rows b") == texts(browser, "#alarms h3 a") == ["van-49"], "the search")
    assert (texts(browser, "#plumes .card"), texts(browser, "#leaks h3")) == ([], ["van-49"])
    press("#rows a")
    shows("h1", "van-49")
    press(".card p a")
    shows("#alarm .state", "open")
    browser.find_element(By.NAME, "note").send_keys(HOSTILE.encode("ascii", "ignore").decode())
    press("[value=take]")
    shows("#alarm .state", "taken by")
    assert ("<img src=x" in texts(browser, "#alarm")[0], browser.find_elements(By.TAG_NAME, "img")) == (True, [])
    press("[value=repaired]")
    shows("#alarm .state", "repaired")
    collect(office, event("van-49", "fault_raised", "run-9", "run-sensors-1", phase="update", time=time.time(), **LEAK))
    shows("#alarm .state", "open again after a repair")
    wait_until(lambda: len(hook.messages) == 2, "a second message")
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    on_paper = texts(browser, "h1, button")
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert on_paper == ["Workshop job"]
    roadwatch("fleet", "person", office.repo, "dispatch", "--look-only", input=PASSWORD, start_new_session=True)
    shows("h1", "Sign in")
    browser.find_element(By.NAME, "name").send_keys("dispatch")
    browser.find_element(By.NAME, "password").send_keys(PASSWORD, Keys.ENTER)
    shows("#alarm .state", "open again")
    assert texts(browser, "main button") == ["Print a job"]
    office.kill()
    shows("#cut-off", "cannot reach the office")
