"""Leaks as CSV for a repair crew, and the whole survey as GeoJSON for a GIS."""

import csv
import io
from typing import Any

import msgspec

from edge.recordings.output import spreadsheet_cell
from export.survey.findings import Findings
from export.survey.rows import LeakRow
from export.survey.trace import Sighting

GEOJSON_FORMAT_VERSION = 1


def leaks_csv(findings: Findings) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(LeakRow.__struct_fields__)
    for row in findings.rows:
        cells = msgspec.structs.astuple(row)
        writer.writerow(str(cell).lower() if isinstance(cell, bool) else spreadsheet_cell(cell) for cell in cells)
    return text.getvalue().encode(errors="replace")


def survey_geojson(findings: Findings) -> bytes:
    features = [_feature("leak", _point((row.lat, row.lon)), msgspec.structs.asdict(row)) for row in findings.rows]
    for leak, row in zip(findings.leaks, findings.rows, strict=False):
        features += [_plume_feature(sighting, row.rank) for sighting in leak.sightings]
    features += [_plume_feature(sighting, None) for sighting in findings.unplaced]
    for route in findings.routes:
        for level, lat_lon in route.lines():
            geometry = {"type": "LineString", "coordinates": lat_lon[:, ::-1].tolist()}
            features.append(_feature("route", geometry, {"level": level, "vehicle": route.trace.vehicle}))
    return msgspec.json.encode(
        {
            "type": "FeatureCollection",
            "format_version": GEOJSON_FORMAT_VERSION,
            "surveyed_km": round(findings.surveyed_km, 3),
            "blind_km": round(findings.blind_km, 3),
            "features": features,
        }
    )


def _plume_feature(sighting: Sighting, leak_rank: int | None) -> dict[str, Any]:
    properties: dict[str, Any] = msgspec.to_builtins(sighting.plume)
    del properties["type"]
    properties |= {"marks": " ".join(sighting.plume.marks), "vehicle": sighting.vehicle, "leak_rank": leak_rank}
    return _feature("plume", _point(sighting.position), properties)


def _point(position: tuple[float, float] | None) -> dict[str, Any] | None:
    return {"type": "Point", "coordinates": [round(position[1], 7), round(position[0], 7)]} if position else None


def _feature(kind: str, geometry: dict[str, Any] | None, properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "Feature", "geometry": geometry, "properties": {"kind": kind, **properties}}
