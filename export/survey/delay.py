"""An inlet delay that was left out moves plumes on along the road, so that passes in opposite directions disagree."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from export.survey.route import DrivenRoute, lengths
from export.survey.trace import Trace
from firmware_bridge.frames import Floats

_STRONGEST_PLUMES = 400
_MIN_SPEED_M_PER_S = 3.0
_OPPOSITE_COSINE = -0.9
_SAME_STREET_M = 20.0
_MAX_DELAY_S, _TRIED_EVERY_S = 60.0, 4.0
_SAME_LEAK_AREA_FACTOR = 10.0
_MIN_PAIRS = 3
_AS_GOOD_SHARE = 0.9
_MIN_WORTH_SAYING_S = 1.5
_MAX_MARGIN_SHARE = 0.5


def delay_advice(drives: Sequence[Trace]) -> str | None:
    """Suggest another inlet delay for one analyser, if pairs of opposite passes agree on an error that matters.

    The vehicle may turn a corner within a long delay, so the plumes are moved along the track by each delay in turn.
    """
    used_s, vehicle = drives[0].inlet_delay_s, drives[0].vehicle
    tries_back, tries_on = math.ceil(used_s / _TRIED_EVERY_S), (_MAX_DELAY_S - used_s) / _TRIED_EVERY_S
    shifts_s = _TRIED_EVERY_S * np.arange(-tries_back, tries_on + 1)
    shifts_s = np.array(sorted(shifts_s, key=abs))  # Of equally good delays, the one nearest to that in use wins.
    areas_ppm_m = sorted(one.plume.area_ppm_m or 0.0 for trace in drives for one in trace.sightings)
    least_ppm_m = min(areas_ppm_m[-_STRONGEST_PLUMES:], default=0)
    plumes = [each for trace in drives for each in _moved(trace, shifts_s, least_ppm_m)]
    if not (plumes := sorted(plumes, key=lambda plume: -plume[0])[:_STRONGEST_PLUMES]):
        return None
    areas, points_m, velocities = map(np.array, zip(*plumes, strict=True))
    tries = [
        sorted(shift_s + delay_s for delay_s in _paired_delays_s(areas, points_m[:, at], velocities[:, at]))
        for at, shift_s in enumerate(shifts_s)
    ]
    delays_s = next(pairs for pairs in tries if len(pairs) >= _AS_GOOD_SHARE * max(map(len, tries)))
    if len(delays_s) < _MIN_PAIRS:
        return None
    # The margin is the sign test's 95% interval for the median, which a few pairs of unrelated plumes do not move.
    outside = max(int((len(delays_s) - 1.96 * math.sqrt(len(delays_s))) / 2), 0)
    extra_s = float(np.median(delays_s))
    margin_s = max(extra_s - delays_s[outside], delays_s[~outside] - extra_s)
    if abs(extra_s) < max(_MIN_WORTH_SAYING_S, margin_s / _MAX_MARGIN_SHARE):
        return None
    if used_s + extra_s <= -margin_s:  # No inlet has a negative delay, so the passes disagree for another reason.
        return None
    return (
        f"{vehicle or drives[0].sources[0]}: {len(delays_s)} pairs of passes in opposite directions agree best with an "
        f"inlet delay of {max(used_s + extra_s, 0):.1f} s (± {margin_s:.1f} s), and {used_s:g} s was used. "
        "Time a breath at the inlet to check, and give the delay with --inlet-delay."
    )


def _moved(trace: Trace, shifts_s: Floats, least_ppm_m: float) -> Iterator[tuple[float, Floats, Floats]]:
    """Yield each plume's area, with the vehicle's place and velocity at each of these times before its peak."""
    plumes = [(area, one.peak_row) for one in trace.sightings if (area := one.plume.area_ppm_m) and area >= least_ppm_m]
    if not plumes or not (route := DrivenRoute(trace)).steps_m.any():
        return
    for area_ppm_m, peak_row in plumes:
        times_s = trace.clock_s[peak_row] - shifts_s
        fixes = route.clock_s[:-1].searchsorted(times_s)
        early_s = (route.clock_s[fixes] - times_s)[:, None]
        velocity = np.where(np.abs(early_s) <= trace.longest_step_s, route.velocity_m_per_s[fixes], 0.0)
        yield area_ppm_m, route.points_m[fixes] - early_s * velocity, velocity


def _paired_delays_s(areas_ppm_m: Floats, points_m: Floats, velocities: Floats) -> Iterator[float]:
    """From the strongest down, each plume is paired with the strongest that was met the other way on its street."""
    free = lengths(velocities) >= _MIN_SPEED_M_PER_S
    speeds = np.maximum(lengths(velocities), _MIN_SPEED_M_PER_S)
    headings = velocities / speeds[:, None]
    for index, heading in enumerate(headings):
        if not free[index]:
            continue
        offsets_m = points_m[index] - points_m
        ahead_m = offsets_m @ heading
        delays_s = ahead_m / (speeds[index] + speeds)
        opposite = (headings @ heading < _OPPOSITE_COSINE) & (np.abs(delays_s) <= _TRIED_EVERY_S)
        same_street = lengths(offsets_m - ahead_m[:, None] * heading) <= _SAME_STREET_M
        partners = free & opposite & same_street & (areas_ppm_m * _SAME_LEAK_AREA_FACTOR >= areas_ppm_m[index])
        if partners.any():
            free[[index, partners.argmax()]] = False
            yield float(delays_s[partners.argmax()])
