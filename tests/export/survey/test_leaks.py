import math
from itertools import pairwise

import numpy as np
import pytest

from edge.monitors.methane.emission import emission_from_area_l_per_min, emission_from_peak_l_per_min
from export.survey.route import DrivenRoute
from export.survey.rows import LeakRow, new_id
from firmware_bridge.places import distance_m
from tests.edge.monitors.methane.drives import START_S, northward, with_tracers
from tests.export.survey.streets import PLUME_SD_M, metres_of, street, surveyed, with_stop


@pytest.fixture
def rows_of(tmp_path):
    return lambda *drives, **facts: surveyed(tmp_path, *drives, **facts).rows


def counts(rows):
    return [(metres_of(row), row.passes, row.passes_driven) for row in rows]


def rate_of(rise_ppm):
    return emission_from_area_l_per_min(rise_ppm * PLUME_SD_M * math.sqrt(2 * math.pi))


def test_two_passes_verify_a_leak_which_is_sized_by_the_mean_logarithm_of_their_areas(rows_of):
    verified, larger_but_seen_once = rows_of(street({500: 4.0, 800: 30.0}, {500: 16.0}))
    assert (verified.verified, larger_but_seen_once.verified) == (True, False)
    assert (verified.passes_text, larger_but_seen_once.passes_text) == (
        "Seen on 2 of 2 passes",
        "Seen on 1 of 2 passes",
    )
    assert (metres_of(verified), verified.size_from) == (500, "area")
    assert verified.emission_l_per_min == pytest.approx(rate_of(8.0), rel=0.05)


def test_the_range_narrows_with_passes_but_keeps_the_error_that_they_share(rows_of):
    factors = [
        row.emission_high_l_per_min / row.emission_l_per_min
        for passes in (1, 4, 40)
        for row in rows_of(street(*[{500: 4.0}] * passes))
    ]
    assert 15 > factors[0] > factors[1] > factors[2] > 6


def test_missed_passes_lower_the_size_unless_they_were_on_another_day(rows_of):
    seen = [{500: 4.0}] * 2
    (same_hour,) = rows_of(street(*seen, {}, {}))
    (new_leak,) = rows_of(street({}, {}, start_s=START_S - 86_400), street(*seen))
    assert counts([same_hour, new_leak]) == [(500, 2, 4)] * 2
    assert same_hour.emission_l_per_min == pytest.approx(rate_of(2.0), rel=0.1)
    assert new_leak.emission_l_per_min == pytest.approx(rate_of(4.0), rel=0.1)


def test_a_pass_that_grazes_the_plume_does_not_drag_the_size_down(rows_of):
    (row,) = rows_of(street({500: 64.0}, {500: 64.0}, {500: 0.25}))
    assert row.emission_l_per_min == pytest.approx(rate_of(64 / 4 ** (1 / 3)), rel=0.05)


def test_a_slow_analyser_that_halves_the_peak_gives_the_same_size(rows_of):
    fast = street({500: 20.0}, {500: 20.0}, period_s=0.5)
    slow = fast | {"CH4": 2 + np.convolve(fast["CH4"] - 2, np.ones(8) / 8, "same")}
    (fast_row,), (slow_row,) = rows_of(fast), rows_of(slow)
    assert slow_row.enhancement_ppm < 0.55 * fast_row.enhancement_ppm
    assert slow_row.emission_l_per_min == pytest.approx(fast_row.emission_l_per_min, rel=0.03)


def test_height_is_used_only_where_there_is_no_area_and_the_row_says_so(rows_of):
    drive = northward(peaks={50: 3.0})
    del drive["speed"]
    drive["lat"][:50] = np.nan  # The first fix gives no speed.
    (row,) = rows_of(drive)
    assert (row.size_from, row.area_emission_l_per_min) == ("height", None)
    assert row.emission_l_per_min == pytest.approx(emission_from_peak_l_per_min(1.0), rel=0.01)
    assert "from height alone" in row.range_text


def test_stray_plumes_between_two_sources_do_not_chain_them(rows_of):
    rows = rows_of(street(*[{440: 9.0, 560: 4.0}] * 4, {480: 0.4}, {520: 0.4}))
    assert [metres_of(row) for row in rows] == pytest.approx([440, 560], abs=2)


@pytest.mark.parametrize(("back_at_m", "passes"), [(550, [2]), (570, [1, 1])])
def test_plumes_up_to_sixty_metres_apart_are_one_leak(rows_of, back_at_m, passes):
    assert [row.passes for row in rows_of(street({500: 2.0}, {back_at_m: 1.0}))] == passes


def test_a_faint_rise_confirms_a_plume_but_makes_no_leak_and_drift_confirms_nothing(rows_of):
    assert counts(rows_of(street({500: 1.0}, {500: 0.14, 200: 0.14}, {200: 0.14}))) == [(500, 2, 3)]
    drifting = street({500: 1.0}, {})
    drifting["CH4"][130:] += 0.14
    assert counts(rows_of(drifting)) == [(500, 1, 2)]


def test_a_row_says_what_its_passes_and_its_size_come_from(rows_of):
    (row,) = rows_of(street({500: 1.0}, {500: 0.14}))
    assert (row.plumes, row.passes_text) == (1, "Seen on 2 of 2 passes, counting faint rises")
    assert row.range_text.endswith("from plume area")


def test_no_id_holds_a_character_that_looks_like_another():
    ids = {new_id(LeakRow(lat=41 + step / 1e4, lon=-93.6), ()) for step in range(500)}
    assert len(ids) == 500
    assert not set("".join(name.removeprefix("L-") for name in ids)) & set("O0QI1LZ2S5G6B8")


def test_passes_are_counted_on_a_short_shuttle_and_between_a_slow_loggers_fixes(rows_of):
    assert counts(rows_of(street(*[{500: 2.0}] * 6, turns_m=(450, 550), speed=5.0))) == [(500, 6, 6)]
    assert counts(rows_of(street({560: 2.0}, {}, {}, {}, speed=20.0, period_s=4.0))) == [(560, 1, 4)]


def test_a_stop_is_no_pass(rows_of):
    twice_parked = with_stop(with_stop(street({}, {}), 150, 60, 1.0), 50, 60, 1.0)
    (row,) = rows_of(twice_parked)
    assert (row.verified, row.size, row.plumes, row.passes_text) == (False, None, 2, "Seen only at a stop")
    assert counts(rows_of(with_stop(street({500: 1.0}, {}), 150, 60, 1.0))) == [(500, 1, 1)]


def test_pieces_of_a_plume_are_one_pass_and_a_gps_jump_is_no_way_to_leave(rows_of):
    drive = northward(speed=2.0, peaks={40: 3, 50: 3, 60: 3})
    drive["lat"][45] += 0.01
    (row,) = rows_of(drive)
    assert (row.plumes, row.passes, row.passes_driven) == (3, 1, 1)


def test_a_blind_pass_is_not_counted_and_its_distance_is_given(tmp_path):
    drive = street({500: 1.0}, {}, {})
    drive["CH4"][130:170] = np.nan
    drive["lat"][210:229] = np.nan
    findings = surveyed(tmp_path, with_stop(drive, 20, 100))
    assert counts(findings.rows) == [(500, 1, 2)]
    assert (findings.coverage.surveyed_km, findings.coverage.blind_km) == pytest.approx((2.39, 0.6), abs=0.011)


def test_rows_between_an_analysers_readings_are_not_blind(tmp_path):
    drive = street({}, period_s=0.25)
    drive["CH4"][np.arange(400) % 4 != 3] = np.nan
    assert surveyed(tmp_path, drive).coverage.blind_km < 0.01


def test_another_day_verifies_a_leak_and_neither_a_copy_nor_a_second_analyser_does(rows_of):
    drive = street({500: 1.0})
    assert counts(rows_of(drive, drive)) == [(500, 1, 1)]
    assert counts(rows_of(drive, street({500: 1.2}, period_s=0.5))) == [(500, 1, 1)]
    assert counts(rows_of(drive, street({500: 1.0}, start_s=START_S + 86_400))) == [(500, 2, 2)]


def test_a_leak_on_the_date_line_is_one_leak(rows_of):
    drive = street({500: 1.0}, {500: 1.0})
    drive["lon"] = np.repeat([179.99999, -179.99999], 100)
    (row,) = rows_of(drive)
    assert (row.passes, abs(row.lon)) == (2, 180)


def test_exhaust_and_sewer_gas_rank_below_pipeline_gas_and_are_listed(rows_of):
    drive = street(*[{200: 9.0, 500: 5.0, 800: 1.0}] * 2)
    metres = (drive["lat"] - drive["lat"][0]) * 111_195
    rows = rows_of(
        with_tracers(drive, np.where(metres > 650, 3.0, 0.0), np.where(abs(metres - 500) < 150, 2.0, np.inf))
    )
    assert [(metres_of(row), row.origin) for row in rows] == [(800, "gas"), (200, "biogenic"), (500, "combustion")]
    assert abs(rows[0].ethane_percent - 3.0) < rows[0].ethane_uncertainty_percent < 0.3


def test_the_route_bridges_no_jump_no_lost_fix_and_no_gap(tmp_path):
    drive = northward(300, peaks={30: 3.0, **dict.fromkeys(range(10, 20), 0.0)})
    drive["lat"][50] += 0.1
    drive["lon"][100:] += 0.1
    drive["lat"][150:170] = drive["lon"][150:170] = 0
    drive["time"][200:] += 600
    drive["lat"][200:] += 0.01
    lines = list(DrivenRoute(*surveyed(tmp_path, drive).survey.traces).lines())
    steps_m = [distance_m(*a, *b) for _, lat_lon in lines for a, b in pairwise(lat_lon)]
    assert len(steps_m) > 260
    assert max(steps_m) < 21
    assert {level for level, _ in lines} == {"low", "medium", "unknown"}


def test_a_delay_is_suggested_only_where_opposite_passes_agree_on_one(tmp_path):
    def advice(*passes, lag_s, **facts):
        return surveyed(tmp_path, street(*passes, lag_s=lag_s), **facts).delay_advice

    both_ways = [{500: 2.0}] * 6
    assert "3 pairs of passes in opposite directions agree best with an inlet delay of 5.0 s" in advice(
        *both_ways, lag_s=5
    )
    assert "of 5.0 s (± 0.0 s), and 9 s was used" in advice(*both_ways, lag_s=5, inlet_delay_s=9)
    assert advice(*both_ways, lag_s=5, inlet_delay_s=5) is None
    assert advice(*[{500: 2.0}, {}] * 4, lag_s=5) is None
    assert advice(*({at_m: 2.0} for at_m in (500, 400, 560, 530, 450, 600)), lag_s=5) is None


@pytest.mark.parametrize("lag_s", [28, 45])
def test_a_long_delay_is_found_even_where_the_van_turns_round_within_it(tmp_path, lag_s):
    advice = surveyed(tmp_path, street(*[{800: 2.0}] * 8, lag_s=lag_s)).delay_advice
    assert f"an inlet delay of {lag_s}.0 s" in advice


def test_two_analysers_on_one_car_give_one_distance_and_a_size_between_theirs(tmp_path):
    one, other = street({500: 4.0}, {500: 9.0}), street({500: 6.0}, {500: 6.0}, period_s=0.5)
    both = surveyed(tmp_path, one, other)
    assert both.distances_km == pytest.approx({"surveyed_km": 2, "blind_km": 0, "road_km": 1, "twice_km": 1}, abs=0.05)
    assert both.rows[0].emission_l_per_min == pytest.approx(rate_of(6.0), rel=0.05)


def test_gas_on_few_passes_verifies_nothing_and_near_a_strong_leak_is_its_drift(rows_of):
    passes = [{500: 20.0, 100: 0.4}] * 12 + [{500: 20.0, 100: 0.4, 620: 6.0, 900: 6.0}] * 2
    strong, weak, rare, drift = rows_of(street(*passes))
    assert [(metres_of(row), row.verified) for row in (weak, rare, drift)] == [(100, True), (900, False), (620, False)]
    assert (rare.drift_of, drift.drift_of) == ("", strong.id)
    assert not rows_of(street({500: 1.0}, {500: 0.14}, {500: 0.14}, *[{}] * 4))[0].verified
    assert rows_of(street({500: 1.0}, {500: 0.14}, {500: 0.14}))[0].verified


def test_a_large_leak_that_was_seen_once_ranks_above_a_verified_speck(rows_of):
    rows = rows_of(street({200: 0.25, 500: 8.0, 800: 1.0}, {200: 0.25}))
    assert [(metres_of(row), row.verified) for row in rows] == [(500, False), (200, True), (800, False)]


@pytest.mark.parametrize("shape", [np.ones(70), np.hanning(70)], ids=["flat", "a hill"])
def test_a_rise_of_700_m_is_an_area_source_and_no_leak(tmp_path, shape):
    drive = northward(600, peaks={500: 4.0})
    drive["CH4"][300:370] += 0.3 * shape
    findings = surveyed(tmp_path, drive)
    assert ([metres_of(row) for row in findings.rows], len(findings.area_sources)) == ([5000], 1)
