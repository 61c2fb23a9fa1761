from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.scoring.clock import SourceClock
from firmware_bridge.frames import Block, Layout


def clocked(stamps_s, arrivals_s=None, cuts=()):
    clock, times_s, breaks = SourceClock(), [], []
    block = Block(Layout("csv", ()), range(len(stamps_s)), stamps_s, stamps_s, arrival_s=arrivals_s)
    for start, stop in pairwise(sorted({0, *(cut % len(block) for cut in cuts), len(block)})):
        some_s, some_breaks = clock.advance(block[start:stop])
        times_s += some_s
        breaks += [start + row for row in some_breaks]
    return times_s, breaks


def seconds(count, start_s=0.0):
    return [start_s + second for second in range(count)]


@pytest.mark.parametrize("arrivals_s", [None, seconds(70, 500), [500.0] * 70], ids=["file", "live", "flood"])
@pytest.mark.parametrize("frozen_s", [9.0, None])
def test_time_goes_on_while_the_clock_stands_still_or_is_blank(arrivals_s, frozen_s):
    times_s, breaks = clocked([*seconds(10), *[frozen_s] * 50, *seconds(10, 60)], arrivals_s)
    assert (times_s[59], times_s[-1], breaks) == (pytest.approx(59, abs=3), pytest.approx(69, abs=1), [])


def test_stamps_that_are_merely_coarse_are_left_alone():
    stamps_s = [float(row // 10) for row in range(100)]
    assert clocked(stamps_s) == (stamps_s, [])


@pytest.mark.parametrize("step_s", [-3600, -2, 1.7e9])
def test_a_live_clock_that_is_set_changes_nothing(step_s):
    assert clocked([*seconds(10), *seconds(10, 10 + step_s)], seconds(20, 500)) == (seconds(20), [])


def test_a_slow_live_clock_that_is_set_forward_changes_nothing():
    times_s = [5.0 * row for row in range(20)]
    stamps_s = [time_s + 3600 * (time_s >= 50) for time_s in times_s]
    assert clocked(stamps_s, [500 + time_s for time_s in times_s]) == (times_s, [])


@pytest.mark.parametrize("arrivals_s", [seconds(30, 500), [500.0] * 30], ids=["live", "flood"])
@pytest.mark.parametrize("lost", [{10}, {10, 12, 14, 16}, {10, 11, 12}])
def test_stamps_of_0_among_good_ones_cause_no_leap(arrivals_s, lost):
    stamps_s = [0.0 if row in lost else stamp_s for row, stamp_s in enumerate(seconds(30, 1.7e9))]
    assert clocked(stamps_s, arrivals_s, cuts=range(30))[0][-1] == pytest.approx(stamps_s[-1], abs=3)


def test_seconds_that_are_played_a_thousand_times_too_fast_stay_seconds():
    assert clocked(seconds(3000), [500 + row / 1000 for row in range(3000)])[0] == seconds(3000)


def test_a_gap_in_a_log_that_is_played_fast_stays_a_gap():
    stamps_s = [*seconds(10), *seconds(10, 900)]
    assert clocked(stamps_s, [500 + row / 1000 for row in range(20)]) == (stamps_s, [])


def test_a_step_back_in_a_file_breaks_the_stream():
    assert clocked([*seconds(10), *seconds(10)]) == (seconds(20), [10])


def test_bursts_with_no_stamps_are_spread_at_the_pace_of_the_one_before():
    times_s, _ = clocked([None] * 30, [100.0 + row // 10 * 10 for row in range(30)])
    assert times_s[10:] == seconds(20, 110)


@given(
    st.lists(st.tuples(st.sampled_from([None, 0, 0, 1, 1, 1, 30, -7]), st.sampled_from([0, 1, 1, 9])), min_size=1),
    st.booleans(),
    st.lists(st.integers(0)),
)
def test_it_never_steps_back_and_is_the_same_wherever_blocks_are_cut(steps, is_live, cuts):
    stamps_s, arrivals_s, stamp_s, arrival_s = [], [], 1000.0, 50.0
    for step_s, wait_s in steps:
        stamp_s, arrival_s = stamp_s + (step_s or 0), arrival_s + wait_s
        stamps_s.append(None if step_s is None else stamp_s)
        arrivals_s.append(arrival_s)
    times_s, breaks = clocked(stamps_s, arrivals_s if is_live else None)
    assert times_s == sorted(times_s)
    assert clocked(stamps_s, arrivals_s if is_live else None, cuts) == (times_s, breaks)
