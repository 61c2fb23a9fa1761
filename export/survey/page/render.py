"""Filling in the page. It makes no network request unless a street background is asked for."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import msgspec
import numpy as np

from edge.monitors.methane.verdict import LEVEL_COLOURS
from export.survey.findings import Findings
from export.survey.page.drives import drives_of
from export.survey.page.words import MARK_WORDS, fault_time_text, span_text
from export.survey.rows import ORIGIN_WORDS, LeakRow
from export.survey.trace import LEVELS
from export.times import calendar_text

MAX_TABLE_ROWS = 1000
_MAX_ROUTE_POINTS = 60_000
_MAX_PLUMES_DRAWN = 20_000
_TILE_SERVER = "https://basemaps.cartocdn.com"


class Section(NamedTuple):
    kind: str
    title: str
    advice: str


_VERIFIED = Section("verified", "Verified leaks", "Seen on two or more passes. The largest comes first.")
_ONCE = Section("once", "Not yet verified", "Each may be a leak or passing gas. Drive past them again.")
_OTHER = Section("other", "Probably not pipeline gas", "Their ethane or CO2 points to sewers, landfill or exhaust.")
_EARLIER = Section("earlier", "From the earlier list", "No plume this time. Their sizes are those of that list.")


def survey_page(findings: Findings, streets: bool = False) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"utc": calendar_text, "fault_time": fault_time_text}
    survey, leaflet = findings.survey, files("xstatic.pkg.leaflet") / "data"
    times_s = np.concatenate([[], *(trace.time_s for trace in survey.traces)])
    drives, route = drives_of(survey), _route(findings)
    data = {
        "tiles": f"{_TILE_SERVER}/light_all/{{z}}/{{x}}/{{y}}{{r}}.png" if streets else None,
        "colours": LEVEL_COLOURS,
        "route": route,
        "plumes": _plumes(findings),
        "drives": drives,
    }
    page = environment.get_template("page.html").render(
        findings=findings,
        sections=_sections(findings.rows),
        span=span_text(np.fmin.reduce(times_s, initial=np.nan), np.fmax.reduce(times_s, initial=np.nan)),
        has_map=bool(findings.rows) or any(route.values()),
        drives=drives,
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
    """Sort the rows into the page's sections. The section of verified leaks is shown even if it is empty."""
    sections: dict[Section, list[LeakRow]] = {_VERIFIED: []}
    for row in rows:
        sections.setdefault(_section_of(row), []).append(row)
    return sections


def _section_of(row: LeakRow) -> Section:
    if not row.plumes:
        return _EARLIER
    if row.origin in ("biogenic", "combustion"):
        return _OTHER
    return _VERIFIED if row.verified else _ONCE


def _route(findings: Findings) -> dict[str, list[Any]]:
    spacing_m = 1000 * (findings.surveyed_km + findings.blind_km) / _MAX_ROUTE_POINTS
    lines: dict[str, list[Any]] = {level: [] for level in LEVELS}
    for route in findings.routes:
        for level, lat_lon in route.lines(spacing_m):
            lines[level].append(lat_lon.tolist())
    return lines


def _plumes(findings: Findings) -> list[tuple[Any, ...]]:
    """List the highest plumes last, so that they are drawn on top. They state no size, since only a leak has one."""
    plumes = []
    for rank, leak in enumerate(findings.leaks, 1):
        for sighting in leak.sightings:
            plume, position = sighting.plume, np.round(sighting.position or (), 6).tolist()
            plumes.append((round(plume.max_ch4_ppm, 2), position, plume.level, rank, span_text(plume.start, None)))
    return sorted(plumes)[-_MAX_PLUMES_DRAWN:]
