"""What the methane monitor says about a frame."""

from typing import Literal

from edge.scoring.records import Verdict

Level = Literal["low", "medium", "high", "unknown"]
FOE_LEVELS: tuple[Level, ...] = ("low", "medium", "high")
"""The F-OE classes, in the order of a graph's scores."""
LEVEL_COLOURS = {"low": "#2b7bba", "medium": "#e69f00", "high": "#c81e3a", "unknown": "#8b8f98"}
"""For reports and maps. They stay apart under colour blindness."""

Mark = Literal[
    "instrument_status", "set_point", "ch4_frozen", "ch4_dropout", "high_baseline",
    "no_gps_fix", "gps_jump", "gps_frozen", "bad_speed",
]  # fmt: skip
Marks = tuple[Mark, ...]
"""Reasons to doubt a frame or a plume. They never hide one."""


class MethaneVerdict(Verdict):
    level: Level
    ch4_ppm: float | None
    background_ppm: float | None
    foe_level: Level | None
    lat: float | None = None
    """With `lon`, where this frame's air was drawn in: the vehicle's position one inlet delay ago."""
    lon: float | None = None
    marks: Marks = ()
    reason: str | None = None
    """Why the level is unknown."""
    ch4_column: str = "CH4"
    speed_m_per_s: float | None = None
    """The vehicle's speed where the air was drawn in."""
    vehicle_lat: float | None = None
    """With `vehicle_lon`, where the vehicle is now. They are given only with an inlet delay."""
    vehicle_lon: float | None = None

    @property
    def alarm(self) -> bool | None:
        return None if self.level == "unknown" else self.level != "low"
