import json

import msgspec

from edge.monitors.kinds import NO_BUNDLE
from edge.recordings.recording import LogOptions
from export.fleet.database import open_reports
from export.fleet.intake import Intake
from export.survey.findings import findings_of
from export.survey.survey import gather
from tests.export.fleet.messages import NOON, PLUME, collect, event
from tests.export.fleet.signing import Operator
from tests.export.survey.streets import street, surveyed
from tests.support import refusal, roadwatch


def plume(vehicle, number, **fields):
    sized = {"end": NOON + 3, "emission_l_per_min": 1.4, "area_ppm_m": 20.0, "note": ""}
    return event(vehicle, "plume", f"run-{number}", **PLUME | sized | fields)


def test_two_vans_verify_a_leak_and_a_third_with_damaged_events_spoils_nothing(tmp_path):
    damage = [{"lat": 1e300}, {"area_ppm_m": 1e300}, {"enhancement_ppm": -1.0}, {"end": "soon"}]
    damage += [{"ethane_percent": 3.0, "ethane_uncertainty_percent": 1e-300}]
    messages = [plume("van-1", 1), plume("van-2", 1, max_ch4_ppm=2.6)]
    messages += [plume("van-3", number, start=NOON + 900 * number, **fields) for number, fields in enumerate(damage, 1)]
    with open_reports(database := tmp_path / "repo.reports.sqlite") as reports:
        Intake(reports).store(messages)

    assert (
        roadwatch("map", database, "-o", tmp_path / "map.json").stderr == "van-3: passed over 5 damaged plume events.\n"
    )
    leak = json.loads((tmp_path / "map.json").read_text())["features"][0]["properties"]
    assert (leak["verified"], leak["passes"], leak["seen_by"]) == (True, 2, "van-1; van-2")
    assert leak["data_quality"] is None
    roadwatch("map", database, "-o", tmp_path / "map.html")
    assert "<b>van-1</b>: 1 stored plume with no route" in (tmp_path / "map.html").read_text()
    assert (
        "0.0 km"
        not in (tmp_path / "map.html").read_text() + roadwatch("map", database, "-o", tmp_path / "a.gpx").stdout
    )
    assert json.loads((tmp_path / "map.json").read_text())["surveyed_km"] is None


def test_a_fleets_map_is_not_written_into_its_served_repository(tmp_path):
    operator = Operator(tmp_path)
    collect(operator, plume("van-1", 1))
    assert "served to anyone" in refusal("map", operator.repo, "-o", operator.repo / "leaks.html")
    assert not (operator.repo / "leaks.html").exists()


def test_one_pass_does_not_verify_itself_when_the_vehicle_and_the_map_have_other_thresholds(tmp_path):
    (on_the_road,) = surveyed(tmp_path, street({500: 3.0}, speed=2.0), threshold_percent=3).survey.sightings
    fields = msgspec.to_builtins(on_the_road.plume) | {"id": "run-methane-1"}
    with open_reports(database := tmp_path / "repo.reports.sqlite") as reports:
        Intake(reports).store([event("van-1", "plume", "run-1", **fields)])
    (row,) = findings_of(gather([tmp_path / "log0.csv", database], NO_BUNDLE, LogOptions())).rows
    assert (row.verified, row.passes, row.plumes) == (False, 1, 1)
