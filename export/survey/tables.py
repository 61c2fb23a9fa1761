"""Leaks as CSV for a repair crew, and the whole survey as GeoJSON for a GIS."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edge.recordings.output import printable, spreadsheet_cell
from export.survey.findings import Findings
from export.survey.route import DrivenRoute
from export.survey.rows import LeakRow
from export.survey.trace import Sighting, Trace
from export.times import calendar_text
from firmware_bridge.frames import Floats

GEOJSON_FORMAT_VERSION = 1
_NEGATIVE_NUMBER = re.compile(r"-[\d.,]+")


class Feature(NamedTuple):
    kind: str
    lat_lon: Floats | tuple[float, float] | None
    """A point, or the points of a line."""
    properties: dict[str, Any]


def leaks_csv(findings: Findings) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(spreadsheet_cell, [*findings.rows, LeakRow(lat=0, lon=0)][0].cells()))
    writer.writerows(map(_cell, row.cells().values()) for row in findings.rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) and _NEGATIVE_NUMBER.fullmatch(value) else spreadsheet_cell(value)


def features(findings: Findings) -> Iterator[Feature]:
    for row in findings.rows:
        yield Feature("leak", (row.lat, row.lon), row.cells())
    for leak, row in zip(findings.leaks, findings.rows, strict=False):
        yield from (_plume_feature(sighting, row.rank) for sighting in leak.sightings)
    yield from (_plume_feature(sighting, None) for sighting in (*findings.area_sources, *findings.unplaced))
    for passes, street, length_m, lat_lon in findings.coverage.stretches():
        yield Feature("coverage", lat_lon, {"passes": passes, "street": street, "length_m": length_m})


def _plume_feature(sighting: Sighting, leak_rank: int | None) -> Feature:
    properties: dict[str, Any] = msgspec.to_builtins(sighting.plume)
    del properties["type"]
    properties |= {"marks": " ".join(sighting.plume.marks), "vehicle": sighting.vehicle, "leak_rank": leak_rank}
    return Feature("plume", sighting.position, properties | {"area_source": sighting.is_area_source})


def survey_geojson(findings: Findings) -> Iterator[bytes]:
    """The features are encoded one at a time, since a long route would fill the memory."""
    summary: dict[str, object] = {"type": "FeatureCollection", "format_version": GEOJSON_FORMAT_VERSION}
    summary |= findings.distances_km
    summary |= {"covered_share": findings.coverage.share, "to_drive_km": findings.coverage.to_drive_km}
    summary |= {"drives": list(map(_drive, findings.survey.drives)), "totals": findings.totals, "features": []}
    routes = (
        Feature("route", lat_lon, {"level": level, "vehicle": trace.vehicle})
        for trace in findings.survey.traces
        for level, lat_lon in DrivenRoute(trace).lines()
    )
    yield msgspec.json.encode(summary).removesuffix(b"]}")
    for number, (kind, lat_lon, properties) in enumerate(chain(features(findings), routes)):
        geometry = None
        if lat_lon is not None:
            lon_lat = np.round(lat_lon, 7)[..., ::-1]
            geometry = {"type": "LineString" if lon_lat.ndim > 1 else "Point", "coordinates": lon_lat.tolist()}
        feature = {"type": "Feature", "geometry": geometry, "properties": {"kind": kind, **properties}}
        yield b"," * bool(number) + msgspec.json.encode(feature)
    yield b"]}"


def _drive(trace: Trace) -> dict[str, object]:
    names = {"vehicle": trace.vehicle, "sources": list(map(printable, trace.sources))}
    times = {"start_utc": calendar_text(trace.time_at(0)), "end_utc": calendar_text(trace.time_at(-1))}
    return names | times | {"frames": len(trace), "quality": trace.quality, "reasons": list(trace.doubts)}
