"""A driver's checks of the air brakes, each made only while the truck is in the state that it is meant for."""

import math
from collections import deque

import numpy as np

from edge.monitors.air.records import KPA_A_PSI, Measurement, Moment
from edge.scoring.facts import SourceFacts
from firmware_bridge.frames import Floats

NOISE_KPA = 10.0
"""J1939 gives pressures in steps of 8 kPa, and they flicker by one."""


class LeakDown:
    """The slope of a line through two minutes of pressure, with the engine off and the pedal left as it is."""

    WINDOW_S, SHORT_WINDOW_S = 120.0, 40.0
    SETTLING_S = 5.0
    """Pressure is given this long to settle after the engine stops or a brake is worked."""
    GROSS_LEAK_LIMITS = 5.0
    """A leak of this many times the limit is raised from the short window, as the tanks may not last the long one."""
    LEAST_START_KPA = 60 * KPA_A_PSI
    DOUBT_PSI_PER_MIN = 0.6
    """This is one step of the reading in a window. A figure that is no further over the limit must be found twice."""
    _TRY_EVERY_S = 5.0
    _LEAST_READINGS = 9
    _BEND = 0.1  # A leak slows as the tank empties, so it strays from the line by up to this share of its fall.

    def __init__(self, facts: SourceFacts) -> None:
        self._facts = facts
        self._moments: deque[Moment] = deque()
        self._brakes_held: bool | None = None
        self._parking_brake_set: bool | None = None
        self._settled_s = self._next_try_s = self._next_figure_s = -math.inf
        self._has_failed = False

    def limit(self, has_trailer: bool) -> float:
        return self._facts.max_leak_psi_per_min or (3.0 if has_trailer or self._facts.trailer else 2.0)

    def step(self, now: Moment) -> Measurement | None:
        moments, brakes_held = self._moments, now.is_braking if now.is_parked else None
        if (brakes_held, now.parking_brake_set) != (self._brakes_held, self._parking_brake_set) or not now.step_s:
            self._brakes_held, self._parking_brake_set = brakes_held, now.parking_brake_set
            self._settled_s = now.at_s + self.SETTLING_S
            self._next_figure_s, self._has_failed = -math.inf, False
            moments.clear()
        if brakes_held is None or now.at_s < self._settled_s:
            return None
        moments.append(now)
        while len(moments) > 1 and now.at_s - moments[1].at_s >= self.WINDOW_S:
            moments.popleft()
        if now.at_s < self._next_try_s:
            return None
        self._next_try_s = now.at_s + self._TRY_EVERY_S
        measured = self._over(self.WINDOW_S, -math.inf) or self._over(self.SHORT_WINDOW_S, self.GROSS_LEAK_LIMITS)
        # The window slides on between figures, so that a leak which starts is raised without waiting for the next.
        is_news = measured and not (measured.passed or measured.is_in_doubt or self._has_failed)
        if not measured or (now.at_s < self._next_figure_s and not is_news):
            return None
        self._next_figure_s, self._has_failed = now.at_s + self.WINDOW_S, not (measured.passed or measured.is_in_doubt)
        return measured

    def _over(self, window_s: float, least_limits: float) -> Measurement | None:
        """Measure the worst circuit over the last `window_s`, if its fall is even and passes that many limits."""
        last, limit = self._moments[-1], self.limit(self._moments[-1].has_trailer) + bool(self._brakes_held)
        if last.at_s - self._moments[0].at_s < window_s:
            return None
        moments = [moment for moment in self._moments if last.at_s - moment.at_s <= window_s]
        fall_kpa = max(kpa - last.pressures_kpa.get(name, kpa) for name, kpa in moments[0].pressures_kpa.items())
        if fall_kpa / KPA_A_PSI < least_limits * limit * window_s / 120:  # A fall of under half the limit needs no fit.
            return None
        measurements = []
        for circuit in last.pressures_kpa:
            readings = [(each.at_s, each.pressures_kpa[circuit]) for each in moments if circuit in each.pressures_kpa]
            if len(readings) >= max(self._LEAST_READINGS, len(moments) / 2):
                measurements.append(self._fitted(circuit, *np.array(readings).T, limit=limit))
        worst = max(filter(None, measurements), key=lambda measured: measured.value, default=None)
        # One circuit can fail the check, but a pass needs a figure for each.
        if worst and worst.value >= least_limits * limit and (all(measurements) or not worst.passed):
            seen = tuple(str(measured.circuit) for measured in measurements if measured)
            return worst._replace(parking_brake_set=self._parking_brake_set, circuits_seen=seen)
        return None

    def _fitted(self, circuit: str, times_s: Floats, kpa: Floats, *, limit: float) -> Measurement | None:
        """Fit a line, or return None if air was used or added. That shows as steps, and a leak as an even fall."""
        minutes = (times_s[2:-2] - times_s[0]) / 60
        kpa = np.median(np.lib.stride_tricks.sliding_window_view(kpa, 5), axis=1)  # A frame of zeros drops out.
        slope, start_kpa = np.polyfit(minutes, kpa, 1)
        fall_kpa, rate = -slope * minutes[-1], -slope / KPA_A_PSI
        is_even = np.abs(start_kpa + slope * minutes - kpa).max() <= max(NOISE_KPA, self._BEND * fall_kpa)
        if rate > limit:
            thirds = zip(np.array_split(minutes, 3), np.array_split(kpa, 3), strict=True)
            is_even &= all(len(x) < 2 or np.polyfit(x, y, 1)[0] < slope / 3 for x, y in thirds)
        if not is_even or fall_kpa < -2 * NOISE_KPA or (start_kpa < self.LEAST_START_KPA and rate <= limit):
            return None
        rate = round(max(0.0, float(rate)), 2)
        held, is_in_doubt = bool(self._brakes_held), limit < rate <= limit + self.DOUBT_PSI_PER_MIN
        return Measurement("leak_down", rate, limit, rate <= limit, circuit, float(start_kpa), held, is_in_doubt)


class BuildUp:
    """The time from 85 to 100 psi. If the limit passes first, the figure is what it would take at that pace."""

    FROM_KPA, TO_KPA = 85 * KPA_A_PSI, 100 * KPA_A_PSI
    OPERATING_RPM = 1000.0
    """A compressor is slow at idle, so there a truck can pass, but not fail."""
    _LOW_FOR_S = 3.0

    def __init__(self, facts: SourceFacts) -> None:
        self._limit_s = facts.max_build_up_s
        self._low_s = 0.0
        self._start: Moment | None = None
        self._turns = self._highest_kpa = 0.0

    def step(self, now: Moment) -> Measurement | None:
        if not now.engine_rpm > 0 or now.is_braking or not now.step_s:
            self._low_s, self._start = 0.0, None
        elif now.lowest_kpa < self.FROM_KPA:
            self._low_s += now.step_s * (now.lowest_kpa < self.FROM_KPA - NOISE_KPA)
            self._start = None
        elif self._start:
            return self._go_on(self._start, now)
        elif self._low_s >= self._LOW_FOR_S and now.lowest_kpa < (self.FROM_KPA + self.TO_KPA) / 2:
            self._start, self._turns, self._highest_kpa = now, 0.0, now.lowest_kpa
        else:
            self._low_s = 0.0
        return None

    def _go_on(self, start: Moment, now: Moment) -> Measurement | None:
        self._turns += now.engine_rpm * now.step_s
        self._highest_kpa = max(self._highest_kpa, now.lowest_kpa)
        took_s, was_used = now.at_s - start.at_s, now.lowest_kpa < self._highest_kpa - NOISE_KPA
        if not was_used and now.lowest_kpa < self.TO_KPA and took_s < self._limit_s:
            return None
        self._low_s, self._start = 0.0, None
        share = max(now.lowest_kpa - start.lowest_kpa, NOISE_KPA) / (self.TO_KPA - self.FROM_KPA)
        value = round(took_s / share, 1)
        if was_used or (value > self._limit_s and self._turns / took_s < self.OPERATING_RPM):
            return None
        return Measurement("build_up", value, self._limit_s, value <= self._limit_s)


class LowPressure:
    """It fails while the truck moves on too little air, and passes once there is clearly enough."""

    FOR_S = 3.0
    _ENOUGH = 1.1

    def __init__(self, facts: SourceFacts) -> None:
        self._limit_psi = facts.min_air_psi
        self._is_low: bool | None = None
        self._since_s = 0.0

    def step(self, now: Moment) -> Measurement | None:
        psi, is_low = now.lowest_kpa / KPA_A_PSI, None
        if psi < self._limit_psi and now.is_moving:
            is_low = True
        elif psi >= self._limit_psi * self._ENOUGH:
            is_low = False
        if is_low != self._is_low or not now.step_s:
            self._is_low, self._since_s = is_low, now.at_s
        if is_low is None or now.at_s - self._since_s < self.FOR_S:
            return None
        circuit = min(now.pressures_kpa, key=now.pressures_kpa.__getitem__)
        return Measurement(
            "low_pressure", round(psi, 1), self._limit_psi, not is_low, circuit, circuits_seen=(*now.pressures_kpa,)
        )
