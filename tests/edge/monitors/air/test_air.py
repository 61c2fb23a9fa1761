"""All of these trucks are simulated. tests/edge/daemon/test_vehicles.py has the real one."""

import random

import pytest

from edge.api import Scorer
from edge.monitors.air.trips import COUNTERS
from firmware_bridge.emulator.truck import START_S, Action, Truck, driving, parked
from tests.edge.monitors.buses import Gateway

CRUISING, REVVING, IDLING, HOLDING = Action(1300, 80), Action(1200), Action(650), Action(is_braking=True)


def faults(events):
    return [(event.event, event.rule) for event in events if event.event.startswith("fault")]


def figures(events, rule):
    return [event.value for event in events if event.event == "air_check" and event.rule == rule]


def events_of(truck, actions, **facts):
    return Gateway(**facts).hear(*truck.frames(actions))


def table_events(kpa_at, seconds, period_s=1):
    """From a logger's table in psi, with no brake switch."""
    times_s = range(0, seconds, period_s)
    scorer = Scorer(["Air Circuit 1 (psi)", "Engine speed (rpm)"])
    records = scorer.score_rows([[kpa_at(at_s) / 6.894757, 0] for at_s in times_s], list(times_s))
    return [(record["event"], record["value"]) for record in records if record["type"] == "event"]


@pytest.mark.parametrize("psi_per_min", [0.0, 0.5, 1.0, 1.7])
def test_a_slow_leak_gives_its_figure_and_no_fault(psi_per_min):
    events = events_of(Truck(psi_per_min, kpa=865), parked(260))
    assert figures(events, "leak_down") == pytest.approx([psi_per_min] * 2, abs=0.35)
    assert faults(events) == []


@pytest.mark.parametrize("psi_per_min", [3, 5, 20, 60, 150])
def test_a_leak_is_raised_once_and_running_out_of_air_does_not_clear_it(psi_per_min):
    events = events_of(Truck(psi_per_min, kpa=865), parked(3600))
    assert faults(events) == [("fault_raised", "leak_down")]
    assert events[0].time - START_S <= 130


def test_a_figure_just_over_the_limit_is_a_fault_the_second_time():
    events = events_of(Truck(2.5, kpa=865), parked(260))
    assert [(event.event, event.time - START_S) for event in events] == [
        ("air_check", 125),
        ("air_check", 245),
        ("fault_raised", 245),
    ]


@pytest.mark.parametrize("onset_s", range(0, 130, 10))
def test_a_leak_is_raised_within_130_s_whenever_it_starts(onset_s):
    truck, gateway = Truck(0.1), Gateway()
    gateway.hear(*truck.frames(parked(onset_s)))
    truck.leak_psi_per_min = 5
    assert faults(gateway.hear(*truck.frames(parked(130)))) == [("fault_raised", "leak_down")]


@pytest.mark.parametrize(
    ("action", "facts", "limit"),
    [
        (Action(), {}, 2),
        (Action(), {"trailer": True}, 3),
        (HOLDING, {}, 3),
        (HOLDING, {"trailer": True}, 4),
        (Action(), {"max_leak_psi_per_min": 6}, 6),
    ],
)
def test_the_limit_follows_the_pedal_and_the_vehicles_facts(action, facts, limit):
    for margin, expected in ((-0.4, []), (1.1, [("fault_raised", "leak_down")])):
        events = events_of(Truck(limit + margin, kpa=865), [action] * 140, **facts)
        assert (events[0].limit, faults(events)) == (limit, expected)


def test_a_fault_outlives_a_restart_and_a_repair_clears_it():
    truck, gateway = Truck(5), Gateway()
    raised = gateway.hear(*truck.frames(parked(140)))[-1]
    gateway.restart()
    gateway.hear(*truck.frames([IDLING] * 60))
    assert gateway.verdicts["air"].rules == ("leak_down",)
    truck.leak_psi_per_min = 0.5
    cleared = gateway.hear(*truck.frames(parked(140)))[-1]
    assert (cleared.event, cleared.id, gateway.verdicts["air"].fault) == ("fault_cleared", raised.id, False)


def test_air_that_is_used_is_no_leak():
    assert faults(events_of(Truck(), [*parked(20), HOLDING] * 20)) == []
    assert events_of(Truck(10), [IDLING] * 200) == []
    for every_s, kpa in ((100, 24), (45, 32), (70, 16), (200, 150)):
        events = table_events(lambda at_s: 900 - at_s // every_s * kpa, 400)  # noqa: B023
        assert "fault_raised" not in dict(events), (every_s, kpa)


def test_any_table_with_pressures_is_checked():
    assert table_events(lambda at_s: 900 - at_s * 0.5, 200, period_s=10) == [
        ("air_check", 4.35),
        ("fault_raised", 4.35),
    ]


def test_a_source_without_air_or_codes_has_neither_verdict():
    (frame,) = Scorer(["CH4 (ppm)"]).score_frame({"CH4 (ppm)": 1.9})
    assert frame.keys() == {"type", "source", "seq", "time", "bundle", "methane"}


@pytest.mark.parametrize(
    ("kpa_per_s", "action", "seconds", "fails"),
    [
        (5, REVVING, 21, False),
        (2.6, REVVING, 40, False),
        (2, REVVING, 52, True),
        (0.8, REVVING, 130, True),
        (6, IDLING, 32, False),
        (3, IDLING, None, False),
    ],
)
def test_build_up_is_timed_and_fails_only_at_operating_speed(kpa_per_s, action, seconds, fails):
    events = events_of(Truck(0, kpa_per_s, kpa=540), [action] * 200)
    assert figures(events, "build_up") == pytest.approx([seconds] * bool(seconds), rel=0.15)
    assert faults(events) == [("fault_raised", "build_up")] * fails


def test_low_pressure_counts_only_while_moving():
    truck, gateway = Truck(0, 0.0, kpa=350), Gateway()
    assert gateway.hear(*truck.frames([IDLING] * 30)) == []
    assert faults(gateway.hear(*truck.frames([CRUISING] * 30))) == [("fault_raised", "low_pressure")]
    truck.charge_kpa_per_s = 5
    assert faults(gateway.hear(*truck.frames([CRUISING] * 40))) == [("fault_cleared", "low_pressure")]


def test_a_frame_of_zeros_while_moving_raises_nothing():
    truck = Truck(kpa=650)
    before = list(truck.frames([CRUISING] * 20))
    zeros = b"(%.6f) can0 18FEAE30#0000000000000000\n" % truck.time_s
    truck.time_s += 1
    assert Gateway().hear(*before, zeros, *truck.frames([CRUISING] * 60)) == []


@pytest.mark.parametrize("says_when_charging", [True, False])
@pytest.mark.parametrize("psi_per_min", [25, 70])
def test_a_rise_in_duty_is_a_fault_even_where_the_compressor_cannot_keep_up(says_when_charging, psi_per_min):
    truck, gateway, rng = Truck(says_when_charging=says_when_charging), Gateway(), random.Random(2)
    healthy = gateway.hear(*truck.frames(driving(7300, rng)))
    gateway.restart()
    truck.leak_psi_per_min = psi_per_min
    assert (faults(healthy), max(figures(healthy, "compressor_duty")) < 15) == ([], True)
    raised = {rule for _, rule in faults(gateway.hear(*truck.frames(driving(2500, rng))))}
    rule = "endless_charge" if says_when_charging and psi_per_min == 70 else "compressor_duty"
    assert raised & {"compressor_duty", "endless_charge"} == {rule}
    assert set(faults(gateway.pipeline.relearn("air"))) == {("fault_cleared", rule) for rule in raised}


def test_duty_from_the_pressure_alone_is_near_the_trucks_own_word():
    told, inferred = (
        figures(events_of(Truck(8, says_when_charging=says), driving(2500, random.Random(3))), "compressor_duty")
        for says in (True, False)
    )
    assert inferred == pytest.approx(told, abs=3)


def test_a_trip_ends_after_a_minutes_stop_or_with_the_bus_and_keeps_the_check_before_it():
    truck, gateway = Truck(1.5), Gateway()
    drive = [*[CRUISING] * 290, *[Action(900, 80, True)] * 10, *parked(30), *[CRUISING] * 300]
    events = gateway.hear(*truck.frames([*parked(140), *drive, *parked(70), *drive]))
    (first,) = [event for event in events if event.event == "trip_ended"]
    (second,) = gateway.restart()
    assert list(first.counters) == list(COUNTERS)
    expected = {"trip_minutes": 10, "mean_speed_kmh": 80, "brakings_an_hour": 6}
    assert {name: second.counters[name] for name in expected} == expected
    assert (first.counters["leak_down_psi_a_minute"], second.counters["leak_down_psi_a_minute"]) == (
        pytest.approx(1.4, abs=0.3),
        None,
    )
    assert sum(value for name, value in first.counters.items() if name.startswith("time_")) == pytest.approx(
        100, abs=0.1
    )


def test_pressure_that_goes_missing_is_blindness():
    truck, gateway = Truck(), Gateway()
    gateway.hear(*truck.frames([CRUISING] * 10))
    gateway.hear(*(frames.partition(b"\n")[0] + b"\n" for frames in truck.frames([CRUISING] * 10)))
    assert (gateway.verdicts["air"].reason, gateway.verdicts["air"].is_waiting) == ("air pressure is absent", False)


def test_where_blocks_are_cut_changes_nothing():
    frames = list(Truck(4, kpa=520).frames([*driving(400, random.Random(4)), *parked(200)]))
    one_by_one = Gateway()
    assert [event for each in frames for event in one_by_one.hear(each)] == Gateway().hear(*frames)


def leak_events(*stretches):
    """Each stretch is 140 s with the engine off: the leak in psi a minute, the parking brake, and circuit 2's state."""
    scorer = Scorer(["air_circuit_1 (psi)", "air_circuit_2 (psi)", "engine_speed", "parking_brake"])
    rows = [
        [120, 120 - psi_per_min * second / 60 if has_circuit_2 else None, 0, parking_brake]
        for psi_per_min, parking_brake, has_circuit_2 in stretches
        for second in range(140)
    ]
    times_s = [row + 100 * (row // 140) for row in range(len(rows))]
    return [record["event"] for record in scorer.score_rows(rows, times_s) if "fault" in record.get("event", "")]


@pytest.mark.parametrize(
    ("found", "checked", "clears"),
    [(0, 1, False), (0, None, False), (None, 1, False), (0, 0, True), (1, 1, True), (1, 0, True), (None, None, True)],
)
def test_a_check_with_the_parking_brake_set_clears_only_a_leak_that_showed_that_way(found, checked, clears):
    assert leak_events((5, found, True), (0, checked, True)) == ["fault_raised", *["fault_cleared"] * clears]


def test_a_check_that_lacks_the_leaking_circuit_clears_nothing():
    assert leak_events((5, 0, True), (0, 0, False)) == ["fault_raised"]
