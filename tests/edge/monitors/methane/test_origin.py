import numpy as np
import pytest

from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.pipeline import Pipeline
from edge.scoring.records import encode_lines
from tests.edge.monitors.methane.drives import as_block, noisy, plumes_of, scored, with_tracers


def plume_at_50(rise_ppm=2.0, rows=100, period_s=1.0):
    drive = noisy(rows)
    drive["time"] = drive["time"][0] + period_s * np.arange(rows)
    drive["CH4"] += rise_ppm * np.exp(-0.5 * ((np.arange(rows) - 50) * period_s / 2) ** 2)
    return drive


def without(drive, column):
    return {name: values for name, values in drive.items() if name != column}


@pytest.mark.parametrize("lag_rows", [0, 3, -2])
@pytest.mark.parametrize(("percent", "origin"), [(0.0, "biogenic"), (2.3, "gas"), (8.0, "gas"), (15.0, "combustion")])
def test_the_share_of_ethane_gives_the_origin_even_if_it_lags(percent, origin, lag_rows):
    (plume,) = plumes_of(with_tracers(plume_at_50(), percent, lag_rows=lag_rows))
    assert plume.origin == origin
    assert plume.ethane_percent == pytest.approx(percent, abs=0.05)
    assert f"origin {origin}" in plume.describe()


def test_the_uncertainty_holds_the_true_ratio_about_nineteen_times_in_twenty():
    drives = (with_tracers(plume_at_50(0.5), 2.3, noise_ppb=3, seed=seed) for seed in range(200))
    plumes = [plume for drive in drives for plume in plumes_of(drive)]
    assert 184 <= sum(abs(plume.ethane_percent - 2.3) <= plume.ethane_uncertainty_percent for plume in plumes) < 200


def test_methane_that_follows_co2_is_exhaust_unless_its_ethane_says_pipeline_gas():
    exhaust = with_tracers(plume_at_50(), ch4_ppb_a_ppm_co2=5.0, lag_rows=2)
    assert plumes_of(exhaust)[0].origin == plumes_of(without(exhaust, "C2H6 (ppb)"))[0].origin == "combustion"
    assert plumes_of(with_tracers(plume_at_50(), 2.3, ch4_ppb_a_ppm_co2=5.0))[0].origin == "gas"
    landfill = with_tracers(plume_at_50(50.0), ch4_ppb_a_ppm_co2=1200.0)
    assert plumes_of(landfill)[0].origin == "biogenic"


def test_a_small_plume_with_noisy_ethane_is_seldom_given_an_origin_and_gas_is_never_called_biogenic():
    def origins(percent):
        drives = (with_tracers(plume_at_50(0.3), percent, noise_ppb=10, seed=seed) for seed in range(50))
        return [plume.origin for drive in drives for plume in plumes_of(drive)]

    assert origins(0.0).count(None) >= 47
    assert set(origins(2.3)) <= {None, "gas"}


def test_there_is_no_origin_without_the_columns_or_with_ones_that_were_not_measured():
    drive = plume_at_50()
    unusable = [{}, {"C2H6": np.zeros(100), "CO2": np.zeros(100)}, {"C2H6": np.full(100, np.nan)}]
    for columns in [*unusable, {"CO2 (g/km)": 100 * drive["CH4"]}]:
        (plume,) = plumes_of(drive | columns)
        assert (plume.origin, plume.ethane_percent) == (None, None)


@pytest.mark.parametrize("scale", [1.0, 1e-3])
def test_ethane_with_no_unit_is_told_to_be_in_ppb_or_ppm(scale):
    drive = with_tracers(plume_at_50(40.0), 3.0)
    drive["C2H6"] = scale * drive.pop("C2H6 (ppb)")
    assert plumes_of(drive)[0].ethane_percent == pytest.approx(3.0, abs=0.05)


def test_a_plume_is_not_judged_by_the_one_before_it():
    drive = plume_at_50(20.0)
    drive["CH4"][64:67] += [0.5, 1.0, 0.5]
    plumes = plumes_of(with_tracers(drive, np.where(np.arange(100) < 60, 0.0, 3.0)))
    assert [plume.origin for plume in plumes] == ["biogenic", "gas"]


def test_a_long_plume_keeps_its_origin_through_a_power_cut_and_wherever_blocks_are_cut():
    drive = plume_at_50(rows=1600)
    drive["CH4"][50:1500] += 5.0
    drive["lat"][:] = drive["lat"][0]
    drive = with_tracers(drive, 3.0)
    assert encode_lines(scored(drive)[1]) == encode_lines(scored(drive, cuts=range(0, 1600, 7))[1])
    pipeline = Pipeline(NO_BUNDLE)
    pipeline.score("van", as_block(drive)[:1400])
    assert [plume.origin for plume in Pipeline(NO_BUNDLE).restore(pipeline.save())] == ["gas"]
