"""Two analysers on one car: finding them by their tracks, and checking each against the other."""

from collections.abc import Sequence

import numpy as np

from export.survey.route import in_space_m, lengths, runs_of
from export.survey.trace import UNKNOWN, Trace

_SAME_CAR_M = 50.0
_FIXES_COMPARED = 200
_PLUME_MARGIN_S = 10.0  # The two inlets may differ in their delays.
_CLEAR_PLUME_THRESHOLDS = 3.0
_PLUMES_TO_JUDGE = 3
_DEAF_SHARE, _DISAGREES_SHARE = 0.1, 0.5


def compare_companions(traces: Sequence[Trace]) -> None:
    """Note each trace's companions, and its doubts if it reads less than they do."""
    running: list[Trace] = []
    for trace in sorted((trace for trace in traces if len(trace) and trace.time_at(0)), key=lambda one: one.start_s):
        running = [other for other in running if other.end_s > trace.start_s]
        for other in running:
            if _on_one_car(trace, other):
                trace.companions.append((other, True))
                other.companions.append((trace, False))
        running.append(trace)
    for trace in traces:
        for other, _ in trace.companions:
            _compare(trace, other)


def _on_one_car(trace: Trace, other: Trace) -> bool:
    if len({trace.vehicle, other.vehicle} - {None}) > 1:
        return False
    rows, others = np.flatnonzero(trace.placed), np.flatnonzero(other.placed)
    rows = rows[other.sees_at(trace.start_s + trace.clock_s[rows])]
    if not len(rows := rows[:: len(rows) // _FIXES_COMPARED + 1]):
        return False
    drawn_in_s = trace.clock_s[rows] + (trace.start_s - trace.inlet_delay_s) - (other.start_s - other.inlet_delay_s)
    own = [trace.column(name)[rows] for name in ("lat", "lon")]
    theirs = [np.interp(drawn_in_s, other.clock_s[others], other.column(name)[others]) for name in ("lat", "lon")]
    apart_m = lengths(in_space_m(np.column_stack(own)) - in_space_m(np.column_stack(theirs)))
    return bool(np.quantile(apart_m, 0.75) <= _SAME_CAR_M)


def _compare(trace: Trace, other: Trace) -> None:
    """A slow analyser lowers a plume and keeps its area, so the two are compared by the areas of the other's plumes."""
    shares, spans, blind = [], [], trace.blind
    for plume in (sighting.plume for sighting in other.sightings if sighting.moving):
        clear_ppm = _CLEAR_PLUME_THRESHOLDS * other.threshold * plume.background_ppm
        if plume.start and plume.end and plume.enhancement_ppm > clear_ppm:
            span_s = np.array([plume.start - _PLUME_MARGIN_S, plume.end + _PLUME_MARGIN_S])
            own, theirs = (slice(*each.clock_s.searchsorted(span_s - each.start_s)) for each in (trace, other))
            is_whole = (own.stop - own.start + 2) * trace.period_s > 0.8 * np.ptp(span_s) and not blind[own].any()
            if is_whole and (their_ppm_s := _rise_ppm_s(other, theirs)) > 0:
                shares.append(_rise_ppm_s(trace, own) / their_ppm_s)
                spans.append(own)
    name = other.sources[0]
    deaf = [run for run in runs_of(np.array(shares) < _DEAF_SHARE) if run[1] - run[0] >= _PLUMES_TO_JUDGE]
    for first, stop in deaf:
        trace.level[spans[first].start : spans[stop - 1].stop] = UNKNOWN
    if deaf:
        missed = sum(stop - first for first, stop in deaf)
        trace.doubts[f"It was deaf to {missed:,} plumes that {name} saw from the same car"] = "doubtful"
    elif len(shares) >= _PLUMES_TO_JUDGE and (share := np.median(shares)) < _DISAGREES_SHARE:
        trace.doubts[f"It disagrees with {name} on the same car, and reads {share:.0%} of its plumes"] = "doubtful"
        other.doubts[f"It disagrees with {trace.sources[0]} on the same car, which reads less"] = "doubtful"


def _rise_ppm_s(trace: Trace, rows: slice) -> float:
    rise_ppm = trace.column("ch4_ppm")[rows] - trace.column("background_ppm")[rows]
    known = np.isfinite(rise_ppm)
    return float(np.trapezoid(rise_ppm[known], trace.clock_s[rows][known]))
