"""Leak-down across a stop: the fall from the last reading before the key was turned to the first one after."""

import math

import msgspec

from edge.monitors.air.checks import LeakDown
from edge.monitors.air.records import KPA_A_PSI, Measurement, Moment

SHORTEST_STOP_S, LONGEST_STOP_S = 180.0, 12 * 3600.0
"""A gateway's clock that stood still while it was off shows less than the first, so it gives no figure."""
_COOLING_SHARE, _STEP_KPA = 0.05, 8.0
_EMPTY_KPA = 200.0
_SURE_FROM_LIMITS = 1.5


class LastSeen(msgspec.Struct, frozen=True):
    time_s: float
    pressures_kpa: dict[str, float]
    is_parked: bool
    parking_brake_set: bool | None
    has_trailer: bool


def last_seen(now: Moment, time_s: float | None) -> LastSeen | None:
    """Air that is used on the move, or held under the pedal, says nothing about a leak."""
    if time_s is None or now.speed_kmh >= 1 or now.is_braking:
        return None
    return LastSeen(time_s, now.pressures_kpa, now.is_parked, now.parking_brake_set, now.has_trailer)


def across_stop(before: LastSeen, now: Moment, time_s: float, limit: float) -> Measurement | None:
    """A leak slows as the tanks empty, so its mean rate can fail the check, and only its first rate can pass it."""
    minutes = (time_s - before.time_s) / 60
    circuits = [each for each in before.pressures_kpa if each in now.pressures_kpa]
    is_a_stop = (before.is_parked or now.is_parked) and not now.speed_kmh >= 1
    if not (circuits and is_a_stop and SHORTEST_STOP_S <= 60 * minutes <= LONGEST_STOP_S):
        return None
    circuit = max(circuits, key=lambda each: before.pressures_kpa[each] - now.pressures_kpa[each])
    from_kpa, to_kpa = before.pressures_kpa[circuit], now.pressures_kpa[circuit]
    least = (from_kpa * (1 - _COOLING_SHARE) - _STEP_KPA - to_kpa) / KPA_A_PSI / minutes
    mean = round(max(from_kpa - to_kpa, 0) / KPA_A_PSI / minutes, 2)
    common = Measurement(
        "leak_down", mean, limit, False, circuit, from_kpa, False, False, before.parking_brake_set, (*circuits,)
    )
    if least > limit:  # Tanks may have been drained on purpose, or air used with the key off.
        return common._replace(is_in_doubt=to_kpa < _EMPTY_KPA or least < _SURE_FROM_LIMITS * limit)
    # The compressor may have been at work before the first reading, unless the engine is still off.
    if not now.is_parked or to_kpa < _EMPTY_KPA or from_kpa < LeakDown.LEAST_START_KPA:
        return None
    first = round(from_kpa * max(math.log(from_kpa / to_kpa), 0) / KPA_A_PSI / minutes, 2)
    return common._replace(value=first, passed=True) if first <= limit else None
