from itertools import pairwise
from math import nan

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.monitors.aps import FLAG_GRAPH, HOLD_OFF
from edge.scoring.monitor import Bundle, LoadedModel
from edge.scoring.pipeline import Pipeline
from edge.scoring.runtime import GraphError
from firmware_bridge.frames import ArrayCells, Block, Channel, Layout
from tests.training.aps.workshop import HEALTHY, LEAKING, NAMES, visits, workshop_model

EMPTY = [nan] * len(NAMES)


def block(rows, names=NAMES, period_s=None):
    time_s = [None if period_s is None else row * period_s for row in range(len(rows))]
    return Block(Layout("csv", tuple(map(Channel, names))), range(len(rows)), time_s, ArrayCells(np.array(rows)))


def pipeline(**changes):
    model = workshop_model()
    return Pipeline(Bundle("1", (LoadedModel(msgspec.structs.replace(model.spec, **changes), model.graphs),)))


def verdicts(rows, names=NAMES, **changes):
    return msgspec.to_builtins(pipeline(**changes).score("truck", block(rows, names)).verdicts["aps"])


def events(rows, period_s=None):
    return [(event.event, event.seq) for event in pipeline().score("truck", block(rows, period_s=period_s)).events]


def test_a_healthy_row_gives_only_the_flag_and_its_probability():
    (verdict,) = verdicts([HEALTHY])
    assert verdict == {"fault": False, "probability": pytest.approx(0, abs=0.005)}


def test_a_raised_flag_names_the_counters_that_drove_it():
    both, duty, refills = verdicts([LEAKING, [700, 200, *HEALTHY[2:]], [200, 700, *HEALTHY[2:]]])
    assert both["fault"] is True
    assert set(both["counters"][:2]) == {"duty", "refills"}
    assert (duty["counters"][0], refills["counters"][0]) == ("duty", "refills")


def test_the_flag_is_raised_from_the_threshold_itself():
    probability = verdicts([LEAKING])[0]["probability"]
    assert verdicts([LEAKING], threshold=probability)[0]["fault"] is True
    assert verdicts([LEAKING], threshold=probability + 1e-6)[0]["fault"] is False


def test_a_row_with_more_missing_than_usual_is_unknown_and_says_why():
    limit = workshop_model().spec.max_missing
    usual, sparse = verdicts([HEALTHY[:-count] + [nan] * count for count in (limit, limit + 1)])
    assert usual["fault"] is False
    assert sparse == {"fault": None, "probability": None, "reason": f"{limit + 1} of 12 counters missing"}


def test_readings_that_show_a_leak_raise_the_flag_however_much_else_is_missing():
    assert verdicts([LEAKING[:2] + EMPTY[2:]])[0]["fault"] is True


def test_an_empty_row_is_unknown_even_where_it_scores_over_the_threshold():
    assert [verdict["fault"] for verdict in verdicts([EMPTY, HEALTHY], threshold=1e-6)] == [None, True]


def test_shuffled_and_extra_columns_give_the_same_answers():
    values, _ = visits(300, seed=1)
    order = np.random.default_rng(0).permutation(len(NAMES))
    shuffled = np.column_stack([np.ones(300), values[:, order]])
    assert verdicts(shuffled, ["odometer", *(NAMES[column] for column in order)]) == verdicts(values)


def test_an_absent_column_reads_as_missing():
    assert verdicts([HEALTHY[:-1], LEAKING[:-1]], NAMES[:-1]) == verdicts([[*HEALTHY[:-1], nan], [*LEAKING[:-1], nan]])


def test_counters_beyond_float32_still_give_a_probability():
    huge, tiny = verdicts([[1e300] * len(NAMES), [-1e300] * len(NAMES)])
    assert 0 <= tiny["probability"] < huge["probability"] <= 1


def test_a_flickering_flag_is_one_fault_with_one_id_and_its_readings():
    rows = [HEALTHY, [700, nan, *HEALTHY[2:]], HEALTHY, LEAKING] + [HEALTHY] * 20
    raised, cleared = pipeline().score("truck", block(rows)).events
    assert (raised.event, raised.seq, raised.monitor) == ("fault_raised", 1, "aps")
    assert (cleared.event, cleared.seq, cleared.id) == ("fault_cleared", 3 + HOLD_OFF.close_after, raised.id)
    assert (raised.counters[0], raised.readings[0]) == ("duty", 700)
    assert "duty = 700" in raised.describe()


def test_slow_frames_clear_a_fault_by_their_own_time():
    assert events([LEAKING, HEALTHY], period_s=3600) == [("fault_raised", 0), ("fault_cleared", 1)]


def test_unknown_rows_never_clear_a_fault():
    assert events([LEAKING] + [EMPTY] * 50, period_s=3600) == [("fault_raised", 0)]


def test_a_fault_stays_open_through_silence_and_an_update():
    scoring = pipeline()
    frames = block([LEAKING] * 2 + [HEALTHY] * HOLD_OFF.close_after)
    (raised,) = scoring.score("truck", frames[:1]).events
    assert scoring.interrupt("truck") == scoring.swap(pipeline().bundle) == []
    (cleared,) = scoring.score("truck", frames[1:]).events
    assert (cleared.event, cleared.id) == ("fault_cleared", raised.id)


@given(st.sets(st.integers(1, 399)) | st.just(range(400)))
def test_records_are_the_same_wherever_blocks_are_cut(cuts):
    values, _ = visits(400, seed=2)
    values[::37, 3:] = nan
    values[100:140] = LEAKING
    frames, scoring = block(values, period_s=7), pipeline()
    pieces = [scoring.score("truck", frames[start:stop]) for start, stop in pairwise(sorted({0, *cuts, 400}))]
    whole = pipeline().score("truck", frames)
    assert len(whole.events) > 4
    assert [record for piece in pieces for record in piece.records()] == list(whole.records())


def test_a_model_without_one_of_its_graphs_is_refused():
    model = workshop_model()
    broken = LoadedModel(model.spec, {FLAG_GRAPH: model.graphs[FLAG_GRAPH]})
    with pytest.raises(GraphError, match="lacks its drivers graph"):
        Pipeline(Bundle("1", (broken,))).score("truck", block([HEALTHY]))
