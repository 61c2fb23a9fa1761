from statistics import median

from firmware_bridge.places import distance_m
from tests.benchmarks.papers import releases as benchmark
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


def test_the_street_leak_is_pipeline_gas_and_the_bottled_methane_is_not():
    street_leak, bottles = benchmark.ethane_leaks(public_data("releases"))
    assert street_leak.origin == "gas"
    assert "gas" not in {leak.origin for leak in bottles}


def test_the_place_where_the_public_surveys_car_parked_is_no_verified_leak():
    rows = benchmark.mapped(sorted(public_data("methane_survey").glob("*.dat")), inlet_delay_s=4).rows
    assert [row.verified for row in rows if distance_m(row.lat, row.lon, 33.5259, -86.83886) < 60] == [False]
