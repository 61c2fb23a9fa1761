from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pytest

from edge.monitors.sensors.monitor import SensorsSpec
from edge.scoring.monitor import Bundle
from edge.scoring.pipeline import Pipeline
from tests.training.sensors.plant import NAMES, default_model, healthy, paper_model, table_of, trained, warming


def score(values, time_s=None, model=None):
    return table_of(values, time_s).scored_by(model or default_model())


def story(events):
    return [(event.event, event.sensor) for event in events if event.event != "fault_pending"]


def alarm_share(verdicts):
    return np.mean([verdict.fault for verdict in verdicts])


@pytest.fixture(scope="module")
def settling_model():
    return trained(warming(runs=4))


def test_healthy_sensors_seldom_alarm_and_raise_no_event():
    verdicts, events = score(healthy(3000, seed=1))
    assert alarm_share(verdicts) < 0.03
    assert events == []
    assert list(msgspec.to_builtins(verdicts[0])) == ["fault", "sensor", "q", "q_limit", "baseline_percent"]


@pytest.mark.parametrize("sensor", range(len(NAMES)))
@pytest.mark.parametrize("bias", [-4, 4])
def test_a_bias_is_named_raised_once_and_cleared_under_one_id(sensor, bias):
    values = healthy(700, seed=1)
    values[200:400, sensor] += bias
    verdicts, events = score(values)
    assert {(verdict.fault, verdict.sensor) for verdict in verdicts[230:400]} == {(True, NAMES[sensor])}
    assert story(events) == [("fault_raised", NAMES[sensor]), ("fault_cleared", NAMES[sensor])]
    raised, cleared = events[-2:]
    assert raised.id == cleared.id
    assert 229 <= raised.seq < 290
    assert raised.size == pytest.approx(bias, rel=0.2)


def test_a_short_run_of_alarms_is_only_pending_and_is_not_repeated():
    values = healthy(900, seed=1)
    for start in (100, 500):
        values[start : start + 200, 3] += np.resize([3, -3], 200)
    [pending] = score(values)[1]
    assert (pending.event, pending.sensor, pending.time - pending.start) == ("fault_pending", "draw", 29)
    assert not hasattr(pending, "phase")


@pytest.mark.parametrize("wild", [200.0, -1e6, 1e308])
def test_a_wild_value_is_a_fault_at_once_and_leaves_no_echo(wild):
    values = healthy(200, seed=1)
    values[100, 2] = wild
    verdicts, events = score(values)
    assert (verdicts[100].fault, verdicts[100].sensor, verdicts[100].rule) == (True, "heat", "range")
    assert verdicts[100].q_limit < verdicts[100].q < 10
    assert verdicts[101].fault is False
    assert events == []


def test_a_second_faulty_sensor_raises_its_own_event():
    values = healthy(500, seed=1)
    values[100:, 0] += 6
    values[300:, 4] = 900
    assert story(score(values)[1]) == [("fault_raised", "load"), ("fault_raised", "torque")]


def test_a_missing_sensor_is_named_and_causes_no_false_alarms():
    values = healthy(1000, seed=1)
    values[100:900, 1] = np.nan
    values[950, 2] = np.nan
    verdicts, events = score(values)
    assert {verdict.missing for verdict in verdicts[100:900]} == {("flow",)}
    assert alarm_share(verdicts) < 0.03
    assert story(events) == [("sensor_lost", "flow"), ("sensor_back", "flow")]
    assert events[0].id == events[1].id


def test_a_fault_is_still_found_while_another_sensor_is_missing():
    values = healthy(300, seed=1)
    values[:, 1] = np.nan
    values[100:, 4] += 6
    assert story(score(values)[1]) == [("sensor_lost", "flow"), ("fault_raised", "torque")]


def test_a_faulty_sensor_that_goes_silent_is_not_cleared():
    values = healthy(600, seed=1)
    values[100:200, 0] += 4
    values[200:, 0] = np.nan
    assert story(score(values)[1]) == [("fault_raised", "load"), ("sensor_lost", "load")]


@pytest.mark.parametrize("missing", [4, 6])
def test_over_half_missing_is_unknown(missing):
    values = healthy(20, seed=1)
    values[10, :missing] = np.nan
    verdicts, _ = score(values)
    assert (verdicts[10].fault, verdicts[10].q) == (None, None)
    assert "missing" in verdicts[10].reason
    assert verdicts[11].fault is False


def test_a_stuck_sensor_is_named_even_through_dropouts():
    values = healthy(200, seed=1)
    values[100:, 5] = values[100, 5]
    values[103::3, 5] = np.nan
    verdicts, _ = score(values)
    assert {(verdict.sensor, verdict.rule) for verdict in verdicts[110:]} == {("boost", "stuck")}


def test_a_parked_vehicle_has_no_stuck_sensor():
    values = healthy(400, seed=1)
    values[100:] = values[100]
    assert all(verdict.rule != "stuck" for verdict in score(values)[0])


def test_fast_frames_are_thinned_to_the_training_period():
    values = healthy(300, seed=1)
    values[100:, 0] += 4
    usual, usual_events = score(values)
    fast, fast_events = score(np.repeat(values, 10, axis=0), np.arange(3000) / 10)
    assert [verdict.q for verdict in fast[::10]] == pytest.approx([verdict.q for verdict in usual])
    assert [event.time for event in fast_events] == [event.time for event in usual_events] != []


def test_a_thinned_frame_with_no_values_is_not_called_healthy():
    values = np.repeat(healthy(3, seed=1), 10, axis=0)
    values[15] = np.nan
    assert score(values, np.arange(30) / 10)[0][15].fault is None


def test_slow_frames_are_flagged_and_one_gap_is_not():
    time_s = [*range(10), *range(500, 510), *range(600, 1600, 100)]
    verdicts, _ = score(healthy(30, seed=1), time_s)
    assert [verdict.slow for verdict in verdicts] == [False] * 22 + [True] * 8


def test_settling_is_unknown_after_each_power_on(settling_model):
    verdicts, events = warming(runs=2, seed=1).scored_by(settling_model)
    for start in (0, 1200):
        assert {(v.fault, v.reason) for v in verdicts[start : start + 100]} == {(None, "settling after power-on")}
        assert {verdict.fault for verdict in verdicts[start + 400 : start + 1200]} == {False}
    assert events == []


def test_a_pause_in_the_log_is_no_power_on_even_with_a_lasting_bias(settling_model):
    table = warming(runs=1, seed=1)
    table.values[:, 1] += 0.2
    table.time_s[800:] += 600
    verdicts, _ = table.scored_by(settling_model)
    assert {(verdict.fault, verdict.sensor) for verdict in verdicts[600:]} == {(True, "flow")}


@pytest.mark.parametrize("at_row", [50, 800])
@pytest.mark.parametrize("step_s", [2, 3600])
def test_a_step_back_of_the_clock_neither_restarts_nor_cuts_short_the_settling(settling_model, at_row, step_s):
    table = warming(runs=1, seed=1)
    usual = sum(verdict.is_waiting for verdict in table.scored_by(settling_model)[0])
    table.time_s[at_row:] -= step_s
    assert sum(verdict.is_waiting for verdict in table.scored_by(settling_model)[0]) == pytest.approx(usual, abs=1)
    assert usual > 100


def test_a_short_power_cut_is_seen_by_the_cold_channels(settling_model):
    table = replace(warming(runs=2, seed=1), time_s=np.arange(2400.0) + np.repeat([0, 300], 1200))
    assert table.scored_by(settling_model)[0][1200].fault is None


@pytest.mark.parametrize("model", [default_model, paper_model])
def test_cutting_blocks_changes_nothing(model):
    values = healthy(900, seed=1)
    values[100:250, 0] += 12
    values[300:330, 1] = np.nan
    values[400:470, 2] = values[400, 2]
    values[500, 3], values[510, :5] = 1e4, np.nan
    time_s = np.concatenate([np.arange(600), 600 + np.arange(200) / 10, np.arange(100)])
    block = table_of(values, time_s).block()

    def records(cuts):
        pipeline = Pipeline(Bundle(None, (model(),)))
        scored = [pipeline.score("line", block[start:stop]) for start, stop in pairwise([0, *cuts, len(block)])]
        verdicts = [msgspec.to_builtins(verdict) for part in scored for verdict in part.verdicts["sensors"]]
        events = [msgspec.to_builtins(event) for part in scored for event in part.events]
        return [record.pop("q", None) for record in verdicts + events], verdicts, events

    whole_q, *whole = records([])
    assert len(whole[1]) >= 4
    for cuts in (range(1, 900), [1, 2, 129, 130, 509, 511, 605]):
        q, *rest = records(cuts)
        assert rest == whole
        assert q == pytest.approx(whole_q, abs=1e-9)


def test_an_open_fault_outlives_a_new_model_and_a_break():
    values = healthy(700, seed=1)
    values[100:450, 0] += 6
    block = table_of(values).block()
    pipeline = Pipeline(Bundle("1", (default_model(),)))
    events = pipeline.score("line", block[:200]).events
    events += pipeline.swap(Bundle("2", (trained(table_of(healthy(4000, seed=5))),)))
    events += pipeline.score("line", block[200:300]).events + pipeline.interrupt("line")
    events += pipeline.score("line", block[300:]).events
    assert story(events) == [("fault_raised", "load"), ("fault_cleared", "load")]
    assert events[-2].id == events[-1].id
    assert events[-1].seq > 450


@pytest.mark.parametrize("form", ["centre-radius", "bounds"])
def test_the_papers_recipe_gives_the_faulty_variables_signature(form):
    values = healthy(300, seed=1)
    values[100:, 2] += 15
    verdicts, events = score(values, model=paper_model(form))
    signatures = [verdict.signature for verdict in verdicts[100:]]
    assert max(set(signatures), key=signatures.count) == "110011"
    assert story(events) == [("fault_raised", "heat")]
    assert alarm_share(verdicts[:100]) < 0.1


@pytest.mark.parametrize("field", ["profiles", "precision", "channels"])
def test_a_spec_whose_parts_disagree_is_refused(field):
    document = msgspec.to_builtins(default_model().spec)
    assert msgspec.convert(document, SensorsSpec) == default_model().spec
    with pytest.raises(msgspec.ValidationError, match="sensor model needs"):
        msgspec.convert(document | {field: document[field][1:]}, SensorsSpec)
