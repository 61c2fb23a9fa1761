"""Runs of elevated frames, as `plume_started` and `plume` events."""

import math
from typing import Any

import msgspec

from edge.monitors.methane import emission
from edge.monitors.methane.location import PARKED_BELOW_M_PER_S
from edge.monitors.methane.origin import Origin, Signature
from edge.monitors.methane.verdict import Level, Marks, MethaneVerdict
from edge.scoring.alarms import Finding

WIDEST_LEAK_M = 160.0
"""A wider rise is an area source, such as a landfill or a farm (Maazallahi and others 2020)."""
_PURE_METHANE_PPM = 1e6  # Only damage reads higher, and it would overflow the size formulas.
_PASS_AGAIN = "Pass again to verify it"


class PlumeStarted(Finding, kw_only=True):
    """Sent at a plume's first frame, and again if it reaches `high`."""

    closing_event = "plume"
    event: str = "plume_started"
    start: float | None
    level: Level
    max_ch4_ppm: float
    enhancement_ppm: float
    background_ppm: float
    lat: float | None
    lon: float | None
    marks: Marks
    ch4_column: str

    def __post_init__(self) -> None:
        """A survey meets many plumes a day, so none is urgent."""
        if self.level == "high":
            self.severity, self.title, self.advice = "service", "Methane is high", "Pass again, and send a crew to look"
        else:
            self.severity, self.title, self.advice = "note", "Methane is above its background", _PASS_AGAIN

    @property
    def wants_clip(self) -> bool:
        return self.phase != "close" and self.level == "high"

    def describe(self) -> str:
        return f"plume started: {self.level}, {self.max_ch4_ppm:.2f} ppm"


class Plume(PlumeStarted, kw_only=True):
    """A whole plume, under the id of its `plume_started`."""

    event: str = "plume"
    end: float | None
    peak_time: float | None = None
    emission_l_per_min: float | None = None
    """This rate comes from the peak's height."""
    area_ppm_m: float | None = None
    area_emission_l_per_min: float | None = None
    size: str | None = None
    origin: Origin | None = None
    ethane_percent: float | None = None
    """The slope of ethane on methane."""
    ethane_uncertainty_percent: float | None = None
    note: str
    """How far to trust the size, or why there is none."""

    def describe(self) -> str:
        rate = self.area_emission_l_per_min or self.emission_l_per_min
        basis = "its area" if self.area_emission_l_per_min else "its height alone"
        size = "" if rate is None else f"about {emission.rough_text(rate)} L/min, from {basis}; "
        peak = f"{self.max_ch4_ppm:.2f} ppm {self.ch4_column}, {self.enhancement_ppm:.2f} above background"
        marks = f" [{', '.join(self.marks)}]" if self.marks else ""
        origin = f", origin {self.origin}" if self.origin else ""
        return f"plume: {self.level}, {peak}{origin} ({size}{self.note}){marks}"


class OpenPlume(msgspec.Struct, kw_only=True):
    """All that is kept of a plume, however long it lasts."""

    start: float | None
    end: float | None = None
    peak_time: float | None = None
    level: Level = "low"
    max_ch4_ppm: float = 0.0
    background_ppm: float = 0.0
    lat: float | None = None
    lon: float | None = None
    placed_ppm: float = 0.0
    """The highest reading that had a position."""
    marks: Marks = ()
    ch4_column: str = "CH4"
    speed_m_per_s: float | None = None
    area_ppm_m: float | None = 0.0
    last_elevated_s: float = -math.inf
    signature: Signature = Signature()

    def add(self, verdict: MethaneVerdict, time_s: float | None, step_s: float) -> None:
        speed = verdict.speed_m_per_s
        ppm, background_ppm = min(verdict.ch4_ppm or 0.0, _PURE_METHANE_PPM), verdict.background_ppm or 0.0
        self.end = time_s
        if self.level != "high":
            self.level = verdict.level
        if speed is not None and (ppm > self.max_ch4_ppm or self.speed_m_per_s is None):
            self.speed_m_per_s = speed
        if ppm > self.max_ch4_ppm:
            self.max_ch4_ppm, self.background_ppm, self.peak_time = ppm, background_ppm, time_s
            self.ch4_column = verdict.ch4_column
        if verdict.lat is not None and ppm > self.placed_ppm:
            self.lat, self.lon, self.placed_ppm = verdict.lat, verdict.lon, ppm
        speed = self.speed_m_per_s if speed is None else speed
        if speed is None:
            self.area_ppm_m = None
        elif self.area_ppm_m is not None and speed >= PARKED_BELOW_M_PER_S:  # A long stop's wander would add up.
            self.area_ppm_m += (ppm - background_ppm) * speed * step_s
        if verdict.marks:
            self.marks = tuple(sorted({*self.marks, *verdict.marks}))

    def so_far(self) -> dict[str, Any]:
        shared = ("start", "level", "max_ch4_ppm", "background_ppm", "lat", "lon", "marks", "ch4_column")
        enhancement_ppm = self.max_ch4_ppm - self.background_ppm
        return {name: getattr(self, name) for name in shared} | {"enhancement_ppm": enhancement_ppm}

    def closed(self) -> Plume:
        fields = self.so_far() | self.signature._asdict()
        plume = Plume(**fields, end=self.end, peak_time=self.peak_time, note="no size: parked")
        if self.speed_m_per_s is not None and self.speed_m_per_s < PARKED_BELOW_M_PER_S:
            return plume
        plume.note = "one pass can be off by a factor of ten"
        if self.speed_m_per_s is None:
            plume.note = f"only if the vehicle was moving, which is not known; {plume.note}"
        plume.emission_l_per_min = emission.emission_from_peak_l_per_min(plume.enhancement_ppm)
        plume.size = emission.size_class(plume.emission_l_per_min)
        if self.area_ppm_m:
            plume.area_ppm_m = self.area_ppm_m
            plume.area_emission_l_per_min = emission.emission_from_area_l_per_min(self.area_ppm_m)
            if self.area_ppm_m > WIDEST_LEAK_M * plume.enhancement_ppm:
                plume.note = "too wide for a street leak, so these rates do not hold"
        return plume
