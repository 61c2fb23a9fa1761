from statistics import median

import numpy as np
import pytest

from export.survey.detection import FITTED
from firmware_bridge.places import distance_m
from tests.benchmarks.papers import releases as benchmark
from tests.benchmarks.survey import large_leak_errors, survey_columns, with_faulty_analyser
from tests.edge.monitors.methane.drives import write_log
from tests.support import public_data


def test_controlled_releases_each_get_a_leak_of_about_their_place_and_size():
    judged = benchmark.releases(public_data("releases"))
    figures = benchmark.Figures.of(judged)
    assert figures.found >= 0.9 * figures.releases > 35
    assert figures.duplicates <= 0.1 * figures.found
    assert figures.place_error_m <= 20
    assert figures.size_error <= 2.3
    assert figures.in_range >= 0.85 * figures.found
    assert median(benchmark.utrecht_disagreements(judged)) <= 1.3
    assert benchmark.fit_detection([one for one in judged if one.site == "rotterdam"]) == pytest.approx(
        FITTED, abs=0.05
    )
    for rate in (2.18, 3, 15):
        kept_apart = [one for one in judged if (one.site, one.true_l_per_min) == ("utrecht1", rate)]
        assert all(abs(np.subtract(*benchmark.detection(kept_apart, passes))) <= 0.15 for passes in (1, 2, 3))


def test_the_street_leak_is_pipeline_gas_and_the_bottled_methane_is_not():
    street_leak, bottles = benchmark.ethane_leaks(public_data("releases"))
    assert street_leak.origin == "gas"
    assert "gas" not in {leak.origin for leak in bottles}


def test_the_place_where_the_public_surveys_car_parked_is_no_verified_leak():
    rows = benchmark.mapped(sorted(public_data("methane_survey").glob("*.dat")), inlet_delay_s=4).rows
    assert [row.verified for row in rows if distance_m(row.lat, row.lon, 33.5259, -86.83886) < 60] == [False]


def test_the_release_drives_are_good_and_rotterdams_four_real_leaks_lead_its_list():
    folder = public_data("releases")
    rotterdam, utrecht = (benchmark.mapped(benchmark.logs_of(folder, site)) for site in ("rotterdam", "utrecht1"))
    assert [drive.quality for each in (rotterdam, utrecht) for drive in each.survey.drives] == ["good"] * 5
    real = {row["position"] for row in benchmark.read_truth(folder) if row["site"] == "rotterdam"} | {
        benchmark.STREET_LEAK
    }
    assert all(any(distance_m(row.lat, row.lon, *place) < 30 for row in rotterdam.rows[:4]) for place in real)
    assert utrecht.coverage.surveyed_km < 31


def test_a_faulty_analyser_laid_over_the_public_survey_is_named_and_gives_the_same_large_leaks(tmp_path):
    columns = survey_columns(public_data("methane_survey"))
    clean = benchmark.mapped([write_log(tmp_path / "clean.csv", columns)], inlet_delay_s=4)
    findings = with_faulty_analyser(columns, tmp_path, seed=0)
    assert all("faulty" in " ".join(drive.doubts) for drive in findings.survey.drives)
    assert not any("faulty" in " ".join(drive.doubts) for drive in clean.survey.drives)
    assert max(large_leak_errors(clean, findings)) < 2
