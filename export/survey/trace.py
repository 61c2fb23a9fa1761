"""One drive of one analyser: its scored frames as columns, and its plumes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from edge.monitors.methane.level import LevelRule
from edge.monitors.methane.plumes import WIDEST_LEAK_M, Plume
from edge.monitors.methane.verdict import Level, Mark, Marks
from export.times import calendar_time
from firmware_bridge.frames import Floats

LEVELS: tuple[Level, ...] = get_args(Level)
MARKS: tuple[Mark, ...] = get_args(Mark)
GPS_MARKS: tuple[Mark, ...] = ("no_gps_fix", "gps_jump", "gps_frozen")
UNKNOWN = LEVELS.index("unknown")
Quality = Literal["good", "doubtful", "unusable"]
QUALITIES: tuple[Quality, ...] = get_args(Quality)
NUMBERS = np.dtype([("lat", "f8"), ("lon", "f8"), ("ch4_ppm", "f8"), ("background_ppm", "f8"), ("speed_m_per_s", "f8")])

_MIN_GAP_S = 5.0
_GAP_PERIODS = 3.0


@dataclass(frozen=True)
class Sighting:
    plume: Plume
    vehicle: str | None
    peak_row: int | None
    """The plume peaked at this row of its trace. The row is None if a journal no longer holds the frames."""
    width_m: float = 0.0
    """The plume's width at half its height, where its frames show that."""

    @property
    def is_area_source(self) -> bool:
        return max(self.width_m, (self.plume.area_ppm_m or 0.0) / self.plume.enhancement_ppm) > WIDEST_LEAK_M

    @property
    def seen_by(self) -> str:
        return self.vehicle or self.plume.source or ""

    @property
    def moving(self) -> bool:
        return self.plume.emission_l_per_min is not None

    @property
    def position(self) -> tuple[float, float] | None:
        lat, lon = self.plume.lat, self.plume.lon
        return None if lat is None or lon is None else (lat, lon - 360 if lon > 180 else lon)


@dataclass(eq=False)
class Trace:
    """Each array has an entry for each frame, which is NaN where the frame lacks that value.

    A survey may have millions of frames, so the masks that follow from these arrays are not kept.
    """

    vehicle: str | None
    start_s: float
    """The time of the first frame, or NaN."""
    clock_s: Floats
    """Seconds since the first frame. Frames without times count a second each."""
    read_numbers: Callable[[], NDArray[np.void]]
    """This reads each frame's `NUMBERS`, which are kept on disk to save memory."""
    level: NDArray[np.uint8]
    """Indices into `LEVELS`."""
    marks: NDArray[np.uint16]
    """A bit for each of `MARKS`."""
    sightings: list[Sighting]
    rule: LevelRule = field(default_factory=LevelRule)
    inlet_delay_s: float = 0.0
    analyser: str = ""
    """The drives of one analyser on one vehicle share this name."""
    sources: tuple[str, ...] = ()
    doubts: dict[str, Quality] = field(default_factory=dict)
    """Each reason to doubt the drive, with the quality that it leaves."""
    companions: list[tuple["Trace", bool]] = field(default_factory=list, repr=False)
    """The other analysers on the same car, each with whether it comes before this one in the survey."""

    @classmethod
    def without_frames(cls, vehicle: str, plumes: Iterable[Plume]) -> "Trace":
        sightings = [Sighting(plume, vehicle, peak_row=None) for plume in plumes]
        codes = np.empty(0, np.uint8), np.empty(0, np.uint16)
        return cls(vehicle, np.nan, np.empty(0), lambda: np.empty(0, NUMBERS), *codes, sightings)

    def column(self, name: str) -> Floats:
        return self.read_numbers()[name]

    def __len__(self) -> int:
        return len(self.clock_s)

    @property
    def end_s(self) -> float:
        return self.start_s + float(self.clock_s[-1])

    def time_at(self, row: int) -> float | None:
        """The time of a frame, if the log has dates."""
        return calendar_time(self.start_s + float(self.clock_s[row]))

    def marked(self, *marks: Mark) -> NDArray[np.bool_]:
        return np.asarray(self.marks & mark_bits(marks) > 0)

    @property
    def quality(self) -> Quality:
        return max(self.doubts.values(), key=QUALITIES.index, default="good")

    @property
    def threshold(self) -> float:
        """The share of the background by which CH4 had to rise to make a plume."""
        return self.rule.medium_ratio - 1

    @property
    def placed(self) -> NDArray[np.bool_]:
        """The frames whose position can be trusted."""
        return np.isfinite(self.column("lat")) & ~self.marked(*GPS_MARKS)

    @property
    def elevated(self) -> NDArray[np.bool_]:
        return np.asarray((self.level == LEVELS.index("medium")) | (self.level == LEVELS.index("high")))

    @cached_property
    def period_s(self) -> float:
        steps_s = np.diff(self.clock_s)
        return float(np.median(steps_s[steps_s > 0])) if steps_s.any() else 1.0

    @property
    def longest_step_s(self) -> float:
        """The longest usual time between frames. Any longer step is a gap in the log."""
        return max(_MIN_GAP_S, _GAP_PERIODS * self.period_s)

    @property
    def blind(self) -> NDArray[np.bool_]:
        """The frames with no level, but for those that merely fall between two of the analyser's readings."""
        unknown = self.level == UNKNOWN
        known_s = np.concatenate([[-np.inf], self.clock_s[~unknown], [np.inf]])
        return np.asarray(unknown & (np.diff(known_s)[np.cumsum(~unknown)] > self.longest_step_s))

    def sees_at(self, times_s: Floats) -> NDArray[np.bool_]:
        """Whether the analyser had both a level and a position at each of these times."""
        seeing_s = np.concatenate([[-np.inf], self.start_s + self.clock_s[self.placed & ~self.blind], [np.inf]])
        return np.asarray(np.diff(seeing_s)[seeing_s.searchsorted(times_s) - 1] <= self.longest_step_s)


def mark_bits(marks: Marks) -> int:
    return sum(1 << MARKS.index(mark) for mark in marks)
