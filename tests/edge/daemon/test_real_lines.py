"""What real lines do to the daemon. It reads on or says that it is blind, and it never exits."""

import os
import subprocess

import pytest

from edge.system.state import StateFolder
from tests.edge.daemon.rig import CLEAN_PPM, HEADER, keep_sending
from tests.support import PROJECT, ROADWATCH, program, refusal, roadwatch

QUICKLY_BLIND = "blind_after_s = 0.2\nstale_after_s = 600"
UNITLESS = b"time,CH4\n"


def levels(daemon):
    return [frame["methane"]["level"] for frame in daemon.frames()]


@pytest.mark.parametrize(
    ("header", "value", "reason"),
    [
        (b"", 1.9, "no header was found"),
        (b"time,rpm\n", 800, "No monitor can read analyser"),
        (UNITLESS, 1950, "--unit CH4=ppb"),
        (b"time,CH4 (mg/kg)\n", 1.9, "cannot be converted"),
        (HEADER, 0, "methane has no verdict: CH4 is under 1.5 ppm"),
    ],
)
def test_bytes_that_give_no_verdict_raise_source_blind_until_they_do(rig, header, value, reason):
    device = rig.device()
    daemon = rig.run_config(QUICKLY_BLIND)
    device.send(header)
    keep_sending(lambda: device.send(device.rows(value)), lambda: daemon.events("source_blind"), "blindness")
    (blind,) = daemon.events("source_blind")
    assert reason in blind["reason"]
    assert f",{value}\\n" in blind["sample"]
    source = daemon.until_status(lambda status: status.sources["analyser"].state == "blind").sources["analyser"]
    assert [alarm.id for alarm in source.alarms if alarm.event != "source_problem"] == [blind["id"]]
    assert reason in roadwatch("status", "--state", rig.state).stdout
    assert reason in daemon.log
    device.send_clean_air()
    assert daemon.until_events("source_back")["id"] == blind["id"]
    source = daemon.until_status(lambda status: not status.sources["analyser"].problem).sources["analyser"]
    assert {alarm.event for alarm in source.alarms} <= {"source_problem"}  # That one has a hold-off.
    daemon.stop()


def test_a_line_that_turns_to_noise_is_blind_and_one_that_turns_silent_is_lost_all_in_one_episode(rig):
    device = rig.device()
    device.send_clean_air()
    daemon = rig.run_config("stale_after_s = 2\nblind_after_s = 1")
    keep_sending(lambda: device.send(b"\x1b[2J\xfe\n"), lambda: daemon.events("source_blind"), "blindness")
    assert r"\x1b[2J\xfe" in daemon.events("source_blind")[0]["sample"]
    daemon.until(lambda: daemon.events()[-1]["event"] == "source_lost", "the loss")
    daemon.stop()
    again = rig.run_config()
    device.send_clean_air()
    assert {again.until_events("source_back")["id"]} == {event["id"] for event in daemon.events()}


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_header_that_was_sent_once_and_a_settled_unit_outlive_a_restart(rig, ending):
    device = rig.device()
    daemon = rig.run_port(device)
    device.send(UNITLESS + device.rows(*[CLEAN_PPM] * 40, 6))
    daemon.until_events("plume_started")
    getattr(daemon, ending)()
    again = rig.run_port(device, "--frames", 3)
    device.send(b"".join(b"boot line %d of many\n" % line for line in range(20)) + device.rows(2400, 2400, 2400))
    assert again.wait() == 0
    assert levels(again) == ["high"] * 3


@pytest.mark.parametrize(
    "curve", [(0, 0, 2, 120, 480, 850), (0, 310, 305, 420, 415), (0, 0, 500, 500, 900), (0, 3, 12, 40, 90, 300)]
)
def test_an_analyser_in_ppb_that_warms_up_is_never_read_as_ppm(rig, curve):
    device, warming = rig.device(), [*curve, 1400, 1900, 1950, 1948, 1951]
    device.send(UNITLESS + device.rows(*warming))
    daemon = rig.run_port(device, "--frames", len(warming))
    assert daemon.wait() == 0
    assert [event["event"] for event in daemon.events()] == ["source_problem"]
    assert set(levels(daemon)[3:]) == {"unknown"}


def test_a_plume_closes_while_the_clock_is_frozen(rig):
    device = rig.device()
    device.send_clean_air()
    device.send(b"".join(b"%d,%g\n" % (device.time_s, ppm) for ppm in [6, 6, *[CLEAN_PPM] * 20, 9, *[CLEAN_PPM] * 20]))
    daemon = rig.run_port(device)
    daemon.until_events("plume", 2)
    assert [plume["max_ch4_ppm"] for plume in daemon.events("plume")] == [6, 9]


def test_a_monitor_that_raises_an_error_costs_only_its_own_verdict(rig):
    prelude = (
        "from edge.monitors.methane.level import LevelTracker as T; judge = T.judge\n"
        "T.judge = lambda self, ppm, *rest: 1 / (77 not in ppm) and judge(self, ppm, *rest)"
    )
    device = rig.device()
    daemon = rig.run_config('monitors = ["methane"]', prelude=prelude)
    device.send(HEADER + device.rows(77))
    assert "division by zero" in daemon.until_events("source_problem")["problem"]
    device.send(device.rows(CLEAN_PPM))
    daemon.until_frames(2)
    assert levels(daemon) == ["unknown", "low"]
    status = daemon.until_status(lambda status: status.sources["analyser"].frames == 2)
    assert status.sources["analyser"].problem is None


def test_an_error_outside_the_monitors_costs_only_its_own_frames(rig):
    prelude = (
        "from edge.scoring.clock import SourceClock as C; advance = C.advance\n"
        "C.advance = lambda self, block: 1 / (2 not in block.seq) and advance(self, block)"
    )
    device = rig.device()
    daemon = rig.run_config("", prelude=prelude)
    device.send(HEADER)
    for count, ppm in enumerate([CLEAN_PPM, 9, 9, CLEAN_PPM], 1):
        device.send(device.rows(ppm))
        daemon.until_frames(count)
    assert levels(daemon) == ["low", "high", "unknown", "low"]
    assert "division by zero" in daemon.until_events("source_problem")["problem"]
    assert daemon.until_events("plume")["id"] == daemon.until_events("plume_started")["id"]
    daemon.stop()
    assert roadwatch("score", rig.state).stdout.count('"type":"frame"') == 4, "the journal has them all the same"


def test_a_source_that_can_never_be_bound_goes_blind_and_says_why(rig):
    device = rig.device()
    daemon = rig.run_config(QUICKLY_BLIND, prelude="from edge.scoring.join import Join; del Join.connect")
    device.send(HEADER)
    keep_sending(lambda: device.send(device.rows(CLEAN_PPM)), lambda: daemon.events("source_blind"), "blindness")
    assert "could not be scored" in daemon.events("source_blind")[0]["reason"]
    daemon.stop()


def test_a_sink_that_raises_errors_is_reported_once_and_stops_no_other(rig):
    prelude = "from edge.daemon.sinks.status_file import StatusFile as S; S.take_frames = S.take_events = None"
    device = rig.device()
    daemon = rig.run_config("", prelude=prelude)
    device.send_clean_air()
    device.send_plumes(2)
    daemon.until_events("plume", 2)
    daemon.stop()
    [problem] = daemon.events("source_problem")
    assert "StatusFile failed" in problem["problem"]
    assert roadwatch("score", rig.state).stdout.count('"type":"frame"') == len(daemon.frames()) == 58


def test_status_shows_a_daemon_whose_folder_is_read_only(rig):
    device = rig.device()
    device.send_clean_air()
    assert rig.run_port(device, "--frames", 40).wait() == 0
    subprocess.run(["chmod", "-R", "a-w", rig.state], check=True)
    without_privilege = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    daemon = rig.run_port(device, wrapper=without_privilege)
    device.send(HEADER + device.rows(6))
    assert daemon.until_status(lambda status: status.sources["analyser"].frames == 1).journal.problem
    assert "ALARM" in roadwatch("status", "--state", rig.state).stdout
    daemon.stop()
    assert not StateFolder(rig.state).spare_status.exists()


def test_a_closed_standard_output_gives_no_traceback(rig):
    device = rig.device()
    device.send_clean_air()
    (rig.folder / "log.csv").write_bytes(HEADER + device.rows(1.9))
    for arguments in ("score log.csv", "run --port analyser --format csv --print --frames 5"):
        script = f'"$@" {arguments} >&-'
        done = subprocess.run(["sh", "-c", script, "sh", *ROADWATCH], cwd=rig.folder, capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr


def test_a_second_bundle_is_refused():
    assert "--bundle is given twice" in refusal("score", "log.csv", "--bundle", "a", "--bundle=b")


def test_the_docs_never_name_the_bluetooth_port_as_the_pins():
    assert [page.name for page in PROJECT.glob("docs/*.md") if '"/dev/ttyAMA0"' in page.read_text()] == []
