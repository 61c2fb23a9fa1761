"""Faults over hours of driving, on a car that the model never saw."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

from edge.monitors.sensors.tuning import Tuning
from edge.recordings.recording import LogOptions
from edge.scoring.monitor import Bundle
from edge.scoring.pipeline import Pipeline
from edge.scoring.records import AlarmEvent
from export.models.folder import read_model_folder
from firmware_bridge.emulator import simulation
from tests.training.sensors.plant import CAR, HOUR, car, fleet_model, paper_model, table_of, trained
from training.sensors.logs import read_sensors
from training.sensors.trials import run

RPM, LOAD, AIR, SPEED = range(4)


def other_car(hours, air_gain=1.08):
    return car(hours, 7, air_gain)


def faults_of(values):
    return run(fleet_model(), table_of(values, names=CAR)).faults


class Gateway:
    """Plays one car's drive a stretch at a time."""

    def __init__(self, values):
        self.pipeline = Pipeline(Bundle("1", (fleet_model(),)))
        self._block, self._row = table_of(values, names=CAR).block(), 0

    def drive_until(self, hours):
        scored = self.pipeline.score("car", self._block[self._row : round(hours * HOUR)])
        self._row, self.verdict = round(hours * HOUR), scored.verdicts["sensors"][-1]
        return [event for event in scored.events if event.event != "fault_pending"]

    def cut_power(self):
        saved = {("car", "sensors"): getattr(self, "saved", None)} | self.pipeline.save()
        self.saved, self.pipeline = saved["car", "sensors"], Pipeline(self.pipeline.bundle)
        self.pipeline.restore(saved)

    def update(self):
        assert self.pipeline.swap(Bundle("2", (fleet_model(seed=1),))) == []


@pytest.mark.parametrize("air_gain", [0.91, 1.09])
def test_a_car_that_differs_within_the_fleets_spread_raises_nothing(air_gain):
    assert faults_of(other_car(8, air_gain)) == []


@pytest.mark.parametrize(("sensor", "gain"), [(AIR, 0.88), (RPM, 1.12), (LOAD, 0.8)])
def test_a_small_fault_is_raised_with_its_size_and_direction(sensor, gain):
    values = other_car(6)
    values[4 * HOUR :, sensor] *= gain
    [fault] = faults_of(values)
    assert (fault.sensor, fault.kind, fault.rule) == (CAR[sensor], "gain", "residual")
    assert fault.size_percent == pytest.approx(100 * (gain - 1), abs=3)
    assert re.fullmatch(rf"reads \d\d% {'high' if gain > 1 else 'low'}", fault.finding)
    assert fault.reading / fault.expected == pytest.approx(gain, abs=0.03)
    assert fault.time - fault.start == pytest.approx(fault.seq - 4 * HOUR, abs=HOUR / 4)


def test_a_gross_fault_takes_under_a_minute_even_with_no_baseline():
    values = other_car(0.2)
    values[300:, AIR] *= 2.5
    [fault] = faults_of(values)
    assert (fault.sensor, fault.seq < 360) == ("air", True)


def test_a_sensor_that_is_bad_from_the_start_is_not_learnt_and_clears_when_repaired():
    values = other_car(6, air_gain=1.0)
    values[: 4 * HOUR, AIR] *= 1.25
    gateway = Gateway(values)
    [raised] = gateway.drive_until(4)
    assert (raised.sensor, gateway.verdict.confirmed, gateway.verdict.alarm) == ("air", ("air",), True)
    assert gateway.verdict.baseline_percent == 0
    [cleared] = gateway.drive_until(6)
    assert (cleared.event, cleared.id) == ("fault_cleared", raised.id)
    assert gateway.verdict.baseline_percent > 30


def test_a_slow_drift_is_not_absorbed():
    values = other_car(20)
    values[4 * HOUR :, AIR] *= np.linspace(1, 0.87, 16 * HOUR)
    assert [fault.sensor for fault in faults_of(values)] == ["air"]


def test_a_mode_that_comes_with_each_cold_start_is_no_fault():
    values = other_car(8, air_gain=1.0)
    values[np.arange(len(values)) % 1800 < 600, AIR] *= 1.25
    assert faults_of(values) == []


def test_a_long_idle_is_neither_a_fault_nor_the_baseline():
    values = other_car(4)
    values[HOUR:] = [1100, 25, 6.8, 35] + np.random.default_rng(0).integers(0, 2, (3 * HOUR, 4)) * [4, 0, 0.05, 0]
    gateway = Gateway(values)
    assert gateway.drive_until(4) == []
    assert (gateway.verdict.fault, gateway.verdict.baseline_percent < 40) == (False, True)


def test_a_state_that_no_one_sensor_explains_is_unknown():
    values = other_car(2)
    values[HOUR:] = values[HOUR:] ** 0.2 * values.mean(axis=0) ** 0.8 * [0.6, 1.9, 0.4, 1.9]
    verdicts, events = table_of(values, names=CAR).scored_by(fleet_model())
    unknown = [verdict for verdict in verdicts[HOUR:] if verdict.fault is None]
    assert len(unknown) > 0.9 * HOUR
    assert all(verdict.reason.startswith("unfamiliar") and verdict.is_waiting and verdict.q for verdict in unknown)
    assert not any(isinstance(event, AlarmEvent) for event in events)


def test_readings_that_leave_their_range_together_are_one_fault_of_the_machine():
    values = other_car(1)
    values[600:1200] *= [1, 8, 12, 1]
    verdicts, events = table_of(values, names=CAR).scored_by(fleet_model())
    raised, cleared = (event for event in events if isinstance(event, AlarmEvent))
    assert (raised.title, raised.sensor, cleared.id) == (
        "The machine has changed: load is high, air is high",
        None,
        raised.id,
    )
    assert all(verdict.fault for verdict in verdicts[620:1200])
    assert {verdict.sensor for verdict in verdicts[620:1200] if len(verdict.moved) > 1} == {None}


def test_a_reading_that_no_other_follows_is_blamed_together_with_what_it_measures():
    def pump(seed):
        return np.random.default_rng(seed).normal([32, 230, 75], [0.4, 9, 0.2], (3000, 3))

    values = pump(1)
    values[500:, 0] -= 4.8
    [fault] = run(trained(table_of(pump(0))), table_of(values)).faults
    assert (fault.sensor, fault.cause, "or what it measures" in fault.title) == ("load", "sensor or machine", True)


def test_a_release_can_change_how_long_a_small_fault_must_last():
    values, spec = other_car(6), fleet_model().spec
    values[4 * HOUR :, AIR] *= 0.87
    patient = replace(spec, relations=replace(spec.relations, tuning=Tuning(lasting_samples=224)))
    [late] = run(replace(fleet_model(), spec=patient), table_of(values, names=CAR)).faults
    assert late.seq > faults_of(values)[0].seq + HOUR / 6


@pytest.mark.parametrize("kind", ["stuck", "noise", "range"])
def test_a_broken_signal_is_raised_by_kind_and_cleared(kind):
    values, broken = other_car(1), (slice(600, 1200), LOAD)
    noise = np.random.default_rng(0).normal(0, 10, 600)
    values[broken] = {"stuck": values[600, LOAD], "noise": values[broken] + noise, "range": 1e4 * (3 + noise**2)}[kind]
    raised, cleared = Gateway(values).drive_until(1)
    assert (raised.sensor, raised.kind, cleared.id) == ("load", kind, raised.id)
    assert raised.seq < 780 < 1200 < cleared.seq


@pytest.mark.parametrize("seed", [0, 1])
def test_a_lasting_offset_is_one_fault_whatever_the_driving(tmp_path, demo_folder, seed):
    model = read_model_folder(demo_folder / "models/sensors").load()
    simulation.write_healthy_log(tmp_path / "drive.csv", "engine", HOUR, seed)
    table = read_sensors([tmp_path / "drive.csv"], LogOptions(), model.spec.channels)
    table.values[600:, model.spec.sensors.index("air_flow")] += 25
    assert [event.event for event in run(model, table).events if event.event != "fault_pending"] == ["fault_raised"]


def test_a_sensor_that_comes_and_goes_raises_no_fault_and_hides_none():
    values = other_car(9, air_gain=1.1)
    values[4 * HOUR : 5 * HOUR, AIR] = values[6 * HOUR :, SPEED] = np.nan
    values[7 * HOUR :, AIR] *= 0.8
    [fault] = faults_of(values)
    assert (fault.sensor, fault.seq > 7 * HOUR) == ("air", True)


def test_evidence_adds_up_over_short_trips_with_a_power_cut_after_each():
    values = other_car(7)
    values[5 * HOUR :, AIR] *= 0.87  # This leaves it within the fleet's spread.
    gateway, events = Gateway(values), []
    for trip in range(1, 141):
        events += gateway.drive_until(trip / 20)
        gateway.cut_power()
    assert [(event.event, event.sensor) for event in events] == [("fault_raised", "air")]
    assert gateway.verdict.baseline_percent == 100
    assert len(gateway.saved) < 11_000


def test_a_stuck_sensor_is_found_over_trips_too_short_to_show_it():
    values = other_car(1)
    values[:, LOAD] = 35
    values[np.arange(HOUR) % 120 >= 45] = [1100, 35, 7.7, 35]
    gateway, events = Gateway(values), []
    for trip in range(1, 31):
        events += gateway.drive_until(trip / 30)
        gateway.pipeline.interrupt("car")
        gateway.cut_power()
    assert [(event.sensor, event.kind) for event in events] == [("load", "stuck")]


def test_an_update_keeps_the_baseline_and_the_evidence():
    values = other_car(6)
    values[4 * HOUR :, AIR] *= 0.87
    [without_update] = faults_of(values)
    gateway = Gateway(values)
    assert gateway.drive_until(4.4) == []
    gateway.update()
    [fault] = gateway.drive_until(6)
    assert (fault.sensor, fault.seq) == ("air", pytest.approx(without_update.seq, abs=HOUR / 4))


def test_a_shadow_starts_from_the_baseline_and_leaves_the_live_one_alone():
    live, shadow = Gateway(other_car(2)), Gateway(other_car(2))
    live.drive_until(1)
    shadow.pipeline.restore(live.pipeline.all_states())
    shadow.drive_until(1)
    live.drive_until(1.01)
    assert (live.verdict.baseline_percent, shadow.verdict.baseline_percent) == pytest.approx((33, 66), abs=1)


def test_an_update_does_not_learn_an_open_fault():
    values = other_car(9)
    values[HOUR : 7 * HOUR, AIR] *= 0.82
    gateway = Gateway(values)
    [raised] = gateway.drive_until(2.5)
    gateway.update()
    assert gateway.drive_until(7) == []
    assert [(event.event, event.id) for event in gateway.drive_until(9)] == [("fault_cleared", raised.id)]


def test_a_model_that_knows_the_state_clears_a_false_fault():
    def taking_power(seed):
        return car(0.5, seed) * [1, 1, 2.5, 1]

    gateway = Gateway(taking_power(7))
    [raised] = gateway.drive_until(0.1)
    retrained = trained(table_of(np.vstack([taking_power(1), car(1.5, 2)] * 2), names=CAR))
    gateway.pipeline.swap(Bundle("2", (retrained,)))
    assert [(event.event, event.id) for event in gateway.drive_until(0.5)] == [("fault_cleared", raised.id)]


def test_a_model_of_other_sensors_and_back_loses_nothing():
    gateway = Gateway(other_car(2))
    gateway.drive_until(1.5)
    gateway.pipeline.swap(Bundle("2", (paper_model(),)))
    gateway.update()
    gateway.drive_until(1.51)
    assert gateway.verdict.baseline_percent >= 45


def test_relearn_clears_the_fault_and_takes_a_new_part_as_normal():
    values = other_car(10)
    values[4 * HOUR :, AIR] *= 0.87
    gateway = Gateway(values)
    [raised] = gateway.drive_until(6)
    assert [(event.event, event.id) for event in gateway.pipeline.relearn(None)] == [("fault_cleared", raised.id)]
    assert gateway.drive_until(6.001) == []
    assert gateway.verdict.baseline_percent == 0
    assert gateway.drive_until(10) == []
    assert gateway.verdict.baseline_percent == 100
