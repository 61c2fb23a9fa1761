import csv
import json
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import gpxpy
import numpy as np
import pyogrio
import pytest

from export.survey.geopackage import survey_geopackage
from export.survey.tables import leaks_csv, survey_geojson
from export.survey.waypoints import leaks_gpx, leaks_kml
from tests.edge.monitors.methane.drives import LON, START_S, north_of_start, northward, write_log
from tests.export.survey.streets import street, surveyed
from tests.support import refusal, roadwatch

FIRST_COLUMNS = (
    "rank,verified,passes,plumes,lat,lon,size,emission_l_per_min,emission_low_l_per_min,emission_high_l_per_min,"
    "area_emission_l_per_min,max_ch4_ppm,enhancement_ppm,first_seen_utc,last_seen_utc,seen_by,marks,"
)


@pytest.fixture
def findings(tmp_path):
    drive = street({500: 1.0, 800: 3.0}, {500: 1.0, 100: 30.0})
    drive["lat"][170:] = np.nan
    return surveyed(tmp_path, drive, name="=SUM(A1)")


def test_the_csv_keeps_its_columns_a_formula_stays_text_and_a_plume_with_no_position_is_no_leak(findings):
    text = leaks_csv(findings).decode()
    assert text.startswith(FIRST_COLUMNS)
    assert [
        (row["verified"], row["lon"], row["seen_by"], row["origin"]) for row in csv.DictReader(text.splitlines())
    ] == [
        ("true", "-105.0", "'=SUM(A1)0.csv", ""),
        ("false", "-105.0", "'=SUM(A1)0.csv", ""),
    ]


def test_geojson_holds_every_plume(findings):
    collection = json.loads(b"".join(survey_geojson(findings)))
    features = collection["features"]
    assert [feature["properties"]["kind"] for feature in features[:7]] == ["leak"] * 2 + ["plume"] * 4 + ["coverage"]
    assert [feature["properties"]["leak_rank"] for feature in features[2:6]] == [1, 1, 2, None]
    assert features[0]["geometry"]["coordinates"] == pytest.approx([LON, north_of_start(500)], abs=1e-6)
    assert features[5]["geometry"] is None
    assert features[6]["geometry"]["coordinates"][0][0] == LON
    assert collection["surveyed_km"] == pytest.approx(1.69, abs=0.01)
    assert (collection["road_km"], collection["twice_km"]) == pytest.approx((1.0, 0.7), abs=0.05)
    assert [(drive["quality"], drive["reasons"]) for drive in collection["drives"]] == [("good", [])]
    assert features[-1]["properties"]["kind"] == "route"


def test_the_totals_add_up_the_list_in_three_units_with_a_range(findings):
    totals = json.loads(b"".join(survey_geojson(findings)))["totals"]
    l_per_min = sum(row.emission_l_per_min for row in findings.rows)
    assert (totals["leaks"], totals["verified_leaks"], round(totals["leaks_per_km"])) == (2, 1, 2)
    amounts = [totals[f"emission_{unit}"] for unit in ("l_per_min", "g_per_h", "t_per_yr")]
    assert [each["best"] / l_per_min for each in amounts] == pytest.approx([1, 40.1, 0.351], rel=0.01)
    assert all(each["low"] < each["best"] / 6 < each["high"] / 36 for each in amounts)


def test_a_geopackage_has_three_layers_with_real_dates_and_numbers(findings, tmp_path):
    (path := tmp_path / "survey.gpkg").write_bytes(survey_geopackage(findings))
    assert pyogrio.list_layers(path).tolist() == [["leaks", "Point"], ["plumes", "Point"], ["coverage", "LineString"]]
    with closing(sqlite3.connect(path)) as package:
        types = {name: kind for _, name, kind, *_ in package.execute("PRAGMA table_info(leaks)")}
        leak = package.execute("SELECT first_seen_utc, ethane_percent, verified FROM leaks").fetchone()
        plumes = package.execute("SELECT count(*), count(geom), min(peak_time) FROM plumes").fetchone()
    assert [types[name] for name in ("first_seen_utc", "ethane_percent", "id")] == ["DATETIME", "REAL", "TEXT"]
    assert (leak, plumes) == (("2023-11-14T22:14:09.000Z", None, 1), (4, 3, "2023-11-14T22:14:10.000Z"))
    assert pyogrio.read_info(path, "coverage")["total_bounds"][:2] == pytest.approx((LON, 40.0))

    path.write_bytes(survey_geopackage(surveyed(tmp_path, northward(1))))
    assert "rank" in pyogrio.read_info(path, "leaks")["fields"]


def test_gpx_and_kml_hold_a_waypoint_for_each_leak(findings):
    expected = [(f"{row.rank} {row.id}", row.lat, row.lon) for row in findings.rows]
    waypoints = gpxpy.parse(leaks_gpx(findings).decode()).waypoints
    assert [(point.name, point.latitude, point.longitude) for point in waypoints] == expected
    assert waypoints[0].description.startswith(f"Verified. Seen on 2 of 2 passes. {findings.rows[0].rate_text}, likely")
    placemarks = ElementTree.fromstring(leaks_kml(findings)).iterfind(".//{http://www.opengis.net/kml/2.2}Placemark")
    assert [
        (mark.findtext("{*}name"), *map(float, reversed(mark.findtext("{*}Point/{*}coordinates").split(","))))
        for mark in placemarks
    ] == expected


def test_the_command_gives_distances_and_unplaced_plumes_and_reminds_of_the_inlet_delay(tmp_path):
    drive = street({500: 1.0, 900: 7.0}, {})
    drive["lat"][70:] = np.nan
    command = "map", write_log(tmp_path / "log.csv", drive), "-o", tmp_path / "leaks.gpx"
    done = roadwatch(*command)
    assert "--inlet-delay" in done.stderr
    assert done.stdout.startswith("Drives: 1 good.\nWrote ")
    assert "Surveyed: 0.7 km. Driven blind: 0.0 km.\n" in done.stdout
    assert "Time with no GPS fix: 2 min.\n" in done.stdout
    assert "Plumes with no position: 1, up to 9.00 ppm." in done.stdout
    assert "--inlet-delay" not in roadwatch(*command, "--inlet-delay", 4).stderr


def test_an_unknown_suffix_an_input_as_output_and_a_log_with_no_methane_are_refused(tmp_path):
    log = write_log(tmp_path / "log.csv", {"rpm": np.ones(5), "load": np.ones(5)})
    assert ".geojson" in refusal("map", log, "-o", tmp_path / "map.png")
    assert "also an input" in refusal("map", log, "-o", log)
    assert "CH4" in refusal("map", log, "-o", tmp_path / "map.html")
    assert list(tmp_path.iterdir()) == [log]


def test_a_step_back_in_time_is_no_time_without_a_fix(tmp_path):
    earlier = street({})
    earlier["lat"][:5] = np.nan
    assert surveyed(tmp_path, street({}, start_s=START_S + 3600), earlier).minutes_without_fix == 0


def test_a_plume_that_a_parked_vehicle_reads_within_one_inlet_delay_of_a_gap_has_its_place_and_no_size(tmp_path):
    drive = northward(120, peaks={60: 2.9, 61: 3.6, 62: 2.9, 63: 2.4})
    drive["time"][60:] += 540
    drive["lat"][60:], drive["speed"][60:] = 40.03, 0.0
    (row,) = surveyed(tmp_path, drive, inlet_delay_s=4).rows
    assert (row.lat, row.lon, row.emission_l_per_min) == (40.03, LON, None)


def test_a_log_with_no_methane_is_named_even_if_another_monitor_reads_it(tmp_path):
    rng = np.random.default_rng(0)
    load = rng.uniform(20, 80, 600)
    engine = {"time": START_S + np.arange(600), "load": load, "maf": load / 2 + rng.normal(size=600)}
    engine |= {"manifold": load + rng.normal(size=600)}
    roadwatch("train", "sensors", write_log(tmp_path / "healthy.csv", engine), "-o", tmp_path / "model")
    roadwatch("export", tmp_path / "model", "-o", tmp_path / "engine.bundle")
    drive = northward(600, peaks={50: 3.6})
    log = write_log(tmp_path / "log.csv", engine | {"lat": drive["lat"], "lon": drive["lon"], "Gas A": drive["CH4"]})
    options = "--bundle", tmp_path / "engine.bundle", "-o", tmp_path / "leaks.csv"
    assert "no CH4 column in log.csv" in refusal("map", log, *options)
    assert not (tmp_path / "leaks.csv").exists()
    assert "no CH4 column in log.csv" in roadwatch("map", log, write_log(tmp_path / "gas.csv", drive), *options).stderr
