"""Filling in the page. It makes no network request unless a street background is asked for."""

from collections.abc import Sequence
from importlib.resources import files
from itertools import chain
from typing import Any, NamedTuple

import jinja2
import msgspec
import numpy as np
import shapely

from edge.monitors.methane.verdict import LEVEL_COLOURS
from export.survey.coverage import PASSED
from export.survey.detection import chance_of_seeing
from export.survey.findings import Findings
from export.survey.leaks import WORTH_A_VISIT_L_PER_MIN
from export.survey.page.drives import drives_of
from export.survey.page.words import MARK_WORDS, drive_name, fault_time_text, span_text
from export.survey.rows import ORIGIN_WORDS, LeakRow
from export.times import calendar_text

MAX_TABLE_ROWS = 1000
_MAX_ROAD_POINTS = 300_000
_CHANCE_RATES_L_PER_MIN, _CHANCE_PASSES = (0.2, 0.5, 2, 6, 40), (1, 2, 4, 8)
_MAX_PLUMES_DRAWN = 20_000
_TILE_SERVER = "https://basemaps.cartocdn.com"


class Section(NamedTuple):
    kind: str
    title: str
    advice: str


_FIRST = Section("first", "Leaks to visit", "Verified by two or more passes, or large enough to check at once.")
_ONCE = Section("once", "Not yet verified", "Each may be a leak or passing gas. Drive past them again.")
_GHOSTS = Section("other", "Probably no leaks", "These are a stronger leak's drifting gas, or come from unusable data.")
_OTHER = Section("other", "Probably not pipeline gas", "Their ethane or CO2 points to sewers, landfill or exhaust.")
_EARLIER = Section("earlier", "From the earlier list", "No plume this time. Their sizes are those of that list.")


def survey_page(findings: Findings, streets: bool = False) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"utc": calendar_text, "fault_time": fault_time_text, "drive_name": drive_name}
    survey, leaflet = findings.survey, files("xstatic.pkg.leaflet") / "data"
    times_s = [time_s for trace in survey.drives for time_s in (trace.time_at(0), trace.time_at(-1)) if time_s]
    drives, coverage = drives_of(findings), _coverage(findings)
    data = {
        "tiles": f"{_TILE_SERVER}/light_all/{{z}}/{{x}}/{{y}}{{r}}.png" if streets else None,
        "colours": LEVEL_COLOURS,
        "coverage": coverage,
        "areas": [(sighting.position, round(sighting.plume.max_ch4_ppm, 2)) for sighting in findings.area_sources],
        "plumes": _plumes(findings),
        "drives": drives,
    }
    page = environment.get_template("page.html").render(
        findings=findings,
        sections=_sections(findings.rows),
        span=span_text(min(times_s, default=None), max(times_s, default=None)),
        has_map=bool(findings.rows or findings.area_sources or findings.coverage.road.pieces),
        chances={rate: {n: chance_of_seeing(rate, n) for n in _CHANCE_PASSES} for rate in _CHANCE_RATES_L_PER_MIN},
        drives=drives,
        traced={rank for drive in drives for *_, rank in drive.plumes},
        data=msgspec.json.encode(data).decode().replace("<", r"\u003c"),
        leaflet_js=(leaflet / "leaflet.js").read_text("utf-8"),
        leaflet_css=(leaflet / "leaflet.css").read_text("utf-8"),
        tile_server=_TILE_SERVER if streets else "",
        colours=LEVEL_COLOURS,
        mark_words=MARK_WORDS,
        origin_words=ORIGIN_WORDS,
        max_rows=MAX_TABLE_ROWS,
    )
    return page.encode(errors="replace")  # A file's name need not be valid UTF-8.


def _sections(rows: Sequence[LeakRow]) -> dict[Section, list[LeakRow]]:
    """Sort the rows into the page's sections. The first is shown even if it is empty."""
    sections: dict[Section, list[LeakRow]] = {_FIRST: []}
    for row in rows:
        sections.setdefault(_section_of(row), []).append(row)
    return sections


def _section_of(row: LeakRow) -> Section:
    if not row.plumes:
        return _EARLIER
    if row.origin in ("biogenic", "combustion"):
        return _OTHER
    if row.drift_of or row.data_quality == "unusable":
        return _GHOSTS
    return _FIRST if row.verified or (row.emission_l_per_min or 0) >= WORTH_A_VISIT_L_PER_MIN else _ONCE


def _coverage(findings: Findings) -> dict[str, list[msgspec.Raw]]:
    """The lines of each kind of road. Of too many, those nearest to the survey are drawn."""
    stretches, road = list(findings.coverage.stretches()), findings.coverage.road.pieces
    centre = np.median(road.ends[:, 0], axis=0) if len(road) else np.zeros(2)
    stretches.sort(key=lambda one: (one.passes == "none", np.abs(one.lat_lon[0] - centre).sum()))
    lines: dict[str, list[msgspec.Raw]] = {kind: [] for kind in (*PASSED, "district")}
    outline = shapely.get_parts(shapely.boundary(findings.coverage.roads and findings.coverage.roads.district))
    kinds = [("district", shapely.get_coordinates(ring)[:, ::-1]) for ring in outline]
    room = _MAX_ROAD_POINTS
    for kind, lat_lon in chain(kinds, ((one.passes, one.lat_lon) for one in stretches)):
        if (room := room - len(lat_lon)) >= 0:
            lines[kind].append(msgspec.Raw(msgspec.json.encode(lat_lon.round(5).tolist())))
    return lines


def _plumes(findings: Findings) -> list[tuple[Any, ...]]:
    """List the highest plumes last, so that they are drawn on top. They state no size, since only a leak has one."""
    plumes = []
    for rank, leak in enumerate(findings.leaks, 1):
        for sighting in leak.sightings:
            plume, position = sighting.plume, np.round(sighting.position or (), 6).tolist()
            plumes.append((round(plume.max_ch4_ppm, 2), position, plume.level, rank, span_text(plume.start, None)))
    return sorted(plumes)[-_MAX_PLUMES_DRAWN:]
