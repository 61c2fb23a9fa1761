"""The shipped limits, and a fleet's own from their TOML file to an alarm."""

import json

import pytest

from tests.firmware_bridge.formats.vehicle.buses import IDLING, broadcast, dm1, lines
from tests.support import refusal, roadwatch

HOT = '[rules.hot]\nchannel = "Coolant Temperature"\nabove = 200\nunit = "degF"\ntitle = "Running warm"\n'


def events_in(log, *options):
    records = map(json.loads, roadwatch("score", log, *options).stdout.splitlines())
    return [record for record in records if record["type"] == "event"]


def alarms(folder, heading, stretches, *options):
    """Each stretch is a number of seconds and a row."""
    rows = enumerate((row for seconds, row in stretches for _ in range(seconds)), 1_700_000_000)
    (folder / "drive.csv").write_text(f"time,{heading}\n" + "".join(f"{time},{row}\n" for time, row in rows))
    return [(each["phase"], each["rule"], each["severity"]) for each in events_in(folder / "drive.csv", *options)]


def exported(folder, text):
    (folder / "rules.toml").write_text(text)
    roadwatch("export", folder / "rules.toml", "-o", folder / "rules.bundle")
    return "--bundle", folder / "rules.bundle"


def test_hot_coolant_is_urgent_once_it_lasts_and_closes_once_it_has_cooled(tmp_path):
    drive = [(20, 90), (5, 130), (20, 90), (20, 130), (10, 110), (5, 130), (40, 95)]
    expected = [("open", "coolant_hot", "urgent"), ("close", "coolant_hot", "urgent")]
    assert alarms(tmp_path, "coolant_temperature (degC)", drive) == expected


def test_oil_pressure_counts_only_while_the_engine_runs_and_switching_off_is_no_repair(tmp_path):
    heading = "oil_pressure (kPa),engine_speed (rpm)"
    assert alarms(tmp_path, heading, [(60, "0,0"), (3, "0,650"), (60, "250,650")]) == []
    assert alarms(tmp_path, heading, [(20, "0,1200"), (90, "0,0")]) == [("open", "oil_pressure_low", "urgent")]


@pytest.mark.parametrize(
    ("volts", "rules"), [(14.1, []), (28.2, []), (11, ["battery_12v_low"]), (33, ["battery_24v_high"])]
)
def test_the_battery_is_judged_on_either_system(tmp_path, volts, rules):
    found = alarms(tmp_path, "battery_voltage (V),engine_speed (rpm)", [(70, f"{volts},900")])
    assert [rule for _, rule, _ in found] == rules


@pytest.mark.parametrize("heading", ["oil_pressure", "oil_pressure (bar)", "oil_pressure (%)"])
def test_a_shipped_rule_never_guesses_a_unit(tmp_path, heading):
    columns, drive = f"{heading},engine_speed (rpm),coolant_temperature,battery_voltage (V)", [(30, "3.5,900,195,14")]
    assert alarms(tmp_path, columns, drive) == []
    assert alarms(tmp_path, columns, drive, "--unit", "coolant_temperature=degC") == [("open", "coolant_hot", "urgent")]


def test_a_set_point_is_watched_on_a_vehicle(tmp_path):
    found = alarms(tmp_path, "coolant_temperature (degC)", [(20, 105)], "--set-point", "coolant_temperature=85,15")
    assert found == [("open", "coolant_temperature_above_set_point", "service")]


def test_a_fleets_rule_is_in_its_own_unit_and_leaves_the_shipped_ones_on(tmp_path):
    found = alarms(tmp_path, "coolant_temperature (degC)", [(20, 92), (20, 95), (20, 130)], *exported(tmp_path, HOT))
    assert found == [("open", "hot", "service"), ("open", "coolant_hot", "urgent")]


def test_a_fleets_names_for_codes_and_units_come_from_its_table(tmp_path):
    (tmp_path / "names.csv").write_text("Our codes\nSPN;Description\n520200;tail lift motor\n")
    bundle = exported(tmp_path, 'codes_from = ["names.csv"]\n[units]\n33 = "Body"\n')
    (tmp_path / "bus.log").write_bytes(lines(*[IDLING, *broadcast(dm1((520200, 5)), 33)] * 40))
    assert [each["title"] for each in events_in(tmp_path / "bus.log", *bundle)] == [
        "Body: tail lift motor, open circuit"
    ]


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("Coolant Temperature", "coolant_temprature", "coolant_temperature"),
        ("degF", "kPa", "cannot be in 'kPa'"),
        ("above", "abvoe", "above"),
        ("above = 200", "", "give `above` or `below`"),
    ],
)
def test_a_wrong_rule_is_refused_at_export_with_the_nearest_name(tmp_path, right, wrong, named):
    (tmp_path / "rules.toml").write_text(HOT.replace(right, wrong))
    assert named in refusal("export", tmp_path / "rules.toml", "-o", tmp_path / "rules.bundle")
    assert not (tmp_path / "rules.bundle").exists()
