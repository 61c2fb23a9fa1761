"""The fleet page, in Chromium."""

import pytest
from selenium.webdriver.common.by import By

from edge.update.slots import Rejection
from tests.export.fleet.messages import NOON, air_check, cleared, clip, collect, event, fault, heartbeat, source
from tests.export.fleet.signing import Operator
from tests.export.fleet.test_alarms import HOSTILE
from tests.export.survey.browser import visit
from tests.training.pages import PHONE


def fill(operator):
    operator.publish("v1")
    operator.publish("v2", percent=20)
    old, new = operator.plan.releases
    collect(operator, *(heartbeat(f"van-{number:02}", old, uptime_s=7200.0) for number in range(50)))
    collect(
        operator, fault("van-40"), clip("van-40"), fault("van-41", time=NOON - 60), fault("van-42"), cleared("van-42")
    )
    collect(
        operator,
        heartbeat("van-43", old, sources=source(state="blind", problem="CH4 reads like CO2")),
        heartbeat("parked", old, age_s=300_000, retained=True),
        heartbeat("van-44", old, rejections=(Rejection("v2", new.sha256, "1", "it alarmed in shadow", False),)),
        *(air_check("van-45", day, 0.3 + day % 3 / 20) for day in range(20)),
        *(air_check("van-46", day, 0.3 + day * day / 220) for day in range(20)),
        air_check("van-47", 0, 40.0, rule="build_up"),
    )


@pytest.fixture
def show(browser, tmp_path):
    def show(operator):
        operator.command("page", "-o", tmp_path / "fleet.html")
        assert visit(browser, tmp_path / "fleet.html") == ([], [])

    return show


def texts(browser, selector):
    """Of the elements that are shown. A live page may replace them, so they are read in one step."""
    script = (
        "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)"
    )
    return [text.strip() for text in browser.execute_script(script, selector)]


def test_the_page_leads_with_who_needs_attention_and_draws_alarms_leaks_and_releases(browser, show, tmp_path):
    fill(operator := Operator(tmp_path))
    show(operator)
    assert texts(browser, "#needs button") == ["2 in alarm", "1 blind", "1 silent", "2 in trouble", "45 ok"]
    assert texts(browser, "#rows b")[:6] == ["van-40", "van-41", "van-43", "parked", "van-44", "van-46"]
    assert texts(browser, "#alarms h3 a") == ["van-40", "van-41"]
    assert texts(browser, "#alarms figcaption span:first-child") == ["oil_pressure", "engine_speed"]
    assert all(path.size["width"] > 250 for path in browser.find_elements(By.CSS_SELECTOR, "#fleet svg path"))
    assert texts(browser, "#leaks h3") == ["van-46", "van-45"]
    assert "1.9 psi/min, against a limit of 2. It was 0.3." in texts(browser, "#leaks .card")[0]
    newer, older = texts(browser, "#releases .card")
    assert ("1 rejecting" in newer, "0.0 alarms in 100 hours" in older) == (True, True)

    browser.find_element(By.ID, "more").click()
    assert len(texts(browser, "#rows b")) == 51
    browser.find_element(By.ID, "search").send_keys("Stuck")
    assert texts(browser, "#rows b") == ["van-40", "van-41"]
    browser.find_element(By.CSS_SELECTOR, "button[data-need=blind]").click()
    assert (texts(browser, "#rows"), texts(browser, "#fleet .card")) == (["No vehicles."], [])
    browser.find_element(By.CSS_SELECTOR, "button[data-need=blind]").click()
    browser.find_element(By.LINK_TEXT, "van-40").click()
    assert (texts(browser, "h1"), texts(browser, "#rows")) == (["van-40"], [])


def test_a_vehicles_text_stays_text_and_the_page_fits_a_phone(browser, show, operator):
    name = HOSTILE + "W" * 100
    collect(
        operator,
        heartbeat(name, bundle=HOSTILE),
        event(name, "source_problem", "run-1", problem=HOSTILE),
        fault(name, sensor=HOSTILE, bundle=HOSTILE),
        clip(name, names=[HOSTILE]),
        air_check(name, 0, 1.0, unit=HOSTILE, circuit=HOSTILE),
    )
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
    show(operator)
    assert browser.execute_script("return document.documentElement.scrollWidth") == PHONE["width"]
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert (browser.title, browser.find_elements(By.TAG_NAME, "img")) == ("Fleet", [])
    for section in ("#rows", "#alarms", "#leaks"):
        assert '</script><img src=x onerror="document.title=1">' in texts(browser, section)[0]
