"""`roadwatch watch` beside a real daemon, in a real browser at a phone's size."""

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
    """It drives north at 11 m/s."""

    def __init__(self, rig):
        self.device, self.second = rig.device(), 0
        self.daemon = rig.run_port(self.device)
        self.device.send(b"time,CH4 (ppm),latitude,longitude\n")

    def send(self, ppm=None):
        self.second += 1
        ppm = ppm or 1.95 + self.second % 5 / 1000
        self.device.send(b"%d,%g,%.5f,-93.6\n" % (1_700_000_000 + self.second, ppm, 41.6 + self.second / 1e4))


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
    view = json.loads(wait_until(lambda: get(link, "/view")[1], "a view"))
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
