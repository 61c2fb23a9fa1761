"""An alarm is opened once and closed under the same id, whatever happens to the daemon in between."""

import json
import time

import pytest

from edge.recordings.journals import read_events, read_journal
from export.fleet.database import default_reports_path, open_reports
from export.fleet.intake import Intake
from export.fleet.reports import Message
from firmware_bridge.emulator.simulation import APS_FAULT_S, PERIOD_S
from tests.edge.daemon.rig import keep_sending
from tests.support import PROJECT, refusal, roadwatch


def episodes(state, monitor):
    return [(event["event"], event["id"]) for event in read_events(state) if event["monitor"] == monitor]


def run_toys(rig, answers):
    config, prelude = rig.folder / "config.toml", "from tests.edge.daemon.toys import plug_in; plug_in()"
    config.write_text(f'state = "state"\n[sources.cab]\nport = "door://{answers}"\nformat = "csv"\n')
    daemon = rig.run("--config", config, "--frames", len(answers), prelude=prelude, cwd=PROJECT)
    assert daemon.wait() == 0, daemon.log
    assert [frame["cab"]["open"] for frame in daemon.frames()] == [digit == "1" for digit in answers]
    return [event["event"] for event in daemon.events()]


def test_a_new_transport_and_a_new_monitor_need_no_change_to_generic_code(rig):
    assert [run_toys(rig, "0011"), run_toys(rig, "1100")] == [["door_opened"], ["door_shut"]]
    assert len({event_id for _, event_id in episodes(rig.state, "cab")}) == 1


def test_a_new_monitors_hold_off_outlasts_a_restart_and_its_alarm_is_shown_at_the_office(rig):
    assert [run_toys(rig, "0101"), run_toys(rig, "1")] == [[], ["door_opened"]]
    (opened,) = read_events(rig.state)
    payload = json.dumps(opened | {"format_version": 1, "message_id": "run-1"}).encode()
    roadwatch("fleet", "init", rig.folder / "repo", "--keys", rig.folder / "keys")
    with open_reports(default_reports_path(rig.folder / "repo")) as reports:
        Intake(reports).store([Message("van", "events", payload, False, time.time())])
    (alarm,) = json.loads(roadwatch("fleet", "alarms", rig.folder / "repo", "--open", "--json").stdout)
    assert (alarm["severity"], alarm["advice"]) == ("urgent", "Shut it before you drive")
    assert "van: The cab's door is open" in roadwatch("fleet", "status", rig.folder / "repo").stdout


def test_relearn_reaches_the_monitor_once(rig):
    run_toys(rig, "011")
    assert "It had: cab" in refusal("relearn", "--state", rig.state, "--monitor", "../cab")
    roadwatch("relearn", "--state", rig.state, "--monitor", "cab")
    assert [run_toys(rig, "11"), run_toys(rig, "11")] == [["door_shut", "relearning", "door_opened"], []]


@pytest.mark.parametrize("between", ["stop", "kill", "swap"])
def test_an_open_fault_is_raised_once_and_cleared_under_its_id(rig, demo_folder, between):
    header, *rows = (demo_folder / "logs/drive.csv").read_bytes().splitlines(keepends=True)
    healthy, faulty = rows[0], rows[round(APS_FAULT_S[0] / PERIOD_S) + 5]
    roadwatch("install", demo_folder / "demo.bundle", "--state", rig.state)
    device = rig.device()
    daemon = rig.run_port(device)
    device.send(header + healthy + faulty * 3)
    daemon.until_events("fault_raised")
    if between == "swap":
        roadwatch("export", *demo_folder.glob("models/*"), "-o", rig.folder / "new.bundle", "--version", "new")
        roadwatch("install", rig.folder / "new.bundle", "--state", rig.state, "--shadow-frames", 2)
        keep_sending(lambda: device.send(faulty), lambda: daemon.events("update_activated"), "the swap")
    else:
        getattr(daemon, between)()
        daemon = rig.run_port(device)
    device.send(header + faulty * 3 + healthy * 12)
    daemon.until(lambda: any(event["monitor"] == "aps" for event in daemon.events("fault_cleared")), "the clear")
    daemon.stop()
    (raised, first_id), (cleared, second_id) = episodes(rig.state, "aps")
    assert (raised, cleared, first_id) == ("fault_raised", "fault_cleared", second_id)


def test_a_plume_that_a_kill_left_open_keeps_its_peak(rig):
    device = rig.device()
    daemon = rig.run_port(device)
    device.send_clean_air()
    device.send(device.rows(4))
    started = daemon.until_events("plume_started")
    device.send(device.rows(30, 650, *[200] * 7))
    daemon.until(lambda: sum(len(d.block) for run in read_journal(rig.state) for d in run.deliveries) == 50, "a batch")
    daemon.kill()
    plume = rig.run_port(device).until_events("plume")
    assert (plume["id"], plume["max_ch4_ppm"], plume["end"] - plume["start"]) == (started["id"], 650, 9)
