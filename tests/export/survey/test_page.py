import json
import sqlite3
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

from edge.journal.database import journal_file
from export.survey.faults import faults_of
from export.survey.page.drives import drives_of
from export.survey.page.render import survey_page
from export.survey.rows import LeakRow
from tests.edge.monitors.methane.drives import START_S, northward, write_log
from tests.export.survey.browser import centre_of, hover, point_at, resize, touch, visit
from tests.export.survey.streets import street, surveyed
from tests.support import public_data, roadwatch, wait_until

MARKUP = "<img src=x onerror=alert(1)><b>"
LONG_NAME = "CFADS2274-20170315-155022Z-DataLog_User-with-a-long-name-"
SIZES = {"desktop": (1300, 900, False), "phone": (375, 700, True)}


def event(name, event_id, after_s, **fields):
    return {"event": name, "id": event_id, "time": START_S + after_s, "monitor": "sensors", **fields}


@pytest.fixture(scope="module")
def two_days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    first = street({300: 40.0, 700: 1.0}, {300: 20.0}, lag_s=2) | {"INST_STATUS": np.repeat([707, 963], [40, 160])}
    second = street({300: 3.0}, start_s=START_S + 86_400, lag_s=2) | {"INST_STATUS": np.full(100, 963)}
    earlier = [LeakRow(id=f"</script>{MARKUP}", lat=40.0, lon=-105.002, own_columns={MARKUP: MARKUP})]
    findings = surveyed(folder, first, second, name=LONG_NAME, inlet_delay_s=2, previous=earlier)
    raised = event("fault_raised", "a", 60, sensor="EtalonTemp", rule="stuck", source=f"</script>{MARKUP}")
    findings.survey.faults += faults_of([raised, event("fault_cleared", "a", 120)], None)
    (folder / "map.html").write_bytes(survey_page(findings))
    return folder / "map.html"


@pytest.fixture(params=SIZES)
def page(request, browser, two_days):
    resize(browser, *SIZES[request.param])
    assert visit(browser, two_days) == ([], [])
    yield browser
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]


def one(page, selector):
    return page.find_element("css selector", selector)


def texts(page, selector):
    return page.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => (e.innerText ?? e.textContent).trim())", selector
    )


def shown(browser, path):
    """The text of a page that opens with no complaint and no request."""
    assert visit(browser, path) == ([], [])
    return browser.execute_script("return document.body.innerText")


def test_a_leaks_position_can_be_selected_copied_and_navigated_to(page):
    one(page, "tr .position").click()
    assert page.execute_script("return String(getSelection())").strip() == "40.00270, -105.00000"
    page.execute_cdp_cmd("Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]})
    one(page, "tr[data-rank='2'] .copy").click()
    wait_until(lambda: "Copied" in texts(page, ".copy"), "the copy")
    assert page.execute_script("return navigator.clipboard.readText()") == "40.00630, -105.00000"
    assert page.find_element("link text", "Navigate").get_attribute("href").endswith("destination=40.002698,-105.0")
    assert one(page, "tr a[href^='geo:40.002698,-105.0']").is_displayed() == (one(page, "html").size["width"] < 400)


def test_a_leak_that_is_clicked_in_the_list_is_marked_on_the_map_with_its_rank(page):
    one(page, "tr[data-rank='2'] b").click()
    assert texts(page, "#map .chosen") == ["2"]
    on_top = """const marker = document.querySelector("#map .chosen"), box = marker.getBoundingClientRect();
        return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === marker"""
    wait_until(lambda: page.execute_script(on_top), "the marker to be in view")
    assert texts(page, ".leaflet-popup")[0].startswith("Leak 2")


def test_pointing_at_the_first_leak_gives_the_lists_own_figures(page):
    point_at(page, one(page, "#map .rank.verified"))
    wait_until(lambda: texts(page, ".leaflet-tooltip, .leaflet-popup"), "a label")
    figures = " ".join(texts(page, "tr[data-rank='1'] .figures")).split()
    assert "Seen on 3 of 3 passes" in " ".join(figures)
    for label in texts(page, ".leaflet-tooltip, .leaflet-popup"):
        assert label.split()[: 2 + len(figures)] == ["Leak", "1", *figures]


def test_the_list_comes_first_and_fits_the_screen_and_the_map_zooms_by_pinch_or_wheel(page):
    width_px = one(page, "html").size["width"]
    assert page.execute_script("return document.documentElement.scrollWidth") <= width_px
    position = one(page, "tr .position").rect
    assert position["x"] + position["width"] < width_px
    assert position["y"] < page.execute_script("return innerHeight")

    def spread_px():
        first, second, _ = (marker.rect["y"] for marker in page.find_elements("css selector", "#map .rank"))
        return abs(first - second)

    before_px = spread_px()
    x, y = centre_of(page, one(page, "#map"))
    if width_px < 400:
        touch(page, *([(x - apart, y), (x + apart, y)] for apart in range(30, 130, 20)))
    else:
        wheel = {"type": "mouseWheel", "x": x, "y": y, "deltaX": 0, "deltaY": -300}
        page.execute_cdp_cmd("Input.dispatchMouseEvent", wheel)
    wait_until(lambda: spread_px() > 1.5 * before_px, "the map to zoom in")
    assert page.execute_script("return visualViewport.scale") == 1


def test_each_drive_has_its_own_trace_which_can_be_looked_into(page):
    assert texts(page, "#drive option") == [
        f"2023-11-14 22:13:20 to 22:16:39 UTC, {LONG_NAME}0.csv, 3 plumes, doubtful",
        f"2023-11-15 22:13:20 to 22:14:59 UTC, {LONG_NAME}1.csv, 1 plume, good",
    ]
    Select(one(page, "#drive")).select_by_index(1)
    assert len(texts(page, "#chart circle")) == 1
    hover(page, one(page, "#chart circle"))
    wait_until(lambda: one(page, "#tip").text.startswith("5.00 ppm at 22:13:52"), "the reading")
    ActionChains(page, duration=0).drag_and_drop_by_offset(one(page, "#chart"), 80, 0).perform()
    assert not texts(page, "#chart circle")
    one(page, "#whole-drive").click()
    assert len(texts(page, "#chart circle")) == 1


def in_view(page, selector):
    """Whether an element is on the screen, with nothing over it."""
    return page.execute_script(
        """const it = document.querySelector(arguments[0]), box = it.getBoundingClientRect();
        return it.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))""",
        selector,
    )


def test_choosing_a_drive_shows_it_on_the_map_and_two_analysers_have_names_of_their_own(browser, tmp_path):
    far = street({5500: 2.0}, turns_m=(5000, 6000), start_s=START_S + 86_400)
    (tmp_path / "map.html").write_bytes(survey_page(surveyed(tmp_path, street({500: 9.0}), street({500: 8.0}), far)))
    resize(browser, *SIZES["desktop"])
    shown(browser, tmp_path / "map.html")
    assert len(set(texts(browser, "#drive option"))) == 3
    for index, in_sight in ((2, [False, True]), (0, [True, False])):
        Select(one(browser, "#drive")).select_by_index(index)
        assert one(browser, "#drive-key").is_displayed()
        assert [in_view(browser, f"#map .leaflet-marker-icon:nth-child({rank}) .rank") for rank in (1, 2)] == in_sight


def test_quality_leads_a_resurvey_has_a_summary_and_an_unknown_origin_is_said_and_explained(page):
    assert one(page, "#quality").text.startswith("Drives: 1 good, 1 doubtful. The analyser's status flags")
    assert one(page, "#quality").rect["y"] < one(page, ".totals").rect["y"]
    assert one(page, "#resurvey").text == "Since the earlier list. New: 2. Not driven past: 1."
    assert "Origin not known" in one(page, "tr[data-rank='1']").text
    assert "Pipeline gas holds ethane" in one(page, "#key").text


def test_a_leak_leads_to_its_trace_and_the_trace_back_to_its_leak(page):
    Select(one(page, "#drive")).select_by_index(1)
    one(page, "tr[data-rank='2'] .to-trace").click()
    assert Select(one(page, "#drive")).first_selected_option.text.startswith("2023-11-14")
    assert in_view(page, "#chart circle[data-rank='2'][r='7']")
    ActionChains(page, duration=0).click(one(page, "#chart circle[data-rank='2']")).perform()
    assert texts(page, "#map .chosen") == ["2"]
    assert in_view(page, "#map .chosen")


def test_no_marker_hides_another_and_those_that_would_are_counted_until_a_click_parts_them(browser, tmp_path):
    drive = street({500: 9.0, 600: 5.0, 700: 3.0}, turns_m=(-9000, 9000))
    (tmp_path / "map.html").write_bytes(survey_page(surveyed(tmp_path, drive)))
    resize(browser, *SIZES["desktop"])
    shown(browser, tmp_path / "map.html")
    (gathered,) = [marker for marker in browser.find_elements("css selector", "#map .rank") if marker.is_displayed()]
    assert (gathered.text, gathered.get_attribute("data-more")) == ("1", "+2")
    gathered.click()
    heights = sorted(
        marker.rect["y"] for marker in browser.find_elements("css selector", "#map .rank") if marker.is_displayed()
    )
    assert [lower - upper > 34 for upper, lower in pairwise(heights)] == [True, True]


def test_on_a_phone_held_sideways_the_chosen_leak_and_its_label_are_on_the_map(browser, two_days):
    resize(browser, 667, 320, True)
    visit(browser, two_days)
    one(browser, "tr[data-rank='1'] b").click()
    wait_until(lambda: in_view(browser, "#map .chosen") and in_view(browser, ".leaflet-popup b"), "the leak")


def test_a_plume_over_twenty_ppm_is_on_a_plain_axis(page):
    labels = page.find_elements("css selector", "#chart .ppm")
    assert texts(page, "#chart .ppm") == ["0", "10", "20", "30", "40", "50"]
    heights = [float(label.get_dom_attribute("y")) for label in labels]
    assert [low - high for low, high in pairwise(heights)] == pytest.approx([heights[0] - heights[1]] * 5)
    assert heights[5] < float(one(page, "#chart circle").get_dom_attribute("cy")) < heights[4]


def test_pointing_at_a_fault_says_what_failed_and_when(page):
    point_at(page, one(page, ".lane.fault button"))
    wait_until(lambda: one(page, "#tip").text, "the fault's details")
    assert one(page, "#tip").text.splitlines() == [
        "Fault (sensors): EtalonTemp",
        "2023-11-14 22:14:20 to 22:15:20 UTC",
        "rule: stuck",
        f"From </script>{MARKUP}",
    ]
    assert not texts(page, "img")


def test_the_tables_are_in_plain_words_and_whole_with_a_key_and_the_inputs(page):
    text = one(page, "body").text
    assert texts(page, ".first th") == ["Rank", "Size", "Evidence", "Position"]
    assert "Analyser warning" in texts(page, "tr .tag")
    assert "Analyser warning" in texts(page, "#key dt")
    assert all(words in text for words in (f"{LONG_NAME}0.csv", f"{LONG_NAME}1.csv", "Inlet delay 2 s", "over 10%"))
    assert "Not driven past" in one(page, "section.earlier").text
    assert not any(words in text for words in ("instrument_status", "fault_raised", "Could be", "None"))
    cut = "return [...document.querySelectorAll('td, th, li')].filter(e => e.scrollWidth > e.clientWidth + 1).length"
    assert page.execute_script(cut) == 0


def test_print_keeps_the_list_and_the_map_and_drops_the_controls(page):
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    displayed = [one(page, part).is_displayed() for part in ("tr .position", "#map", "tr .copy", "#chart", "#print")]
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert displayed == [True, True, False, False, False]


def test_the_public_survey_opens_with_no_error_and_no_request(browser, tmp_path):
    roadwatch("map", public_data("methane_survey"), "--inlet-delay", 4, "-o", tmp_path / "map.html")
    assert "4.83 ppm" in shown(browser, tmp_path / "map.html")
    assert len({name[:10] for name in texts(browser, "#drive option")}) == 9


def test_a_state_folder_shows_its_own_events_and_markup_in_its_name_stays_text(browser, rig):
    rig.state = rig.folder / MARKUP
    device = rig.device()
    daemon = rig.run_port(device)
    device.send(write_log(rig.folder / "log.csv", northward(peaks={50: 3.21})).read_bytes())
    daemon.until_frames(100)
    device.unplug()
    daemon.until_events("source_lost")
    daemon.stop()

    roadwatch("map", rig.state, "-o", rig.folder / "map.html")
    text = shown(browser, rig.folder / "map.html")
    assert all(words in text for words in (MARKUP, "3.21 ppm", "Source lost", "100 frames"))
    assert not texts(browser, "img")

    with closing(sqlite3.connect(journal_file(rig.state))) as journal, journal:
        journal.execute("DELETE FROM batches")
    for name in ("old.geojson", "old.html"):
        roadwatch("map", rig.folder, "-o", rig.folder / name)
    leak, _plume = json.loads((rig.folder / "old.geojson").read_text())["features"]
    assert [leak["properties"][key] for key in ("seen_by", "max_ch4_ppm", "passes")] == [MARKUP, 3.21, 1]
    assert "3.21 ppm" in shown(browser, rig.folder / "old.html")


def test_a_log_with_no_time_or_position_still_gives_its_trace_and_plumes(browser, tmp_path):
    log = write_log(tmp_path / "log.csv", {"CH4": northward(peaks={50: 3.0})["CH4"], "H2O": np.ones(100)})
    assert "--track" in roadwatch("map", log, "-o", tmp_path / "map.html").stderr
    assert "there is no map" in shown(browser, tmp_path / "map.html")
    assert "3.00 ppm" in one(browser, "#unplaced").text
    assert len(texts(browser, "#chart circle")) == 1


def test_a_log_with_a_single_fix_opens_with_no_error(browser, tmp_path):
    (tmp_path / "map.html").write_bytes(survey_page(surveyed(tmp_path, northward(1))))
    assert "1 frame." in shown(browser, tmp_path / "map.html")


def test_only_a_page_with_streets_names_a_tile_server_and_it_may_load_nothing_else(tmp_path):
    findings = surveyed(tmp_path, northward())
    assert b"cartocdn" not in survey_page(findings)
    policy = b"default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: "
    assert policy + b'https://basemaps.cartocdn.com"' in survey_page(findings, streets=True)


def test_a_long_survey_is_thinned_without_losing_its_peak(tmp_path):
    drive = northward(100_000, peaks={77_777: 2.15})
    drive["CH4"] += np.random.default_rng(0).normal(0, 0.003, 100_000)
    findings = surveyed(tmp_path, drive)
    (drawn,) = drives_of(findings)
    assert len(drawn.ch4_ppm) <= 5000
    assert max(drawn.ch4_ppm) == round(drive["CH4"].max(), 3)
    assert len(survey_page(findings)) < 2_000_000


def test_a_fault_is_drawn_from_its_raise_to_its_clear_or_else_to_the_end_of_the_drive(tmp_path):
    events = [
        event("fault_raised", "a", 0, sensor="EtalonTemp"),
        event("fault_raised", "b", 5, sensor="DasTemp"),
        event("fault_raised", "a", 10, sensor="CavityTemp"),
        event("fault_cleared", "a", 20),
    ]
    findings = surveyed(tmp_path, northward())
    findings.survey.faults += faults_of(events, None)
    assert [(lane.name, lane.spans[0].start_s, lane.spans[0].end_s) for lane in drives_of(findings)[0].lanes] == [
        ("Fault (sensors): EtalonTemp", 0, 10),
        ("Fault (sensors): DasTemp", 5, 99),
        ("Fault (sensors): CavityTemp", 10, 20),
    ]
