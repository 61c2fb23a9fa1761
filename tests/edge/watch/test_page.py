"""`roadwatch watch` beside a real daemon, in a real browser at a phone's size."""

import csv
import http.client
import itertools
import json
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.edge.daemon.conftest import rig  # noqa: F401
from tests.edge.daemon.rig import keep_sending
from tests.export.survey.browser import chromium
from tests.support import ROADWATCH, refusal, roadwatch, wait_until

# ruff: noqa: F811  (fixtures)

PHONE = {"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": True}


def start_watch(rig, *options, host="127.0.0.1"):
    """The process, and its link by way of loopback."""
    command = [*ROADWATCH, "watch", "--state", rig.state, "--listen", f"{host}:0", *options]
    process = rig.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    rig.callback(process.kill)
    link = urlsplit(process.stdout.readline().strip())
    return process, link._replace(netloc=f"127.0.0.1:{link.port}")


def get(link, target, **headers):
    connection = http.client.HTTPConnection(link.netloc, timeout=60)
    connection.request("GET", target, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()


class Van:
    """It drives north, by 11 m for each step."""

    def __init__(self, rig, *options):
        self.device, self.second, self.steps = rig.device(), 0, 0
        self.daemon = rig.run_config(*options)
        self.device.send(b"time,CH4 (ppm),latitude,longitude\n")

    def send(self, ppm=None, steps=1):
        self.second, self.steps = self.second + 1, self.steps + steps
        ppm = ppm or 1.95 + self.second % 5 / 1000
        self.device.send(b"%d,%g,%.5f,-93.6\n" % (1_700_000_000 + self.second, ppm, 41.6 + self.steps / 1e4))


def test_the_page_follows_a_drive_and_is_never_green_in_trouble(rig):
    van, (watch, link) = Van(rig), start_watch(rig)
    browser = rig.enter_context(chromium())
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
    browser.get(link.geturl())

    def text(name):
        return browser.find_element("id", name).text

    def shows(word, send=lambda: None):
        keep_sending(send, lambda: text("word") == word, word)
        return browser.execute_script("return document.body.dataset.tone")

    assert shows("LOW", van.send) == "ok"
    keep_sending(van.send, lambda: van.second > 50, "a background")
    browser.find_element("id", "sound").click()
    browser.execute_script("soundedAt = 0")
    van.send(44.0)
    assert shows("HIGH") == "high"
    assert browser.execute_script("return soundedAt > 0 && audio.state") == "running"
    assert shows("LOW", van.send) == "ok"
    keep_sending(van.send, lambda: "m behind you" in text("way"), "the way back")
    assert "high, 44.00 ppm" in text("plume")
    assert "to the south" in text("plume")
    assert browser.execute_script("return document.documentElement.scrollWidth") == PHONE["width"]
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []

    assert shows("UNKNOWN", lambda: van.send(0.2)) == "unknown"
    assert "analyser is blind" in text("detail")
    assert shows("LOW", van.send) == "ok"
    watch.send_signal(signal.SIGSTOP)
    assert shows("OFFLINE", van.send) == "unknown"
    assert "live" not in text("sources")
    watch.send_signal(signal.SIGCONT)
    assert shows("LOW", van.send) == "ok"
    van.daemon.kill()
    assert shows("STOPPED") == "unknown"
    assert len(van.daemon.frames()) >= van.second - 1


class Cab:
    """A van that has driven 40 steps in clean air, with the page open."""

    def __init__(self, rig, *options, size=PHONE):
        self.rig, self.van = rig, Van(rig, *options)
        self.watch, self.link = start_watch(rig)
        self.browser = rig.enter_context(chromium())
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.browser.get(self.link.geturl())
        self.drive(*[None] * 40)

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def js(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def drive(self, *readings, steps=1):
        """Send these, and then stand until the page shows the van there."""
        for ppm in readings:
            self.van.send(ppm, steps)
        there = f"Math.abs(latest?.place?.[0] - {41.6 + self.van.steps / 1e4}) < 1e-6 && latest.has_position"
        self.stand_until(lambda: self.js(there), "the van's place")

    def stand_until(self, done, what):
        keep_sending(lambda: self.van.send(steps=0), done, what)

    def restart(self, meanwhile=lambda: None):
        run = self.js("day.run")
        self.watch.kill()
        self.watch.wait()
        meanwhile()
        self.watch, _ = start_watch(self.rig, "--listen", self.link.netloc)
        self.stand_until(lambda: self.js("day.run") != run, "the new run")

    def drawn(self, steps):
        """The kinds of line at a place on the street."""
        inside = "$('map').getContext('2d').isPointInStroke(day.paths[kind], ...place)"
        place = f"spot([{41.6 + steps / 1e4}, -93.6])"
        return self.js(f"(($('map').width += 0), place = {place}, Object.keys(day.paths).filter(kind => {inside}))")


def test_a_restart_keeps_the_days_passes_and_draws_nothing_across_its_gap(rig):
    cab = Cab(rig)
    for steps in (1, 1, -1):
        cab.drive(*[None] * 12, steps=steps)
    assert [cab.drawn(45), cab.drawn(55)] == [["once"], ["once", "twice"]]

    def drive_on_unwatched():
        for ppm in [None] * 40 + [9.0] + [None] * 20:
            cab.van.send(ppm)
        cab.van.daemon.until_events("plume")
        cab.van.daemon.until_status(lambda status: status.sources["analyser"].frames >= cab.van.second - 1)

    cab.restart(drive_on_unwatched)
    cab.drive(*[None] * 10)
    assert [cab.drawn(steps) for steps in (45, 55, 90, 118)] == [["once"], ["once", "twice"], [], ["once"]]
    readings = cab.js("latest.trace.map(point => point[1])")
    assert {after for ppm, after in itertools.pairwise(readings) if ppm == 9.0} - {9.0} == {None}


def test_the_way_is_measured_from_where_the_van_is_and_not_from_where_its_air_was_drawn_in(rig):
    cab = Cab(rig, "inlet_delay_s = 4")
    for ppm in [None] * 4 + [9.0]:
        cab.van.send(ppm)
    wait_until(lambda: cab.js("Math.abs(latest.place[0] - 41.6045) < 1e-6 && latest.plumes.length"), "the plume")
    assert cab["#way"].text == "40 m behind you"


def test_a_large_plume_stays_the_target_and_the_driver_can_choose_another_zoom_and_add_a_note(rig):
    cab, words = Cab(rig), "=<b>smell</b>, Straße 5"
    cab.drive(30.0, *[None] * 20, 2.5, *[None] * 10)
    cab.stand_until(lambda: cab.js("$('plumes').children.length") == 2, "both plumes")
    assert (cab["#way"].text, cab["#plume"].text[:15]) == ("340 m behind you", "high, 30.00 ppm")
    cab["#plumes li:last-child button"].click()
    assert (cab["#target-title"].text, cab["#way"].text) == ("Chosen plume", "110 m behind you")

    pictures = set()
    for button in ("#closer", "#farther", "#whole"):
        cab[button].click()
        pictures.add(cab.js("$('map').toDataURL()"))
    assert len(pictures) == 3

    cab["#note"].send_keys(words + "\n")
    wait_until(lambda: words in cab["#driver-notes"].text, "the note")
    cab.restart()
    assert words in cab["#driver-notes"].text
    (note,) = csv.DictReader(get(cab.link, "/notes.csv")[1].decode("utf-8-sig").splitlines())
    assert (note["note"], note["lat"], note["plume"]) == (f"'{words}", "41.606200", cab.js("chosenId"))


def test_a_reload_warns_that_the_sound_is_off_and_sideways_a_fault_leaves_the_distance_in_view(rig):
    cab = Cab(rig, size=PHONE | {"width": 667, "height": 320})
    cab["#sound"].click()
    wait_until(lambda: cab["#sound"].text == "Sound is on", "the sound")
    cab.browser.get("about:blank")  # Chromium carries a tap over a plain reload, which phones do not.
    cab.browser.get(cab.link.geturl())
    wait_until(lambda: cab["#sound"].text == "No sound until you tap the screen", "the warning")
    cab["#level"].click()
    wait_until(lambda: cab["#sound"].text == "Sound is on", "the sound again")

    cab.drive(9.0, *[None] * 9, *[1.6, None] * 5)
    cab.stand_until(lambda: cab["#word"].text == "FAULT", "the fault")
    assert "cannot be trusted" in cab["#title"].text
    assert cab["#way"].text == "210 m behind you"
    assert max(cab.js(f"$('{name}').getBoundingClientRect().bottom + scrollY") for name in ("way", "detail")) < 320


def test_a_note_needs_the_token_and_json_and_a_bad_one_is_refused(rig):
    _, link = start_watch(rig, host="0.0.0.0")

    def post(query, body=b'{"text": "here"}', content_type="application/json"):
        connection = http.client.HTTPConnection(link.netloc, timeout=60)
        connection.request("POST", f"/note?{query}", body, {"Content-Type": content_type})
        with connection.getresponse() as response:
            return response.status

    refused = post(""), post(link.query, content_type="text/plain"), post(link.query, b'{"text": "%s"}' % (b"a" * 201))
    assert (refused, get(link, f"/notes.csv?{link.query}")[0]) == ((403, 403, 400), 404)
    assert (post(link.query), get(link, f"/notes.csv?{link.query}")[0], get(link, "/notes.csv")[0]) == (200, 200, 403)


def test_an_urgent_alarm_fills_a_phones_first_screen_and_a_fleets_words_stay_text(rig):
    rules, bundle, title = rig.folder / "rules.toml", rig.folder / "rules.bundle", "<b>Gearbox</b> is & stays too hot"
    rule = f'channel = "coolant_temperature"\nabove = 90\nfor_s = 0\nseverity = "urgent"\ntitle = "{title}"'
    rules.write_text(f"[rules.hot]\n{rule}\n")
    roadwatch("export", rules, "-o", bundle)
    device, seconds = rig.device(), itertools.count(1_700_000_000)
    rig.run_port(device, "--bundle", bundle)
    device.send(b"time,coolant_temperature (degC)\n")
    browser = rig.enter_context(chromium())
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
    browser.get(start_watch(rig)[1].geturl())
    shown = browser.find_element("id", "title")
    keep_sending(lambda: device.send(b"%d,95\n" % next(seconds)), lambda: shown.text == title, "the rule's title")
    assert browser.find_element("id", "word").text == "URGENT"
    assert browser.execute_script("return $('detail').getBoundingClientRect().bottom") < PHONE["height"]


def test_it_stays_small_and_writes_nothing(rig):
    van = Van(rig)
    for ppm in [None] * 40 + [9.0]:
        van.send(ppm)
    van.daemon.until_events("plume_started")
    van.daemon.stop()
    before = {path: path.stat().st_mtime_ns for path in rig.state.rglob("*")}
    watch, link = start_watch(rig)
    view = json.loads(wait_until(lambda: get(link, "/view")[1], "a view"))["view"]
    assert (view["word"], view["plumes"][0]["peak_ppm"]) == ("STOPPED", 9.0)
    assert "numpy" not in Path(f"/proc/{watch.pid}/maps").read_text()
    assert int(Path(f"/proc/{watch.pid}/status").read_text().split("VmHWM:")[1].split()[0]) < 50 * 1024
    watch.terminate()
    assert watch.wait() == 0
    assert {path: path.stat().st_mtime_ns for path in rig.state.rglob("*")} == before


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_a_foreign_host_or_a_wrong_token_gets_nothing(rig, host):
    _, link = start_watch(rig, host=host)
    assert bool(link.query) == (host == "0.0.0.0")
    assert get(link, f"/?{link.query}")[0] == get(link, f"/?{link.query}", Host=f"localhost:{link.port}")[0] == 200
    refused = [
        get(link, f"{path}?{link.query}", Host=name) for path in ("/", "/view") for name in ("example.org", "[", "")
    ]
    if link.query:
        refused += [
            get(link, target) for target in ("/", "/view", "/view?token=", f"/view?{link.query}0", "/?token=%C3%A9")
        ]
    assert set(refused) == {(403, b"Open the link that `roadwatch watch` printed.\n")}


def test_a_kept_token_outlives_a_restart_and_a_weak_one_is_refused(rig):
    file = rig.folder / "token"
    first, second = (start_watch(rig, "--token-file", file, host="0.0.0.0")[1].query for _ in range(2))
    assert first == second
    assert file.stat().st_mode & 0o077 == 0
    file.write_text("")
    assert "holds no token" in refusal("watch", "--state", rig.state, "--listen", "0.0.0.0:0", "--token-file", file)
