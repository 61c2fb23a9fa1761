"""Counters for each trip, in the manner of those that a Scania truck keeps. An APS model can learn from them."""

from bisect import bisect_right
from itertools import pairwise
from math import isnan

import msgspec

from edge.monitors.air.compressor import Charge
from edge.monitors.air.records import Measurement, Moment

ENDS_AFTER_S = 60.0
"""With the engine off and the truck standing. A shorter stop is part of the trip."""
SHORTEST_S = 300.0
"""A shorter leg holds too few charges to say anything, so it is counted together with the next."""

_BANDS_KPA = (400, 600, 700, 800, 900, 1000, 1100)
_BANDS = (
    f"time_under_{_BANDS_KPA[0]}kpa_percent",
    *(f"time_{low}_to_{high}kpa_percent" for low, high in pairwise(_BANDS_KPA)),
    f"time_over_{_BANDS_KPA[-1]}kpa_percent",
)
COUNTERS = (
    "trip_minutes",
    "mean_speed_kmh",
    "brakings_an_hour",
    "charges_an_hour",
    "charge_seconds",
    "duty_percent",
    "start_kpa",
    "lowest_kpa",
    "leak_down_psi_a_minute",
    "build_up_seconds",
    *_BANDS,
)
"""Each names its unit. They are shares and rates, so that a long trip does not look like a fault."""


class Trip(msgspec.Struct):
    """A trip counts from the end of the last, so that a leak-down check made while parked belongs to the next drive."""

    running_s: float = 0.0
    stopped_s: float = 0.0
    distance_km: float | None = None
    brakings: int = 0
    was_braking: bool = False
    charges: int = 0
    charging_s: float = 0.0
    start_kpa: float | None = None
    lowest_kpa: float | None = None
    leak_down: float | None = None
    build_up_s: float | None = None
    bands_s: dict[int, float] = {}

    def step(self, now: Moment, charge: Charge, steady_kpa: float) -> None:
        if not now.is_running:
            self.stopped_s += now.step_s * bool(self.running_s)
            return
        self.running_s, self.stopped_s = self.running_s + now.step_s, 0.0
        if not isnan(now.speed_kmh):
            self.distance_km = (self.distance_km or 0) + now.speed_kmh * now.step_s / 3600
        self.brakings += now.is_braking and not self.was_braking
        self.was_braking = now.is_braking
        self.charges += charge.has_begun
        self.charging_s += charge.seconds
        self.start_kpa = steady_kpa if self.start_kpa is None else self.start_kpa
        self.lowest_kpa = steady_kpa if self.lowest_kpa is None else min(self.lowest_kpa, steady_kpa)
        band = bisect_right(_BANDS_KPA, now.lowest_kpa)
        self.bands_s[band] = self.bands_s.get(band, 0.0) + now.step_s

    def record(self, measured: Measurement) -> None:
        if measured.rule == "leak_down" and not measured.brakes_held:
            self.leak_down = max(self.leak_down or 0.0, measured.value)
        elif measured.rule == "build_up":
            self.build_up_s = measured.value

    def counters(self) -> dict[str, float | None]:
        hours = self.running_s / 3600
        values = (
            60 * hours,
            None if self.distance_km is None else self.distance_km / hours,
            self.brakings / hours,
            self.charges / hours,
            self.charging_s / self.charges if self.charges else None,
            min(100 * self.charging_s / self.running_s, 100.0),
            self.start_kpa,
            self.lowest_kpa,
            self.leak_down,
            self.build_up_s,
            *(100 * self.bands_s.get(band, 0.0) / self.running_s for band in range(len(_BANDS))),
        )
        return {name: value and round(value, 2) for name, value in zip(COUNTERS, values, strict=True)}
