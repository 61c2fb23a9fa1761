"""Logs give the same result on any number of processors."""

import logging
import os
import subprocess
import termios
from pathlib import Path

import numpy as np
import pytest

from edge.monitors.kinds import NO_BUNDLE
from edge.recordings import sharing
from edge.recordings.digests import json_lines
from edge.recordings.reader import LogFiles
from edge.recordings.recording import LogOptions
from edge.recordings.replay import replay_shared
from edge.scoring.monitor import Bundle
from edge.system import jobs
from firmware_bridge.errors import RoadwatchError, say_once
from tests.support import ROADWATCH, roadwatch
from tests.training.sensors.plant import CAR, START_S, car, fleet_model


def write_logs(folder, days=4, rows=300, stuck=(), vehicles=None):
    """Three files a day that carry on from one another, with a plume across each joint."""
    folder.mkdir()
    for number in range(3 * days):
        row = np.arange(rows)
        ppm = np.full(rows, 2.00013) if number in stuck else 2 + row % 7 / 1000 + 3 * ((row + 3) % 100 < 6)
        time_s = START_S + 86_400 * (number // 3) + number % 3 * rows + row
        vehicle = f",{vehicles[number // 3 % len(vehicles)]}" if vehicles else ""
        lines = (
            f"{at},{value:.5f},52.1,{4 + at % 1e4 / 1e4:.5f}{vehicle}\n" for at, value in zip(time_s, ppm, strict=True)
        )
        header = "time,CH4 (ppm),lat,lon" + ",vehicle" * bool(vehicles)
        (folder / f"{number // 3:02}-{number % 3}.csv").write_text(f"{header}\n{''.join(lines)}")
    return folder


def by_whom(block):
    return os.getpid(), json_lines(block)


@pytest.fixture
def scored(monkeypatch, caplog):
    """Scores on one and on three processors, requires the same, and gives the share of bytes that workers made."""
    monkeypatch.setattr(sharing, "LEAST_BYTES_A_JOB", 1)

    def on(count, paths, bundle):
        monkeypatch.setattr(jobs, "_limit", count)
        caplog.clear()
        say_once.cache_clear()
        items, error = [], None
        try:
            items += replay_shared(bundle, LogFiles(paths, LogOptions()), by_whom)
        except RoadwatchError as raised:
            error = str(raised)
        return items, (b"".join(lines for _, lines in items), caplog.messages, error)

    def both(*paths, bundle=NO_BUNDLE):
        with caplog.at_level(logging.INFO):
            (_, alone), (items, shared) = on(1, paths, bundle), on(3, paths, bundle)
        assert shared == alone
        return sum(len(lines) for pid, lines in items if pid != os.getpid()) / len(alone[0]), *alone[1:]

    return both


def test_one_vans_days_are_shared_out_and_its_hours_are_not_torn_apart(scored, tmp_path):
    assert scored(write_logs(tmp_path / "logs", days=12))[0] > 0.45


def test_a_fault_that_is_open_where_a_share_starts_is_neither_raised_again_nor_lost(scored, tmp_path):
    assert 0 < scored(write_logs(tmp_path / "logs", days=12, stuck=range(9, 18)))[0] < 0.5


def test_vehicles_that_take_turns_each_keep_their_own_states(scored, tmp_path):
    assert scored(write_logs(tmp_path / "logs", days=12, stuck=(2, 9, 10, 11, 18), vehicles="abc"))[0] > 0


@pytest.mark.parametrize(("vehicles", "least_share", "most_share"), [("aaaaaa", 0, 0), ("aabbcc", 0.6, 0.7)])
def test_a_baseline_is_carried_through_one_cars_logs_and_other_cars_are_shared_out(
    scored, tmp_path, vehicles, least_share, most_share
):
    for day, vehicle in enumerate(vehicles):
        rows = (
            f"{START_S + 86_400 * day + at},{vehicle},{str(row)[1:-1]}\n"
            for at, row in enumerate(car(0.2, day).tolist())
        )
        (tmp_path / f"{vehicle}-{day}.csv").write_text(f"time,vehicle,{','.join(CAR)}\n{''.join(rows)}")
    assert least_share <= scored(tmp_path, bundle=Bundle(None, (fleet_model(),)))[0] <= most_share


def test_warnings_and_an_error_come_where_they_would_on_one_processor(scored, tmp_path):
    logs = write_logs(tmp_path / "logs", days=12)
    for name in ("03-3.txt", "04-0.txt", "07-0.txt", "11-3.txt"):
        (logs / name).write_text("a,b\n1,2\n3,4\n")
    (logs / "09-1.bin").write_bytes(b"")
    (empty := tmp_path / "empty.csv").touch()
    share, warnings, error = scored(logs, empty, logs / "00-0.csv")
    assert (share > 0, len(warnings), error) == (True, 5, f"Cannot read {empty}: it is empty.")


def test_a_warning_that_is_said_once_is_not_said_again_by_each_worker(scored, tmp_path):
    for day in range(10, 22):
        date = f"2403{day}" if day % 4 == 1 else f"2024-03-{day}"
        rows = (f"{date},12:00:{second:02},{2 + second % 7 / 1000}\n" for second in range(60))
        (tmp_path / f"{day}.csv").write_text(f"date,time,CH4 (ppm)\n{''.join(rows)}")
    share, warnings, _ = scored(tmp_path)
    assert (share > 0, len(warnings)) == (True, 1)


def test_a_log_that_is_opened_by_a_worker_and_then_again_warns_no_more_often(scored, tmp_path):
    logs = write_logs(tmp_path / "logs", days=12, stuck=range(27, 30))
    for path in logs.iterdir():
        header, *rows = path.read_text().splitlines()
        path.write_text("\n".join([f"{header},U,V,Speed", *(f"{row},1,1,1.4" for row in rows), ""]))
    share, warnings, _ = scored(logs)
    assert share > 0
    assert warnings


def test_shares_end_between_vehicles_and_small_logs_or_pipes_get_no_workers(tmp_path, monkeypatch):
    paths = [tmp_path / f"van-{number // 21}-{number % 21:02}.csv" for number in range(40)]
    for path in paths:
        path.write_bytes(bytes(100))
    assert sharing.shares_of(paths, 2) == [range(40)]
    monkeypatch.setattr(sharing, "LEAST_BYTES_A_JOB", 1)
    assert sharing.shares_of(paths, 2) == [range(21), range(21, 40)]
    assert sharing.shares_of([*paths, Path(os.devnull)], 2) == [range(41)]


def test_events_that_close_a_fault_pass_from_a_worker_into_the_summary(tmp_path):
    logs = write_logs(tmp_path / "logs", rows=12_000, stuck=[10])
    alone, shared = (roadwatch("score", logs, "--summary", "--jobs", count).stdout for count in (1, 2))
    assert (shared, "fault cleared" in shared) == (alone, True)


@pytest.mark.parametrize("command", ["score -o out.csv", "convert -o out.csv", "map -o out.geojson"])
def test_each_command_writes_the_same_file_on_any_number_of_processors(command, tmp_path):
    logs, written = write_logs(tmp_path / "logs", rows=12_000), []
    for count in (1, 2):
        roadwatch(*command.split(), logs, "--jobs", count, cwd=tmp_path)
        written.append((tmp_path / command.split()[-1]).read_bytes())
    assert written[0] == written[1]


def test_a_terminal_is_shown_a_progress_bar(tmp_path):
    logs, (screen, terminal) = write_logs(tmp_path / "logs"), os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    at_once = "from edge.system import progress; progress._QUIET_S = 0; from edge.cli import main; main()"
    subprocess.run([ROADWATCH[0], "-c", at_once, "score", logs, "-o", tmp_path / "out"], stderr=terminal, check=True)
    assert b"/12" in os.read(screen, 4096)
