"""What `train` and `evaluate` say of a model."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from tests.training.sensors.plant import CAR, HOUR, START_S, car, fleet, fleet_model, table_of, trained
from training.report import ModelReport
from training.sensors.fit import fit_default
from training.sensors.history import prepare
from training.sensors.lasting import Smallest
from training.sensors.logs import excerpt
from training.sensors.measurement import Measurement
from training.sensors.report import add_measurement
from training.sensors.study import study
from training.sensors.trials import run
from training.sensors.vehicles import folds, vehicle_labels
from training.table import FALSE_ALARM, stack


def test_a_fleet_is_split_by_vehicle_and_told_to_deploy():
    history = prepare(fleet(air_gains=(0.96, 1.0, 1.04), hours=7), None)
    report = study(fleet_model().spec, history, {"the default": functools.partial(fit_default, seed=0)})
    assert report.decisions[0].stance == "yes"
    assert report.key_figures[0] == (
        "False faults for each 100 hours: 0.0 (0.0 to 17.6). That is 0 in 21.0 hours of 3 vehicles, split by vehicle."
    )
    assert "air 10% in" in report.key_figures[1]


def test_false_faults_mean_do_not_deploy():
    report = ModelReport("")
    result = Measurement.of([(fleet_model(), table_of(car(0.2, 7, air_gain=2.5), names=CAR))], lasting=False)
    add_measurement(report, result)
    assert result.false_faults() == pytest.approx((500, 12.7, 2786), rel=0.01)
    assert (report.decisions[0].stance, "on air" in report.decisions[0].why) == ("no", True)


def test_sensors_that_cannot_be_told_apart_are_named_and_blamed_together():
    def twins(seed):
        rpm = car(3, seed)[:, :1]
        return table_of(rpm * np.random.default_rng(seed).normal(1, 0.01, (len(rpm), 2)), names=("left", "right"))

    model, drive, report = trained(twins(0)), twins(1), ModelReport("")
    add_measurement(report, Measurement.of([(model, drive)]))
    assert "blamed together: left, right." in report.summary()
    drive.values[HOUR:, 0] *= 1.1
    [fault] = run(model, drive).faults
    assert sorted(fault.group) == ["left", "right"]


@pytest.mark.parametrize("label", ["0", FALSE_ALARM])
def test_a_short_log_of_a_healthy_mode_teaches_its_alarm_away(label):
    def taking_power(seed):
        values = car(0.25, seed)
        steady = np.array([1900, 25, 16, 60]) * (values / values.mean(axis=0)) ** 0.2
        return table_of(steady, np.arange(len(values)) - 1e6, names=CAR)

    assert run(fleet_model(), taking_power(1)).faults
    short = replace(taking_power(2), labels=np.full(900, label), log_index=np.ones(900, int))
    model = trained(stack([fleet(), replace(short, in_clip=short.labels == FALSE_ALARM)]))
    assert not run(model, taking_power(1)).faults
    assert [fault.sensor for fault in run(model, table_of(car(2, 7, air_gain=0.7), names=CAR)).faults] == ["air"]


def test_a_clip_of_a_false_alarm_is_no_vehicle_and_is_never_left_out():
    in_clip = np.arange(HOUR) >= 3000
    table = replace(table_of(car(1, 0)), labels=np.where(in_clip, FALSE_ALARM, ""), in_clip=in_clip)
    table = replace(table, labels=vehicle_labels(table))
    fold, unit = folds(table, 1.0)
    assert (unit, set(fold[:3000]), set(fold[3000:])) == ("stretch", {0, 1, 2, 3}, {-1})


def test_one_vehicle_is_split_by_trip_or_else_by_time():
    rows = np.arange(4000)
    fold, unit = folds(table_of(car(2, 0)[:4000], rows + 1000 * (rows // 450)), 1.0)
    assert (unit, (np.flatnonzero(np.diff(fold)) + 1).tolist()) == ("trip", [900, 1800, 3150])
    assert folds(table_of(car(2, 0)[:4000]), 1.0)[1] == "stretch"


@pytest.mark.parametrize(("starts_s", "vehicles"), [((0, 500, 1000), 1), ((0, 50, 1000), 2), ((-START_S,) * 3, 1)])
def test_logs_written_at_the_same_time_are_of_different_vehicles(starts_s, vehicles):
    table = table_of(car(1, 0)[:300], np.add.outer(starts_s, np.arange(100)).ravel())
    assert len(set(vehicle_labels(replace(table, log_index=np.arange(300) // 100)))) == vehicles


def test_vast_logs_give_whole_stretches_of_every_vehicle_and_every_clip():
    table = table_of(np.zeros((1_000_000, 2)))
    in_clip = np.arange(len(table)) >= 999_900
    taken = excerpt(replace(table, labels=(np.arange(len(table)) // 200_000).astype(str), in_clip=in_clip))
    assert (len(taken), taken.in_clip.sum(), len(set(taken.labels))) == (240_100, 100, 5)
    assert (np.diff(taken.time_s) > 1).sum() < 10


def test_fast_logs_are_thinned_before_any_stretch_is_left_out():
    taken = excerpt(table_of(np.zeros((1_000_000, 2)), np.arange(1_000_000) / 10))
    assert (len(taken), np.diff(taken.time_s).max()) == (200_000, pytest.approx(0.5))


def test_the_verdict_names_a_sensor_whose_faults_would_be_missed():
    report = ModelReport("")
    result = Measurement.of([(fleet_model(), table_of(car(0.5, 7), names=CAR))], lasting=False)
    smallest = [Smallest("rpm", "10%", 100), Smallest("air", None)]
    add_measurement(report, replace(result, smallest=smallest, vehicles=3, hours=30))
    assert (report.decisions[0].stance, report.decisions[0].headline) == (
        "caution",
        "Deploy it, but do not rely on it for air.",
    )
