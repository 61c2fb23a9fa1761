"""When the compressor is charging, and whether it does so far more than it used to on this truck."""

from math import isnan
from typing import NamedTuple

import msgspec

from edge.monitors.air.records import Measurement, Moment

_TURN_KPA = 20.0  # A rise must be larger than the reading's flicker.
_LONGEST_STEP_S = 15.0  # A compressor at work lifts the pressure by one step of the reading within this.
_GOVERNOR_RANGE_KPA = 250.0  # This far below the highest pressure that a truck has held, any governor has cut in.


class Charge(NamedTuple):
    seconds: float
    """The compressor has charged for this long since the last count."""
    has_begun: bool


class Compressor:
    """Charging if the truck says so, or else while pressure rises from a trough to a peak or is far below its top."""

    def __init__(self) -> None:
        self._is_charging = False
        self._turn_kpa = self._counted_s = 0.0

    def step(self, now: Moment, highest_kpa: float, *, is_labouring: bool) -> Charge:
        kpa, was_charging, seconds = now.lowest_kpa, self._is_charging, 0.0
        if not now.step_s or not now.is_running:
            self._is_charging = False
        elif not isnan(now.compressor) or is_labouring or kpa < highest_kpa - _GOVERNOR_RANGE_KPA:
            self._is_charging = not now.compressor < 0.5
            seconds = now.step_s * self._is_charging
        elif kpa > self._turn_kpa + (0 if was_charging else _TURN_KPA):
            self._is_charging, seconds = True, min(now.at_s - self._counted_s, _LONGEST_STEP_S)
        elif kpa <= self._turn_kpa - (_TURN_KPA if was_charging else 0):
            self._is_charging = False
        else:
            return Charge(0.0, False)
        self._turn_kpa, self._counted_s = kpa, now.at_s
        return Charge(seconds, self._is_charging and not was_charging)


class Duty(msgspec.Struct):
    """The share of running time spent charging, for each 20 minutes, against the truck's first ten hours."""

    running_s: float = 0.0
    charging_s: float = 0.0
    usual_percents: list[float] = []

    WINDOW_S = 1200.0
    LEAST_WINDOWS, MOST_WINDOWS = 6, 30
    """The usual duty is learnt from this many windows. Learning then stops, or a slow leak would become usual."""
    HIGH_TIMES, HIGH_POINTS = 2.0, 25.0
    """The limit is the larger of these above the usual. Town driving alone can double the duty of the open road."""
    HIGHEST_LIMIT_PERCENT = 90.0

    def step(self, now: Moment, charge: Charge) -> Measurement | None:
        self.running_s += now.step_s * now.is_running
        self.charging_s += charge.seconds
        if self.running_s < self.WINDOW_S:
            return None
        percent, limit = round(min(100 * self.charging_s / self.running_s, 100.0), 1), self.HIGHEST_LIMIT_PERCENT
        self.running_s = self.charging_s = 0.0
        if len(self.usual_percents) >= self.LEAST_WINDOWS:
            from statistics import median  # The import brings `random` and `fractions`, which no other daemon needs.

            usual = median(self.usual_percents)
            limit = round(min(max(usual * self.HIGH_TIMES, usual + self.HIGH_POINTS), self.HIGHEST_LIMIT_PERCENT), 1)
        passed = percent <= limit
        if passed and len(self.usual_percents) < self.MOST_WINDOWS:
            self.usual_percents.append(percent)
        # One busy stretch, as at a loading dock, is no fault.
        return Measurement("compressor_duty", percent, limit, passed, is_in_doubt=not passed)
