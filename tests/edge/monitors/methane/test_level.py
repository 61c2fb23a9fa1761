import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.facts import SetPoint, SourceFacts
from edge.scoring.pipeline import Pipeline
from edge.scoring.records import encode_lines
from tests.benchmarks.papers import methane as benchmark
from tests.edge.monitors.methane.drives import START_S, as_block, noisy, north_of_start, northward, plumes_of, scored
from tests.support import endurance, public_data


def levels(drive):
    return [verdict.level for verdict in scored(drive)[0]]


@pytest.mark.parametrize(
    ("ppm", "level"),
    [
        (1.69, "unknown"),
        (1.7, "low"),
        (2.2, "low"),
        (2.201, "medium"),
        (3.609, "medium"),
        (3.611, "high"),
        (2000, "high"),
    ],
)
def test_levels_cut_at_a_tenth_and_at_1_61_ppm_above_background(ppm, level):
    assert levels(northward(peaks={50: ppm}))[50] == level


def test_the_background_is_the_median_of_the_last_300_seconds():
    drive = northward(900)
    drive["CH4"] = np.random.default_rng(0).uniform(1.8, 2.3, 900)
    backgrounds = [verdict.background_ppm for verdict in scored(drive)[0]]
    assert backgrounds[30:] == [np.median(drive["CH4"][max(row - 300, 0) : row + 1]) for row in range(30, 900)]


@pytest.mark.parametrize("clean_rows", [0, 400])
def test_a_lasting_leak_beside_a_parked_van_never_becomes_its_own_background(clean_rows):
    drive = noisy(3000)
    drive["lat"] = north_of_start(np.random.default_rng(0).normal(0, 8, 3000))  # The speed column is no evidence.
    drive["CH4"][clean_rows:] = 10.0
    assert levels(drive) == ["low"] * clean_rows + ["high"] * (3000 - clean_rows)


@pytest.mark.parametrize("air_ppm", [2.3, 2.6])
def test_steady_city_air_gives_no_plume_at_a_start_or_after_a_long_gap(air_ppm):
    drive = noisy(200)
    drive["CH4"] += air_ppm - 2.0
    drive["time"][100:] += 3600
    verdicts, events = scored(drive)
    assert ({verdict.level for verdict in verdicts}, events) == ({"low"}, [])


def test_a_drive_that_starts_in_a_leak_alarms_at_once():
    started = scored(northward(peaks=dict.fromkeys(range(100), 2.8)))[1][0]
    assert (started.event, started.seq, started.background_ppm) == ("plume_started", 0, 2.0)


@pytest.mark.parametrize("rows", [1, 10, 29])
def test_a_small_plume_at_the_start_is_reported_once_the_air_after_it_is_cleaner(rows):
    _, (started, plume) = scored(northward(peaks=dict.fromkeys(range(rows), 2.4)))
    assert (started.id, started.level) == (plume.id, "medium")
    assert (plume.start, plume.end, plume.max_ch4_ppm) == (START_S, START_S + rows - 1, 2.4)


def test_the_vehicles_threshold_outranks_the_bundles():
    drive = northward(peaks={40: 2.14, 60: 2.3, 80: 3.8})
    assert [len(plumes_of(drive, threshold_percent=percent)) for percent in (5, None, 20, 100)] == [3, 2, 1, 0]


def test_absent_and_implausible_readings_are_unknown_and_stay_out_of_the_background():
    verdicts, events = scored(northward(peaks={**dict.fromkeys(range(60), 0.0), 70: np.nan}))
    assert (verdicts[0].level, verdicts[0].reason, verdicts[0].alarm) == ("unknown", "CH4 is under 1.5 ppm", None)
    assert (verdicts[70].level, verdicts[70].ch4_ppm, verdicts[70].reason) == ("unknown", None, "CH4 is absent")
    assert (verdicts[60].level, verdicts[60].background_ppm, events) == ("low", 2.0, [])


def test_the_wet_reading_is_taken_and_another_column_is_named():
    drive = northward(peaks={50: 3.0})
    assert plumes_of({"CH4_dry": drive["CH4"] + 0.1, **drive})[0].max_ch4_ppm == 3.0
    drive["CH4_dry"] = drive.pop("CH4")
    verdicts, events = scored(drive)
    assert verdicts[0].ch4_column == events[-1].ch4_column == "CH4_dry"


def test_a_bad_status_or_set_point_marks_a_plume_and_never_hides_it():
    drive = northward(peaks={50: 4.8}) | {"INST_STATUS": np.full(100, 707), "CavityTemp": np.full(100, 45.5)}
    assert [(plume.level, plume.marks) for plume in plumes_of(drive)] == [("high", ("instrument_status",))]
    assert plumes_of(drive, normal_status={"inst_status": (707,)})[0].marks == ()
    assert "set_point" in plumes_of(drive, set_points={"CavityTemp": SetPoint(45, 0.1)})[0].marks
    assert "set_point" not in plumes_of(drive, set_points={"CavityTemp": SetPoint(45.45, 0.1)})[0].marks


_READINGS = st.one_of(st.floats(1.9, 4.0), st.floats(allow_infinity=False))


@given(
    st.lists(st.tuples(st.sampled_from([0, 0.5, 1, 7, -3, 400]), _READINGS, _READINGS, _READINGS), min_size=2),
    st.sampled_from([0.0, 4.0]),
)
def test_any_readings_give_the_same_records_whole_and_frame_by_frame(rows, delay_s):
    steps_s, ch4, lat, speed = np.array(rows).T
    drive = {"time": 1e9 + steps_s.cumsum(), "CH4": ch4, "lat": 40 + lat * 1e-4, "lon": lat, "speed": speed}
    facts = {"inlet_delay_s": delay_s, "units": {"CH4": "ppm"}}
    whole, cut = scored(drive, **facts), scored(drive, cuts=range(len(rows)), **facts)
    assert list(map(encode_lines, whole)) == list(map(encode_lines, cut))


@pytest.mark.endurance
def test_an_endless_plume_at_a_high_rate_costs_bounded_memory():
    pipeline = Pipeline(NO_BUNDLE, SourceFacts(inlet_delay_s=4.0))
    drive = northward(2000, period_s=0.01)
    drive["CH4"] += 8 + np.random.default_rng(0).random(2000)
    block = as_block(drive)

    def held_after(blocks):
        for _ in range(blocks):
            block.time_s = [time_s + 20 for time_s in block.time_s]
            pipeline.score("van", block)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -held_after(20) + held_after(endurance(10, 1000)) < 50_000
    finally:
        tracemalloc.stop()
    assert [event.event for event in pipeline.close()] == ["plume"]


def test_the_public_survey_gives_its_reference_peaks_and_the_large_plume_that_they_lack():
    folder = public_data("methane_survey")
    pairs, others = benchmark.against_reference(benchmark.scored(NO_BUNDLE, folder)[1], folder)
    assert sum(plume is not None for _, plume in pairs) >= 50
    assert len(others) <= 6
    largest = max(others, key=lambda plume: plume.max_ch4_ppm)
    assert (round(largest.max_ch4_ppm, 2), largest.level, largest.marks) == (4.83, "high", ("instrument_status",))
