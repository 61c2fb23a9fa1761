"""Each drive's CH4 over its background, with its plumes, faults and marks, as the page's script draws them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from export.survey.faults import FaultPeriod
from export.survey.page.words import MARK_WORDS, fault_time_text, span_text
from export.survey.survey import Survey
from export.survey.trace import LEVELS, Trace
from export.times import calendar_time
from firmware_bridge.frames import Floats

_NEW_DRIVE_AFTER_S = 1800.0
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
    plumes: list[tuple[float, float, str]]
    """Each plume is its time, its peak CH4 and its level."""
    lanes: list[Lane]


def drives_of(survey: Survey) -> list[Drive]:
    parts = [(trace, rows) for trace in survey.traces for rows in _drive_rows(trace)]
    buckets = max(min(_BUCKETS_A_DRIVE, _BUCKETS_IN_ALL // max(len(parts), 1)), 1)
    drives = [_drive(trace, rows, buckets, survey.faults) for trace, rows in parts]
    return sorted(drives, key=lambda drive: drive.start_s or 0)


def _drive_rows(trace: Trace) -> list[slice]:
    pause_s = max(_NEW_DRIVE_AFTER_S, trace.longest_step_s)
    starts = (np.flatnonzero(np.diff(trace.clock_s) > pause_s) + 1).tolist()
    return [slice(start, stop) for start, stop in pairwise([0, *starts, len(trace)]) if stop > start]


def _drive(trace: Trace, rows: slice, buckets: int, faults: Sequence[FaultPeriod]) -> Drive:
    time_s = trace.clock_s[rows] - trace.clock_s[rows.start]
    start_s, length_s = calendar_time(float(trace.time_s[rows.start])), float(time_s[-1])
    ch4_ppm = np.where(trace.level[rows] == LEVELS.index("unknown"), np.nan, trace.ch4_ppm[rows])
    kept = _min_max_rows(ch4_ppm, math.ceil(len(ch4_ppm) / buckets))
    breaks = np.cumsum((np.diff(time_s, prepend=0) > trace.longest_step_s) | trace.blind[rows])
    gaps = np.flatnonzero(np.diff(breaks[kept])) + 1
    plumes = [
        (round(float(time_s[sighting.peak_row - rows.start]), 2), sighting.plume.max_ch4_ppm, str(sighting.plume.level))
        for sighting in trace.sightings
        if sighting.peak_row is not None and rows.start <= sighting.peak_row < rows.stop
    ]
    when = span_text(start_s, (start_s or 0) + length_s) or f"Frames {rows.start + 1:,} to {rows.stop:,}"
    own_faults = [fault for fault in faults if fault.vehicle == trace.vehicle]
    lanes = [*_fault_lanes(own_faults, float(trace.time_s[rows.start]), length_s), *_mark_lanes(trace, rows, time_s)]
    return Drive(
        ", ".join(filter(None, (when, trace.vehicle, f"{len(plumes)} plume{'s' * (len(plumes) != 1)}"))),
        start_s,
        length_s,
        np.insert(time_s[kept], gaps, time_s[kept[gaps]]).round(2).tolist(),
        np.insert(ch4_ppm[kept], gaps, np.nan).round(3).tolist(),
        np.insert(trace.background_ppm[rows][kept], gaps, np.nan).round(3).tolist(),
        plumes,
        lanes[:_MAX_LANES],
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


def _mark_lanes(trace: Trace, rows: slice, time_s: Floats) -> Iterator[Lane]:
    """Marked frames that are too close to tell apart on the page join into one span."""
    flags = {("No reading", "CH4 was absent, too low to be air, or stuck."): trace.blind[rows]}
    flags |= {words: trace.marked(mark, rows=rows) for mark, words in MARK_WORDS.items()}
    start_s = float(trace.time_s[rows.start])
    for (name, meaning), flagged in flags.items():
        if len(marked_s := time_s[flagged]):
            parted = np.diff(marked_s) > max(time_s[-1] / _SPANS_A_LANE, trace.longest_step_s)
            ends_s = zip(marked_s[np.r_[True, parted]].tolist(), marked_s[np.r_[parted, True]].tolist(), strict=True)
            spans = [
                Span(first, last, [name, span_text(start_s + first, start_s + last), meaning]) for first, last in ends_s
            ]
            yield Lane(name, False, spans)
