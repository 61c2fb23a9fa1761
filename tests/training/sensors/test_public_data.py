from dataclasses import replace

import numpy as np

from tests.benchmarks.papers import pump_faults, sensor_fleet
from tests.benchmarks.papers.sensors import fault_starts, history_in, history_of, papers_experiment, read
from tests.support import public_data
from tests.training.sensors.plant import exported
from training.sensors.fit import fit_default
from training.sensors.trials import LARGE_BIAS, STUCK, inject, run


def test_a_real_engine_seldom_alarms_and_its_faults_are_named():
    model = exported(fit_default(history_in(public_data("engine")), 0))
    test = read([public_data("engine/test.csv")], model.spec.channels)
    healthy = run(model, test)
    trials = inject(model, test, fault_starts(test, 2000), faults=[LARGE_BIAS, STUCK])
    assert healthy.alarm_rate().value <= 0.01
    assert healthy.faults_raised <= 1
    assert min(trials.detection(LARGE_BIAS).value, trials.isolation(LARGE_BIAS).value) >= 0.87
    assert trials.detection(STUCK).value >= 0.7


def test_a_real_analyser_is_quiet_on_unseen_days_and_shows_a_small_bias():
    logs = sorted(public_data("methane_survey").glob("*.dat"))
    model = exported(fit_default(history_of(logs[:12], []), 0))
    test = read(logs[12:], model.spec.channels)
    assert run(model, test).alarm_rate().value <= 0.01
    assert run(model, replace(test, values=test.values + 0.1 * np.eye(4)[2])).alarm_rate().value >= 0.95


def test_the_papers_experiment_gives_its_published_signature_in_both_forms():
    assert papers_experiment(public_data("air_quality").parent).count("`111111110011111111` | 9") == 3


def test_a_real_car_that_training_never_saw_is_quiet_and_its_faults_are_named():
    folder = public_data("fleet/engine_a")
    model, table = sensor_fleet.left_out(folder, folder / "car_502.csv")
    healthy, found = run(model, table), sensor_fleet.Outcomes()
    assert (healthy.faults, np.isnan(healthy.fault).mean() < 0.01) == ([], True)
    for kind in ("20%", "stuck"):
        sensor_fleet.try_faults(model, table, kind, found)
    assert len(found.minutes) == found.trials == 9


def test_a_pumps_real_faults_are_found_and_seldom_put_down_to_a_sensor():
    answers = list(map(pump_faults.judged, pump_faults.halves(public_data("pump_faults").parent)["Tuned on"]))
    f1, false_alarms = pump_faults.scores(answers)
    causes = [fault.cause for answer, _ in answers for fault in answer.faults]
    assert (f1 >= 0.8, false_alarms <= 0.2) == (True, True)
    assert causes.count("sensor") < len(causes) / 4
