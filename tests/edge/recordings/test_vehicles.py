"""`score` keeps what it learns about a vehicle from one log to the next, and never passes it to another."""

import numpy as np
import pytest

from edge.recordings.recording import LogOptions
from edge.recordings.replay import replay
from edge.recordings.vehicles import Garage
from edge.scoring.monitor import Bundle
from edge.scoring.records import FrameRecord, verdicts_of
from firmware_bridge.frames import Channel
from tests.training.sensors.plant import CAR, HOUR, START_S, car, fleet_model, write_csv

DAY_S = 86_400


def write_trips(path, *trips):
    """Each is half an hour, given as its vehicle's id and its day."""
    lines = [",".join(["time", *CAR, *["VIN"] * any(vehicle for vehicle, _ in trips)])]
    for vehicle, day in trips:
        rows = np.column_stack([START_S + day * DAY_S + np.arange(HOUR // 2), car(0.5, day)])
        lines += [",".join([*map(str, row), *[vehicle] * bool(vehicle)]) for row in rows.tolist()]
    path.write_text("\n".join(lines) + "\n")
    return path


def trips_learnt(paths):
    """How many trips the baseline holds at the end of each."""
    blocks = replay(Bundle(None, (fleet_model(),)), paths, LogOptions())
    frames = [record for records in blocks for record in records if isinstance(record, FrameRecord)]
    return [round(verdicts_of(frame)["sensors"].baseline_percent * 0.06) for frame in frames[1799::1800]]


def test_logs_of_a_minute_each_lose_nothing(tmp_path):
    paths = [write_csv(tmp_path / f"{day}.csv", car(1 / 60, day), CAR) for day in range(18)]
    for day, path in enumerate(paths):
        path.write_text(path.read_text().replace("\n170", f"\n{170 + day}"))
    *_, last = (r for records in replay(Bundle(None, (fleet_model(),)), paths, LogOptions()) for r in records)
    assert verdicts_of(last)["sensors"].baseline_percent == 10


@pytest.mark.parametrize(
    ("logs", "learnt"),
    [
        ([[("", 0)], [("", 1)], [("", 2)]], [1, 2, 3]),
        ([[("", 0), ("", 2)], [("", 1)], [("", 3)]], [1, 2, 1, 2]),
        ([[("A1", 0)], [("B2", 1)], [("A1", 2)]], [1, 1, 2]),
        ([[("A1", 0), ("A1", 1), ("B2", 2), ("A1", 3)]], [1, 2, 1, 3]),
        ([[("8931080019073512341", 0)], [("8931080019073512342", 1)], [("08931080019073512341", 2)]], [1, 1, 2]),
    ],
    ids=["one after another", "at the same time", "by id", "ids in one log", "long numbers as ids"],
)
def test_each_vehicle_has_one_baseline_over_all_its_logs(tmp_path, logs, learnt):
    assert trips_learnt([write_trips(tmp_path / f"{n}.csv", *trips) for n, trips in enumerate(logs)]) == learnt


def visit(garage, states, vehicle_id="", start_s=START_S, *, is_log=True):
    """Leaves these states after an hour, and gives those that it began with."""
    channels = (Channel("CH4"),)
    entered = garage.enter(vehicle_id, channels, start_s, is_log=is_log)
    entered.spans_s.append((channels, start_s, start_s + HOUR))
    garage.leave(states)
    return entered.before


def test_a_workers_logs_and_journals_leave_the_same_states_as_our_own():
    worker, own = Garage(), Garage()
    visit(worker, {("a.csv", "methane"): b"first"})
    visit(worker, {("analyser", "methane"): b"live"}, start_s=START_S + DAY_S, is_log=False)
    visit(worker, {("b.csv", "methane"): b"second"}, start_s=START_S + 2 * DAY_S)
    assert own.adopt(worker.take_visits())
    expected = {("", "methane"): b"second", ("analyser", "methane"): b"live"}
    assert [visit(garage, {}, start_s=START_S + 3 * DAY_S) for garage in (worker, own)] == [expected] * 2


def test_a_named_vehicles_hours_do_not_split_the_logs_that_have_no_id():
    garage = Garage()
    visit(garage, {("a.csv", "methane"): b"learnt"})
    visit(garage, {}, "van", START_S + DAY_S)
    assert visit(garage, {}, start_s=START_S + DAY_S) == {("", "methane"): b"learnt"}
