import json
import socket
import zipfile

import gpxpy
import numpy as np
import pyogrio.raw
import pyproj
import pytest
import shapely

from export.survey.roads import read_roads
from export.survey.tables import features
from export.survey.waypoints import leaks_gpx
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.places import METRES_PER_DEGREE
from tests.edge.monitors.methane.drives import LAT, LON, north_of_start, northward
from tests.export.survey.streets import street, surveyed


def line(*points_m):
    """From metres east and north of the street's start."""
    return [
        (LON + east / METRES_PER_DEGREE / np.cos(np.radians(LAT)), float(north_of_start(north)))
        for east, north in points_m
    ]


STREETS = {"Main <b>St</b>": line((5, 0), (5, 2000)), "Crêpe Lane": line((-250, 300), (250, 300))}


def write_streets(path, crs="EPSG:4326"):
    project = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True).itransform
    shapes = [shapely.LineString(list(project(points))).wkb for points in STREETS.values()]
    names = np.array(list(STREETS), object)
    pyogrio.raw.write(str(path), np.array(shapes, object), [names], ["FULLNAME"], geometry_type="LineString", crs=crs)
    return path


def write_osm(path):
    ways = [
        *((name, "residential", points) for name, points in STREETS.items()),
        ("Path", "footway", line((0, 0), (900, 0))),
    ]
    nodes = "".join(
        f'<node id="{10 * way + at + 1}" lat="{lat}" lon="{lon}"/>'
        for way, (*_, points) in enumerate(ways)
        for at, (lon, lat) in enumerate(points)
    )
    lines = "".join(
        f'<way id="{way + 1}"><nd ref="{10 * way + 1}"/><nd ref="{10 * way + 2}"/><tag k="highway" v="{kind}"/>'
        f'<tag k="name" v="{name.replace("<", "&lt;")}"/></way>'
        for way, (name, kind, _) in enumerate(ways)
    )
    path.write_text(f'<?xml version="1.0" encoding="UTF-8"?><osm version="0.6">{nodes}{lines}</osm>', "utf-8")
    return path


def write_geojson(path, kind, coordinates, **members):
    feature = {"type": "Feature", "properties": {}, "geometry": {"type": kind, "coordinates": coordinates}}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature], **members}))
    return path


def km_by_passes(findings):
    stretches = [feature.properties for feature in features(findings) if feature.kind == "coverage"]
    kinds = dict.fromkeys(stretch["passes"] for stretch in stretches)
    return {kind: sum(one["length_m"] for one in stretches if one["passes"] == kind) / 1000 for kind in kinds}


def test_the_road_is_drawn_by_its_passes_and_a_crossing_is_no_second_pass(tmp_path):
    drive, across = street({}, {}), northward(50)
    drive = {name: column[:140] for name, column in drive.items()}
    drive["CH4"][20:40] = np.nan
    across["lon"], across["lat"] = np.array(line(*((east, 100) for east in range(-250, 250, 10)))).T
    findings = surveyed(tmp_path, drive, across | {"time": across["time"] + 7200})
    assert km_by_passes(findings) == pytest.approx({"one": 0.9, "blind": 0.2, "two or more": 0.4}, abs=0.04)
    assert findings.distances_km == pytest.approx(
        {"surveyed_km": 1.68, "blind_km": 0.2, "road_km": 1.3, "twice_km": 0.4}, abs=0.04
    )


@pytest.mark.parametrize(
    "write",
    [lambda folder: write_streets(folder / "mains.shp", "EPSG:2231"), lambda folder: write_osm(folder / "town.osm")],
    ids=["a shapefile in state plane feet", "OpenStreetMap"],
)
def test_roads_name_each_leaks_street_and_give_the_share_covered_and_what_is_left(tmp_path, write):
    findings = surveyed(tmp_path, street({500: 2.0}, {500: 2.0}), roads=read_roads([write(tmp_path)]))
    assert findings.rows[0].street == "Main <b>St</b>"
    assert (findings.coverage.share, findings.coverage.to_drive_km) == pytest.approx((0.4, 1.5), abs=0.03)
    assert km_by_passes(findings)["none"] == pytest.approx(1.5, abs=0.03)
    tracks = gpxpy.parse(leaks_gpx(findings).decode()).tracks
    assert {track.name: round(track.length_2d(), -2) for track in tracks} == {
        "To drive: Main <b>St</b>": 1000,
        "To drive: Crêpe Lane": 500,
    }


def test_a_district_gives_a_share_of_its_area_or_keeps_the_roads_inside_it(tmp_path):
    outline = line((-300, 0), (300, 0), (300, 1000), (-300, 1000), (-300, 0))
    district = write_geojson(tmp_path / "district.geojson", "Polygon", [outline])
    assert surveyed(tmp_path, street({}), roads=read_roads([district])).coverage.share == pytest.approx(0.1, abs=0.01)
    assert read_roads([district, write_streets(tmp_path / "streets.gpkg")]).pieces.km() == pytest.approx(1.5, abs=0.03)


def test_points_along_streets_are_roads(tmp_path):
    rows = "".join(f"{lat};{lon};High St\n" for lon, lat in line(*((0, north) for north in range(0, 2000, 15))))
    (path := tmp_path / "points.csv").write_text(f"Latitude;Longitude;Street\n{rows}")
    findings = surveyed(tmp_path, street({500: 2.0}), roads=read_roads([path]))
    assert (findings.rows[0].street, findings.coverage.share) == ("High St", pytest.approx(0.5, abs=0.02))


def test_a_damaged_unprojected_or_huge_file_is_refused_with_the_cause(tmp_path):
    cut, bare = write_streets(tmp_path / "cut.shp"), write_streets(tmp_path / "bare.shp", "EPSG:2231")
    cut.write_bytes(cut.read_bytes()[:-20])
    bare.with_suffix(".prj").unlink()
    endless = write_geojson(tmp_path / "endless.geojson", "LineString", [[0, -80], [0, 80]] * 20)
    with (huge := tmp_path / "huge.gpkg").open("wb") as file:
        file.truncate(2**30)
    with zipfile.ZipFile(packed := tmp_path / "packed.zip", "w") as archive:
        archive.writestr("roads.shp", b"")
        archive.infolist()[0].file_size = 2**30
    for path, cause in {
        cut: "damaged",
        bare: ".prj",
        endless: "20,000 km",
        huge: "1,024 MiB",
        packed: "1,024 MiB",
    }.items():
        with pytest.raises(RoadwatchError, match=f"{path.name}.*{cause}"):
            read_roads([path])


def test_a_file_that_names_a_server_reaches_no_network(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/roads"
        link = {"type": "link", "properties": {"href": url, "type": "proj4"}}
        assert read_roads([write_geojson(tmp_path / "a.geojson", "LineString", line((0, 0), (0, 99)), crs=link)]).pieces
        layer = f'<OGRVRTLayer name="roads"><SrcDataSource>/vsicurl/{url}</SrcDataSource></OGRVRTLayer>'
        (virtual := tmp_path / "roads.vrt").write_text(f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>")
        with pytest.raises(RoadwatchError, match="Cannot read the roads"):
            read_roads([virtual])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
