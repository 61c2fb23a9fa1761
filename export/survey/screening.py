"""What only a whole drive can show: false plumes, positions that a logger made up, and rises too wide for a leak."""

from dataclasses import replace

import msgspec
import numpy as np

from edge.monitors.methane.level import DROPOUT_SHARE, LONGEST_DROPOUT_S
from edge.monitors.methane.location import PARKED_BELOW_M_PER_S
from export.survey.route import DrivenRoute, lengths, runs_of
from export.survey.trace import LEVELS, UNKNOWN, Sighting, Trace, mark_bits

_SETTLED_WITHIN_FRAMES = 10
_WINDOW_S = 10.0
_CLEARLY_MOVING_M_PER_S = 2.0
_SPEEDS_AGREE_FACTOR = 1.5
_RULED_LINE_M_PER_S = 0.15  # No driver and no receiver holds a velocity as steady as this.
_DOUBTFUL_SHARE, _DOUBTFUL_WINDOWS = 0.1, 3
_WIDTH_SEARCH_FRAMES = 2000


def screen(trace: Trace) -> None:
    """Change the trace in place."""
    if not len(trace):
        return
    _drop_unsettled(trace)
    trace.sightings = [replace(one, width_m=_width_m(one, trace)) for one in trace.sightings]
    if (route := DrivenRoute(trace)).steps_m.any():
        _compare_speeds(route)


def _drop_unsettled(trace: Trace) -> None:
    """A high baseline looks like one long plume until the monitor has learnt it. That stretch was driven blind."""
    rule, background_ppm, known = trace.rule, trace.column("background_ppm"), np.flatnonzero(trace.level != UNKNOWN)
    low_s = np.cumsum(trace.level == LEVELS.index("low")) * trace.period_s
    for start, _ in runs_of(background_ppm[known] > rule.max_background_ppm):
        settled_ppm, row = background_ppm[known[start : start + _SETTLED_WITHIN_FRAMES]].max(), known[start]
        elevated = np.flatnonzero(trace.elevated[:row])
        clean_air = np.diff(low_s[np.r_[elevated, row]], prepend=-np.inf) > LONGEST_DROPOUT_S / 2
        elevated = elevated[np.flatnonzero(clean_air)[-1] :]
        false = elevated[background_ppm[elevated] < DROPOUT_SHARE * settled_ppm]
        if len(false):
            trace.level[false[0] : row] = UNKNOWN
            trace.sightings = [one for one in trace.sightings if not false[0] <= (one.peak_row or 0) <= false[-1]]


def _width_m(sighting: Sighting, trace: Trace) -> float:
    """Measure a plume at half its height, which for a low one is under the threshold."""
    plume, peak = sighting.plume, sighting.peak_row or 0
    first = max(peak - _WIDTH_SEARCH_FRAMES, 0)
    known = first + np.flatnonzero(trace.level[first : peak + _WIDTH_SEARCH_FRAMES] != UNKNOWN)
    ends = known[trace.column("ch4_ppm")[known] < plume.background_ppm + plume.enhancement_ppm / 2]
    inside = known[(known > ends[ends < peak].max(initial=-1)) & (known < ends[ends > peak].min(initial=len(trace)))]
    steps_s, speeds = np.diff(trace.clock_s[inside]), trace.column("speed_m_per_s")[inside[1:]]
    return float((steps_s * speeds)[(steps_s <= trace.longest_step_s) & (speeds >= PARKED_BELOW_M_PER_S)].sum())


def _compare_speeds(route: DrivenRoute) -> None:
    """Compare the reported speed with the track's. The track is blamed only where a logger ruled it across a gap."""
    trace, velocity = route.trace, route.velocity_m_per_s
    _, starts, window_of, fixes = np.unique(route.clock_s // _WINDOW_S, True, True, True)
    reported = np.add.reduceat(trace.column("speed_m_per_s")[route.rows], starts) / fixes
    tracked = np.add.reduceat(lengths(velocity), starts) / fixes
    moving = (np.maximum(reported, tracked) > _CLEARLY_MOVING_M_PER_S) & (fixes > 1)
    apart = moving & (np.maximum(reported, tracked) > _SPEEDS_AGREE_FACTOR * np.minimum(reported, tracked))
    if apart.sum() >= max(_DOUBTFUL_WINDOWS, _DOUBTFUL_SHARE * moving.sum()):
        share = apart.sum() / moving.sum()
        trace.doubts[f"The track disagrees with the speed on {share:.0%} of the drive"] = "doubtful"
    spread = lengths(np.maximum.reduceat(velocity, starts) - np.minimum.reduceat(velocity, starts))
    ruled = apart & (spread < _RULED_LINE_M_PER_S) & (reported > tracked) & (tracked > 2 * _RULED_LINE_M_PER_S)
    if ruled.any() and 2 * ruled.sum() < moving.sum():  # Where most of it disagrees, the speed is in another unit.
        made_up = np.zeros(len(trace), bool)
        made_up[route.rows] = np.convolve(ruled, np.ones(3))[1:-1].astype(bool)[window_of] & apart[window_of]
        trace.marks[made_up] |= mark_bits(("no_gps_fix",))
        trace.sightings = [_unplaced(one) if made_up[one.peak_row] else one for one in trace.sightings]


def _unplaced(sighting: Sighting) -> Sighting:
    marks = tuple(sorted({*sighting.plume.marks, "no_gps_fix"}))
    return replace(sighting, plume=msgspec.structs.replace(sighting.plume, lat=None, lon=None, marks=marks))
