from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edge.scoring.facts import SourceFacts
from edge.scoring.join import Join, RowReader
from firmware_bridge.frames import ArrayCells, Block, Channel, Layout

CHANNELS = Channel("fast"), Channel("slow")
SPARSE = Layout("csv", CHANNELS, sparse=True)


def joined(times_s, values, cuts=(), layout=SPARSE, period_s=None):
    reader = RowReader(CHANNELS, layout, SourceFacts(), Join(), period_s)
    block = Block(layout, range(len(times_s)), times_s, ArrayCells(np.array(values, dtype=float)))
    edges = sorted({0, *(cut % len(block) for cut in cuts), len(block)})
    parts = [(start, reader.read(block[start:stop], times_s[start:stop])) for start, stop in pairwise(edges)]
    frames = [start + frame for start, rows in parts for frame in rows.frames or ()]
    time_s = [time_s for _, rows in parts for time_s in rows.time_s]
    return np.vstack([rows.values for _, rows in parts]), time_s, frames


def test_a_value_is_held_until_it_is_older_than_its_own_period_allows():
    times_s = [float(second) for second in range(60)]
    fast = [second if second < 30 else None for second in times_s]
    slow = [second if second % 5 == 0 and second <= 30 else None for second in times_s]
    values, _, frames = joined(times_s, list(zip(fast, slow, strict=True)))
    assert values[13].tolist() == [13, 10]
    assert frames == [*range(31), *range(30 + 16, 60)]
    assert values[30].tolist() == [29, 30]
    assert np.isnan(values[31:]).all()


def test_readings_that_take_turns_are_brought_to_one_instant():
    times_s = [1_700_000_000 + step / 2 for step in range(9)]
    readings = [[step, None] if step % 2 == 0 else [None, step] for step in range(9)]
    values, time_s, frames = joined(times_s, readings, period_s=1)
    assert np.array_equal(values, [[0, np.nan], [2, 2], [4, 4]], equal_nan=True)
    assert (time_s, frames) == (times_s[0:6:2], [1, 6, 8])


def test_the_curve_between_readings_follows_a_fast_signal_and_never_overshoots_a_step():
    times_s = [second + 0.5 for second in range(40)]
    values, time_s, _ = joined(times_s, [[np.sin(now_s / 1.5), now_s > 20] for now_s in times_s], period_s=1)
    assert np.abs(values[1:, 0] - np.sin(np.array(time_s[1:]) / 1.5)).max() < 0.02  # A straight line is off by 0.055.
    assert set(values[:, 1]) == {0, 0.5, 1}


def test_a_switch_is_held_and_never_waited_for():
    layout = Layout("csv", CHANNELS, sparse=True, stepwise=frozenset({"slow"}))
    values, *_ = joined([0.0, 1.0, 2.0, 2.5], [[0, 0], [1, None], [2, 1], [3, None]], layout=layout, period_s=1)
    assert values.tolist() == [[0, 0], [1, 0], [2, 1]]


def test_a_silent_channel_delays_rows_only_until_it_is_missing_and_a_gap_gets_no_rows():
    times_s = [*map(float, range(12)), 1000.0, 1001.0]
    values, time_s, _ = joined(times_s, [[1, 1 if now_s < 4 else None] for now_s in times_s], period_s=1)
    assert time_s == times_s[:-1]
    assert np.isnan(values[:, 1]).tolist() == [False] * 7 + [True] * 6


def test_a_complete_row_passes_as_it_is():
    values, *_ = joined([0.0, 1.0], [[1, 2], [3, None]], layout=Layout("csv", CHANNELS))
    assert np.array_equal(values, [[1, 2], [3, np.nan]], equal_nan=True)


@given(
    st.lists(st.tuples(st.sampled_from([0, 0.1, 1, 20]), st.booleans(), st.booleans()), min_size=1),
    st.lists(st.integers(0)),
    st.sampled_from([None, 0.1, 1, 7]),
)
def test_rows_are_the_same_wherever_blocks_are_cut(rows, cuts, period_s):
    times_s = np.cumsum([step_s for step_s, *_ in rows], dtype=float).tolist()
    values = [[row if is_read else None for is_read in read] for row, (_, *read) in enumerate(rows)]
    np.testing.assert_equal(
        joined(times_s, values, cuts, period_s=period_s), joined(times_s, values, period_s=period_s)
    )
