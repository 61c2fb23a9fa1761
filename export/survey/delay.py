"""An inlet delay that was left out moves plumes on along the road, so that passes in opposite directions disagree."""

import math
from collections.abc import Iterator

import numpy as np

from export.survey.route import DrivenRoute, in_space_m, lengths
from firmware_bridge.frames import Floats

_STRONGEST_PLUMES = 400
_MIN_SPEED_M_PER_S = 3.0
_OPPOSITE_COSINE = -0.9
_SAME_STREET_M = 20.0
_MAX_DELAY_S = 20.0
_SAME_LEAK_AREA_FACTOR = 10.0
_MIN_PAIRS = 3
_MIN_WORTH_SAYING_S = 1.5
_MAX_MARGIN_SHARE = 0.5


def delay_advice(route: DrivenRoute) -> str | None:
    """Suggest another inlet delay, if several pairs of opposite passes agree on an error that matters."""
    plumes = sorted(_driven_plumes(route), key=lambda plume: -plume[0])[:_STRONGEST_PLUMES]
    delays_s = sorted(_paired_delays_s(*map(np.array, zip(*plumes, strict=True)))) if plumes else []
    if len(delays_s) < _MIN_PAIRS:
        return None
    # The margin is the sign test's 95% interval for the median, which a few pairs of unrelated plumes do not move.
    outside = max(int((len(delays_s) - 1.96 * math.sqrt(len(delays_s))) / 2), 0)
    extra_s = float(np.median(delays_s))
    margin_s = max(extra_s - delays_s[outside], delays_s[~outside] - extra_s)
    if abs(extra_s) < max(_MIN_WORTH_SAYING_S, margin_s / _MAX_MARGIN_SHARE):
        return None
    used_s, vehicle = route.trace.inlet_delay_s, route.trace.vehicle
    if used_s + extra_s <= -margin_s:  # No inlet has a negative delay, so the passes disagree for another reason.
        return None
    return f"{vehicle}: " * bool(vehicle) + (
        f"{len(delays_s)} pairs of passes in opposite directions agree best with an inlet delay of "
        f"{max(used_s + extra_s, 0):.1f} s (± {margin_s:.1f} s), and {used_s:g} s was used. "
        "Time a breath at the inlet to check, and give the delay with --inlet-delay."
    )


def _driven_plumes(route: DrivenRoute) -> Iterator[tuple[float, Floats, Floats]]:
    """Yield the area and place of each plume that was driven through, with the vehicle's velocity there."""
    for sighting in route.trace.sightings:
        if sighting.position and sighting.plume.area_ppm_m and sighting.peak_row is not None and len(route.rows):
            velocity = route.velocity_m_per_s[route.rows[:-1].searchsorted(sighting.peak_row)]
            if lengths(velocity) >= _MIN_SPEED_M_PER_S:
                yield sighting.plume.area_ppm_m, in_space_m(sighting.position)[0], velocity


def _paired_delays_s(areas_ppm_m: Floats, points_m: Floats, velocities: Floats) -> Iterator[float]:
    """From the strongest down, each plume is paired with the strongest that was met the other way on its street."""
    speeds = lengths(velocities)
    headings = velocities / speeds[:, None]
    free = np.ones(len(points_m), bool)
    for index, heading in enumerate(headings):
        offsets_m = points_m[index] - points_m
        ahead_m = offsets_m @ heading
        delays_s = ahead_m / (speeds[index] + speeds)
        opposite = (headings @ heading < _OPPOSITE_COSINE) & (np.abs(delays_s) <= _MAX_DELAY_S)
        same_street = lengths(offsets_m - ahead_m[:, None] * heading) <= _SAME_STREET_M
        partners = free & opposite & same_street & (areas_ppm_m * _SAME_LEAK_AREA_FACTOR >= areas_ppm_m[index])
        if free[index] and partners.any():
            free[[index, partners.argmax()]] = False
            yield float(delays_s[partners.argmax()])
