"""Each drive's CH4 over its background, with its plumes, faults and marks, as the page's script draws them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from export.survey.faults import FaultPeriod
from export.survey.findings import Findings
from export.survey.page.words import MARK_WORDS, drive_name, fault_time_text, span_text
from export.survey.route import DrivenRoute
from export.survey.trace import LEVELS, UNKNOWN, Trace
from firmware_bridge.frames import Floats

_MAX_ROUTE_POINTS = 60_000
_BUCKETS_A_DRIVE = 2500
_BUCKETS_IN_ALL = 50_000
_SPANS_A_LANE = 200
_MAX_LANES = 24
_FAULT_NEAR_DRIVE_S = 60.0  # This margin is needed because a source is called lost a while after its last frame.


class Span(msgspec.Struct, array_like=True):
    start_s: float
    end_s: float
    lines: list[str]


class Lane(msgspec.Struct):
    name: str
    is_fault: bool
    spans: list[Span]


class Drive(msgspec.Struct):
    """A drive's times are seconds from `start_s`, which is None if the log has no dates. NaN breaks a line."""

    name: str
    start_s: float | None
    length_s: float
    time_s: list[float]
    ch4_ppm: list[float]
    background_ppm: list[float]
    plumes: list[tuple[float, float, str, int | None]]
    """Each plume is its time, its peak CH4, its level and its leak's rank."""
    lanes: list[Lane]
    route: dict[str, list[list[list[float]]]]
    """Its lines, by level."""


def drives_of(findings: Findings) -> list[Drive]:
    traces, coverage = findings.survey.drives, findings.coverage
    buckets = max(min(_BUCKETS_A_DRIVE, _BUCKETS_IN_ALL // max(len(traces), 1)), 1)
    ranks = {id(sighting): rank for rank, leak in enumerate(findings.leaks, 1) for sighting in leak.sightings}
    spacing_m = 1000 * (coverage.surveyed_km + coverage.blind_km) / _MAX_ROUTE_POINTS
    return [_drive(trace, buckets, spacing_m, ranks, findings.survey.faults) for trace in traces]


def _drive(
    trace: Trace, buckets: int, spacing_m: float, ranks: Mapping[int, int], faults: Sequence[FaultPeriod]
) -> Drive:
    time_s, length_s = trace.clock_s, float(trace.clock_s[-1])
    ch4_ppm = np.where(trace.level == UNKNOWN, np.nan, trace.column("ch4_ppm"))
    kept = _min_max_rows(ch4_ppm, math.ceil(len(ch4_ppm) / buckets))
    breaks = np.cumsum((np.diff(time_s, prepend=0) > trace.longest_step_s) | trace.blind)
    gaps = np.flatnonzero(np.diff(breaks[kept])) + 1
    plumes = [
        (round(float(time_s[one.peak_row or 0]), 2), one.plume.max_ch4_ppm, str(one.plume.level), ranks.get(id(one)))
        for one in trace.sightings
    ]
    own_faults = [fault for fault in faults if fault.vehicle == trace.vehicle]
    if trace.companions:
        own_faults = [fault for fault in own_faults if fault.source in trace.sources]
    route: dict[str, list[list[list[float]]]] = {level: [] for level in LEVELS}
    for level, lat_lon in DrivenRoute(trace).lines(spacing_m):
        route[level].append(lat_lon.tolist())
    return Drive(
        f"{drive_name(trace)}, {len(plumes)} plume{'s' * (len(plumes) != 1)}, {trace.quality}",
        trace.time_at(0),
        length_s,
        np.insert(time_s[kept], gaps, time_s[kept[gaps]]).round(2).tolist(),
        np.insert(ch4_ppm[kept], gaps, np.nan).round(3).tolist(),
        np.insert(trace.column("background_ppm")[kept], gaps, np.nan).round(3).tolist(),
        plumes,
        [*_fault_lanes(own_faults, trace.start_s, length_s), *_mark_lanes(trace, buckets)][:_MAX_LANES],
        route,
    )


def _min_max_rows(ch4_ppm: Floats, bucket_rows: int) -> NDArray[np.intp]:
    """The rows of each bucket's lowest and highest reading, so that thinning loses no peak."""
    buckets = np.pad(ch4_ppm, (0, -len(ch4_ppm) % bucket_rows), constant_values=np.nan).reshape(-1, bucket_rows)
    extremes = np.nan_to_num(buckets, nan=np.inf).argmin(axis=1), np.nan_to_num(buckets, nan=-np.inf).argmax(axis=1)
    rows = np.unique(np.arange(len(buckets)) * bucket_rows + np.array(extremes))
    return np.asarray(rows[np.isfinite(ch4_ppm[rows])])


def _fault_lanes(faults: Sequence[FaultPeriod], start_s: float, length_s: float) -> list[Lane]:
    """A fault with no recorded end is drawn to the end of its drive, after which nothing is known."""
    spans = defaultdict(list)
    for fault in faults:
        if fault.start_s is None:
            continue
        from_s, to_s = fault.start_s - start_s, (fault.end_s or fault.start_s) - start_s
        if to_s >= -_FAULT_NEAR_DRIVE_S and from_s <= length_s + _FAULT_NEAR_DRIVE_S:
            to_s = length_s if fault.lasts and not fault.ended else to_s
            lines = [fault.what, fault_time_text(fault), fault.detail, fault.source and f"From {fault.source}"]
            from_s, to_s = (min(max(moment_s, 0.0), length_s) for moment_s in (from_s, to_s))
            spans[fault.what].append(Span(from_s, to_s, list(filter(None, lines))))
    return [Lane(name, True, spans[name][:_SPANS_A_LANE]) for name in spans]


def _mark_lanes(trace: Trace, buckets: int) -> Iterator[Lane]:
    """Marked frames that are too close to tell apart on the page join into one span."""
    flags = {("No reading", "CH4 was absent, or could not be used."): trace.blind}
    flags |= {words: trace.marked(mark) for mark, words in MARK_WORDS.items()}
    start_s, time_s = trace.start_s, trace.clock_s
    for (name, meaning), flagged in flags.items():
        if len(marked_s := time_s[flagged]):
            parted = np.diff(marked_s) > max(time_s[-1] / min(_SPANS_A_LANE, buckets), trace.longest_step_s)
            ends_s = zip(marked_s[np.r_[True, parted]].tolist(), marked_s[np.r_[parted, True]].tolist(), strict=True)
            spans = [
                Span(first, last, [name, span_text(start_s + first, start_s + last), meaning]) for first, last in ends_s
            ]
            yield Lane(name, False, spans)
