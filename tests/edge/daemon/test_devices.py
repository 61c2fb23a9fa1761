"""The daemon against each profile's device: our emulator, and gpsd and Mosquitto themselves."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest
from paho.mqtt.publish import single

from firmware_bridge.emulator.device import Device
from firmware_bridge.emulator.faults import InjectedFault
from firmware_bridge.emulator.instrument import make_instrument
from firmware_bridge.emulator.listener import Listener
from firmware_bridge.emulator.pace import Pace
from firmware_bridge.emulator.player import Emulator
from firmware_bridge.emulator.ports import Terminal
from firmware_bridge.logs import Log
from tests.edge.daemon.rig import keep_sending
from tests.support import free_port, json_lines, program, public_data, roadwatch

STOCK = "time,CO2,CO2_dry,CH4,CH4_dry,H2O"
CH4_PPM = [1.95 + row % 7 / 1000 for row in range(40)] + [2.9, 6.5, 3.1] + [1.95, 1.951] * 8


@pytest.fixture
def drive(tmp_path):
    rows = (f"{1_700_000_000 + row},{ppm:.3f},412.3,{41.6 + row / 1e4},-93.6\n" for row, ppm in enumerate(CH4_PPM))
    (tmp_path / "drive.csv").write_text("time,CH4 (ppm),CO2,latitude,longitude\n" + "".join(rows))
    return tmp_path / "drive.csv"


@contextmanager
def playing(rig, log, device, scheme="", faults=(), loop=False):
    """Gives the port's address. A loop goes at 20 frames a second, and all else as fast as it is read."""
    line = Listener("127.0.0.1", 0) if scheme else Terminal(rig.folder / "port")
    played = Device([log], faults=faults, loop=loop, instrument=make_instrument(device))
    with Emulator({line: played}, Pace(rate_hz=20 * loop)) as emulator, emulator.playing():
        yield f"{scheme}://127.0.0.1:{line.port}" if scheme else rig.folder / "port"


def methane(daemon, key="ch4_ppm"):
    return [frame["methane"].get(key) for frame in daemon.frames() if "methane" in frame]


@pytest.mark.parametrize(
    ("device", "scheme"), [("picarro", ""), ("picarro", "tcp"), ("lgr", ""), ("aeris", "tcp"), ("li7810", "mqtt")]
)
def test_each_analyser_gives_each_measurement_once(rig, drive, device, scheme):
    columns = ("--columns", STOCK) if device == "picarro" else ()
    with playing(rig, drive, device, scheme) as port:
        daemon = rig.run("--port", port, "--device", device, *columns, "--state", rig.state)
        daemon.until_frames(len(CH4_PPM))
        if device == "picarro":
            daemon.until_status(lambda status: any(source.repeated > 3 for source in status.sources.values()))
        daemon.stop()
    assert methane(daemon) == pytest.approx(CH4_PPM)
    assert [frame["time"] for frame in daemon.frames()] == [1_700_000_000 + row for row in range(len(CH4_PPM))]
    assert [event["event"] for event in daemon.events()] == ["plume_started", "plume_started", "plume"]
    replayed = json_lines(roadwatch("score", rig.state).stdout)
    assert [record["methane"]["ch4_ppm"] for record in replayed if "methane" in record] == methane(daemon)


def test_a_real_survey_through_a_picarros_dialogue_gives_its_files_plumes(rig):
    log = public_data("methane_survey/CFADS2274-20170315-155022Z-DataLog_User.dat")
    records = json_lines(roadwatch("score", log).stdout)
    with playing(rig, log, "picarro", "tcp") as port:
        frames = sum(record["type"] == "frame" for record in records)
        daemon = rig.run("--port", port, "--device", "picarro", "--columns", STOCK, "--frames", frames)
        assert daemon.wait() == 0
    expected = [record for record in records if record.get("event") == "plume"]
    assert len(daemon.events("plume")) == len(expected) > 3
    for live, filed in zip(daemon.events("plume"), expected, strict=True):
        assert live["level"] == filed["level"]
        for key in ("start", "end", "max_ch4_ppm"):  # A reply has three decimals.
            assert live[key] == pytest.approx(filed[key], abs=0.002)


def test_slow_missing_and_error_replies_cost_only_their_own_measurements(rig, drive):
    faults = [
        InjectedFault(kind="slow", size=1.3, at_s=5, for_s=1),
        InjectedFault(kind="lost", share=1, at_s=10, for_s=1),
        InjectedFault(kind="error", at_s=20, for_s=3),
    ]
    with playing(rig, drive, "picarro", faults=faults) as port:
        daemon = rig.run("--port", port, "--device", "picarro", "--columns", STOCK, "--frames", len(CH4_PPM) - 4)
        assert daemon.wait() == 0
    assert methane(daemon) == pytest.approx([ppm for row, ppm in enumerate(CH4_PPM) if row not in (10, 20, 21, 22)])


def test_an_analyser_that_only_answers_with_errors_is_blind_and_says_why(rig, drive):
    with playing(rig, drive, "picarro", faults=[InjectedFault(kind="error", at_s=3)]) as port:
        keys = f'device = "picarro"\ncolumns = {json.dumps(STOCK.split(","))}\nstale_after_s = 1'
        (rig.folder / "analyser").symlink_to(port)
        assert "it is not measuring" in rig.run_config(keys).until_events("source_blind")["reason"]


def test_columns_in_the_wrong_order_give_no_level_and_say_so(rig, drive):
    with playing(rig, drive, "picarro") as port:
        wrong = "time,CH4,CH4_dry,CO2,CO2_dry,H2O"
        daemon = rig.run("--port", port, "--device", "picarro", "--columns", wrong, "--frames", len(CH4_PPM))
        assert daemon.wait() == 0
    assert set(methane(daemon, "level")) == {"unknown"}
    assert "wrong order: CH4 reads 412.3, while CO2 reads 1.95" in daemon.events("source_problem")[0]["problem"]


@pytest.mark.parametrize(("device", "scheme"), [("gpsd", "tcp"), ("li7810", "mqtt")])
def test_a_network_device_is_waited_for_and_found_again(rig, drive, device, scheme):
    port = free_port()
    daemon = rig.run("--port", f"{scheme}://127.0.0.1:{port}", "--device", device, "--state", rig.state)
    daemon.until_status(lambda status: "refused" in (next(iter(status.sources.values())).problem or ""))
    played = Device(
        [drive], faults=[InjectedFault(kind="unplug", at_s=9.5, for_s=0.2)], instrument=make_instrument(device)
    )
    with Emulator({Listener("127.0.0.1", port): played}, Pace(rate_hz=0)) as emulator, emulator.playing():
        daemon.until_frames(len(CH4_PPM))
        daemon.stop()
    outages = [event["event"] for event in daemon.events() if event["event"] in ("source_lost", "source_back")]
    assert outages[-2:] == ["source_lost", "source_back"]
    assert len(daemon.frames()) == len(CH4_PPM)


def test_li7810_frames_from_a_real_broker_are_placed_by_a_real_gpsd(rig):
    capture, gpsd_port, broker = public_data("instruments/gps_clean.nmea"), free_port(), rig.broker().start()
    path = f"{os.path.dirname(program('gpsd'))}{os.pathsep}{os.environ['PATH']}"  # noqa: PTH120
    gpsfake = subprocess.Popen(
        [program("gpsfake"), "-q", "-c", "0.02", "-P", str(gpsd_port), capture],
        env=os.environ | {"PATH": path, "TMPDIR": str(rig.folder)},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    rig.callback(lambda: (os.killpg(gpsfake.pid, signal.SIGKILL), gpsfake.wait()))
    (rig.folder / "config.toml").write_text(
        f'state = "state"\n[sources.analyser]\ndevice = "li7810"\nport = "mqtt://127.0.0.1:{broker.port}"\n'
        f'[sources.gps]\ndevice = "gpsd"\nport = "tcp://127.0.0.1:{gpsd_port}"\n'
    )
    daemon = rig.run("--config", rig.folder / "config.toml")
    block = next(iter(Log(public_data("instruments/licor_li7810.data"))))
    names = [channel.name for channel in block.layout.channels]
    first = dict(zip(names, block.cells.numbers(tuple(range(len(names))))[0].tolist(), strict=True))
    seconds = count(1_666_884_942)

    def publish():
        values = {name: first[name] for name in ("NDX", "DIAG", "H2O", "CO2", "CH4")}
        message = {"Concentration": {"SECONDS": next(seconds), "NANOSECONDS": 500_000_000, **values}}
        single("licor/niobrara/output/concentration", json.dumps(message), hostname="127.0.0.1", port=broker.port)

    keep_sending(publish, lambda: any(methane(daemon, "lat")), "a frame with a position")
    frame = next(frame for frame in daemon.frames("analyser") if "lat" in frame["methane"])
    assert frame["time"] % 1 == 0.5
    assert frame["methane"]["ch4_ppm"] == pytest.approx(2.0680002)
    assert (frame["methane"]["lat"], frame["methane"]["lon"]) == pytest.approx((-37.785, 175.315), abs=0.001)
