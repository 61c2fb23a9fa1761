"""Two real trucks' logs, a simulated fleet and another project's ELM327 emulator, through the real commands."""

import csv
import gzip
import json
import re
import statistics
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from edge.system.state import StateFolder
from firmware_bridge.emulator.truck import Truck, parked, write_fleet
from tests.edge.daemon.rig import keep_sending
from tests.firmware_bridge.formats.vehicle.buses import lines
from tests.firmware_bridge.formats.vehicle.test_dbc import DBC
from tests.support import ROADWATCH, json_lines, public_data, refusal, roadwatch

DIESEL, PARKED = "j1939/diesel_at_idle.log.gz", "j1939/parked_with_air.log.gz"
LEAK_FROM_S = 1_701_363_726 + 100


def events_in(records):
    return [record for record in records if record["type"] == "event" and record["monitor"]]


def scored(*arguments):
    return events_in(json_lines(roadwatch("score", *arguments).stdout))


def medians(log, folder):
    roadwatch("convert", public_data(log), "-o", folder / "table.csv")
    rows = list(csv.DictReader((folder / "table.csv").open()))
    columns = {name: [float(row[name]) for row in rows if row[name]] for name in rows[0]}
    return {name: statistics.median(values) for name, values in columns.items() if values}


@pytest.fixture
def leaking(tmp_path):
    """The parked truck, losing 5 psi a minute more from circuit 1."""

    def lowered(found):
        lost_kpa = max(float(found[2]) - LEAK_FROM_S, 0) * 5 * 6.894757 / 60
        return b"%s%02X" % (found[1], max(int(found[3], 16) - round(lost_kpa / 8), 0))

    data = re.sub(rb"(\((.*)\) can0 1CFEAE30#....)(..)", lowered, gzip.decompress(public_data(PARKED).read_bytes()))
    (tmp_path / "leaking.log").write_bytes(data)
    return tmp_path / "leaking.log"


@contextmanager
def playing(log, port, *options):
    with subprocess.Popen([*ROADWATCH, "emulate", log, "--link", port, "--rate", "0", *options]) as emulator:
        try:
            yield
        finally:
            emulator.terminate()


def live(rig, log, *arguments):
    with playing(log, rig.folder / "can"):
        daemon = rig.run("--port", f"slcan://{rig.folder / 'can'}", "--state", rig.state, *arguments)
        daemon.until(lambda: daemon.frames() and "unplugged" in str(daemon.events("source_lost")), "the log's end")
    daemon.stop()
    return daemon


def test_the_real_logs_give_their_known_values(tmp_path):
    assert medians(DIESEL, tmp_path).items() >= {
        *(("engine_speed (rpm)", 650), ("coolant_temperature (degC)", 71), ("oil_pressure (kPa)", 248)),
        *(("battery_voltage (V)", 13.25), ("fuel_rate (L/h)", 2.65), ("engine_load (%)", 11)),
    }
    at_rest = medians(PARKED, tmp_path)
    assert (at_rest["air_circuit_1 (kPa)"], at_rest["engine_load (%)"]) == (936, 0)
    assert not at_rest.keys() & {"air_supply (kPa)", "air_circuit_2 (kPa)"}


def test_the_diesel_has_four_codes_and_the_parked_truck_no_fault():
    codes = [(event["event"], event["spn"], event["fmi"]) for event in scored(public_data(DIESEL))]
    assert sorted(codes) == [("trouble_code", *code) for code in ((609, 9), (609, 12), (980, 9), (3216, 20))]
    checks = scored(public_data(PARKED))  # It holds a brake press and a frame of zeros.
    assert {(event["event"], event["passed"], event["value"] < 1) for event in checks} == {("air_check", True, True)}


def test_a_leak_written_into_the_parked_log_is_raised_within_200_s(leaking):
    (fault,) = [event for event in scored(leaking) if event["event"] != "air_check"]
    assert (fault["event"], fault["rule"], fault["circuit"]) == ("fault_raised", "leak_down", "air_circuit_1")
    assert 0 < fault["time"] - LEAK_FROM_S < 200


@pytest.mark.parametrize("log", [DIESEL, PARKED, "leaking"])
def test_an_emulated_adapter_and_the_journal_give_the_files_events(log, rig, request):
    def said(events):
        keys = "event", "spn", "fmi", "rule", "passed"
        return [(*map(event.get, keys), pytest.approx(event.get("value", 0), abs=0.01)) for event in events]

    path = request.getfixturevalue(log) if log == "leaking" else public_data(log)
    daemon = live(rig, path)
    assert said(events_in(daemon.records)) == said(scored(path)) == said(scored(rig.state)) != []
    assert daemon.status().sources.popitem()[1].frames == {DIESEL: 45_571}.get(log, 139_093)
    assert (daemon.status().unbound, daemon.events("source_blind")) == ({}, [])


def test_a_fleets_trips_train_a_model_that_flags_a_truck_live(rig):
    folder = rig.folder
    write_fleet(folder)
    roadwatch("convert", *sorted(folder.glob("trucks/*")), "--trips", "-o", folder / "trips.csv")
    findings, rows = dict(csv.reader((folder / "findings.csv").open())), (folder / "trips.csv").read_text().split()
    (folder / "labelled.csv").write_text("".join(f"{line},{findings[line.split(',')[1]]}\n" for line in rows))
    roadwatch("train", "aps", folder / "labelled.csv", "--group", "truck", "--fault-rate", 0.02, "-o", folder / "model")
    roadwatch("export", folder / "model", "-o", folder / "trucks.bundle")
    bundle = "--bundle", folder / "trucks.bundle"

    assert [event for event in scored(folder / "trucks/truck-01.log.gz", *bundle) if event["monitor"] == "aps"] == []
    daemon = live(rig, folder / "new-truck.log", *bundle)
    (flag,) = daemon.events("fault_raised")
    roadwatch("convert", folder / "new-truck.log", "--trips", "-o", folder / "new.csv")
    (from_table,) = scored(folder / "new.csv", *bundle)
    assert (flag["monitor"], flag["probability"]) == ("aps", from_table["probability"])


def test_a_config_names_a_dbc_file_beside_it_and_the_journal_can_be_given_another(rig):
    (rig.folder / "body.dbc").write_text(DBC)
    (rig.folder / "bus.log").write_bytes(lines(*["123#FF9C500000000000"] * 20))
    (rig.folder / "truck.toml").write_text(
        'state = "state"\n[sources.body]\nport = "can"\ndevice = "j1939"\ndbc = "body.dbc"'
    )
    with playing(rig.folder / "bus.log", rig.folder / "can"):
        daemon = rig.run("--config", rig.folder / "truck.toml")
        daemon.until_frames(20)
    assert "pandas" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
    daemon.stop()
    moved = (rig.folder / "body.dbc").rename(rig.folder / "moved.dbc")
    assert "--dbc" in refusal("convert", rig.state)
    assert re.search(r"PackCurrent \(A\) +-10 to -10", roadwatch("convert", rig.state, "--dbc", moved).stdout)


def test_a_bus_that_only_chatters_after_the_key_is_off_is_lost_and_not_blind(rig):
    adapter = rig.device("can")
    (rig.folder / "truck.toml").write_text(
        'state = "state"\n[sources.truck]\nport = "can"\ndevice = "j1939"\nstale_after_s = 1\nblind_after_s = 0.5'
    )
    daemon = rig.run("--config", rig.folder / "truck.toml")
    adapter.send(b"T0CF004008FF7D7D5014FFFFFF\r")
    daemon.until_frames(1)
    keep_sending(lambda: adapter.send(b"T18FF00171AA\r"), daemon.events, "an event")
    assert [(event["event"], "key is off" in event["reason"]) for event in daemon.events()] == [("source_lost", True)]


def test_the_bench_plays_a_bus_log(tmp_path):
    (tmp_path / "bus.log").write_bytes(b"".join(Truck(leak_psi_per_min=5).frames(parked(200))))
    (tmp_path / "leak.toml").write_text(
        'sources.truck.logs = ["bus.log"]\nfaults = [{ kind = "cut", share = 0.05 }]\n[expect]\nmonitors = ["air"]\n'
        'events = [{ event = "fault_raised", rule = "leak_down", after_s = 120, within_s = 20 }]'
    )
    assert "1 of 1 scenarios passed" in roadwatch("bench", tmp_path / "leak.toml").stdout


def test_our_emulator_plays_a_table_as_a_car(rig):
    (rig.folder / "car.csv").write_text("Engine speed (rpm),Coolant temperature (F)\n" + "800,194\n" * 200)
    with playing(rig.folder / "car.csv", rig.folder / "obd", "--device", "elm327"):
        daemon = rig.run("--port", rig.folder / "obd", "--device", "elm327", "--state", rig.state, "--frames", "12")
        assert daemon.wait() == 0
    assert re.search(r"800 to 800.*\n.*coolant.* 90 to 90", roadwatch("convert", rig.state).stdout)


_OTHER_ELM327 = """
import sys, time
from elm import Elm, obd_message
obd_message.DTC_STORED[:] = ["0133", "0300", "0420"]
with Elm(batch_mode=True) as emulator:
    emulator.set_sorted_obd_msg("car")
    while emulator.threadState == Elm.THREAD.STARTING:
        time.sleep(0.02)
    print(emulator.get_pty(), flush=True)
    sys.stdin.read()
"""


def test_the_elm327_profile_reads_another_projects_emulator(rig):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _OTHER_ELM327], cwd=rig.folder, text=True, **pipes) as emulator:
        daemon = rig.run("--port", emulator.stdout.readline().strip(), "--device", "elm327", "--state", rig.state)
        daemon.until_events("trouble_code", 3)
        daemon.until_frames(30)
        daemon.stop()
    assert [event["code"] for event in daemon.events("trouble_code")] == ["P0133", "P0300", "P0420"]
    roadwatch("convert", rig.state, "-o", rig.folder / "car.csv")
    columns = (rig.folder / "car.csv").read_text().partition("\n")[0].split(",")
    assert {"engine_speed (rpm)", "vehicle_speed (km/h)", "coolant_temperature (degC)"} <= set(columns)


def test_a_parked_gateway_leaves_its_card_alone_and_is_still_seen_to_run(rig):
    adapter, engine_stopped = rig.device("can"), b"T0CF004008FF7D7D0000FFFFFF\r"
    (rig.folder / "truck.toml").write_text(
        'state = "state"\n[sources.truck]\nport = "can"\ndevice = "j1939"\nstale_after_s = 1'
    )
    daemon = rig.run("--config", rig.folder / "truck.toml")
    keep_sending(lambda: adapter.send(engine_stopped), daemon.frames, "a frame")
    parked_s = daemon.until_status(lambda status: status.sources["truck"].state == "parked").uptime_s
    daemon.until_status(lambda status: status.uptime_s > parked_s + 2)
    assert json.loads((rig.state / "status.json").read_text())["uptime_s"] <= parked_s
    keep_sending(lambda: adapter.send(engine_stopped), lambda: daemon.events("source_back"), "the key to be turned")
    daemon.stop()
    assert not StateFolder(rig.state).spare_status.exists()
