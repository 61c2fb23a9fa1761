"""One analyser's scored frames, as columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from edge.monitors.methane.plumes import Plume
from edge.monitors.methane.verdict import Level, Mark
from firmware_bridge.frames import Floats

LEVELS: tuple[Level, ...] = get_args(Level)
MARKS: tuple[Mark, ...] = get_args(Mark)
GPS_MARKS: tuple[Mark, ...] = ("no_gps_fix", "gps_jump", "gps_frozen")

_MIN_GAP_S = 5.0
_GAP_PERIODS = 3.0
_STEP_BACK_S = 86_400.0


@dataclass(frozen=True)
class Sighting:
    plume: Plume
    vehicle: str | None
    peak_row: int | None
    """The plume peaked at this row of its trace. The row is None if a journal no longer holds the frames."""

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


@dataclass(frozen=True)
class Trace:
    """Each array has an entry for each frame, which is NaN where the frame lacks that value."""

    vehicle: str | None
    time_s: Floats
    lat: Floats
    lon: Floats
    ch4_ppm: Floats
    background_ppm: Floats
    level: NDArray[np.uint8]
    """Indices into `LEVELS`."""
    marks: NDArray[np.uint8]
    """A bit for each of `MARKS`."""
    sightings: list[Sighting]
    threshold: float = 0.0
    """The share of the background by which CH4 had to rise to make a plume."""
    inlet_delay_s: float = 0.0
    sources: tuple[str, ...] = ()

    @classmethod
    def without_frames(cls, vehicle: str, plumes: Iterable[Plume]) -> "Trace":
        sightings = [Sighting(plume, vehicle, peak_row=None) for plume in plumes]
        none, no_codes = np.empty(0), np.empty(0, np.uint8)
        return cls(vehicle, none, none, none, none, none, no_codes, no_codes, sightings)

    def __len__(self) -> int:
        return len(self.time_s)

    def marked(self, *marks: Mark, rows: slice = slice(None)) -> NDArray[np.bool_]:
        return np.asarray(self.marks[rows] & sum(1 << MARKS.index(mark) for mark in marks) > 0)

    @cached_property
    def placed(self) -> NDArray[np.bool_]:
        """The frames whose position can be trusted."""
        return np.isfinite(self.lat) & ~self.marked(*GPS_MARKS)

    @cached_property
    def elevated(self) -> NDArray[np.bool_]:
        return np.isin(self.level, (LEVELS.index("medium"), LEVELS.index("high")))

    @cached_property
    def steps_s(self) -> Floats:
        """The time from each frame to the next. Frames without times count a second each."""
        return np.nan_to_num(np.diff(self.time_s), nan=1.0)

    @cached_property
    def clock_s(self) -> Floats:
        """Seconds since the first frame, where a step back counts as a long gap."""
        return np.concatenate([[0.0], np.cumsum(np.where(self.steps_s < 0, _STEP_BACK_S, self.steps_s))])[: len(self)]

    @cached_property
    def longest_step_s(self) -> float:
        """The longest usual time between frames. Any longer step is a gap in the log."""
        forward_s = self.steps_s[self.steps_s > 0]
        return max(_MIN_GAP_S, _GAP_PERIODS * float(np.median(forward_s)) if len(forward_s) else 0.0)

    @cached_property
    def blind(self) -> NDArray[np.bool_]:
        """The frames with no level, but for those that merely fall between two of the analyser's readings."""
        unknown = self.level == LEVELS.index("unknown")
        known_s = np.concatenate([[-np.inf], self.clock_s[~unknown], [np.inf]])
        return np.asarray(unknown & (np.diff(known_s)[np.cumsum(~unknown)] > self.longest_step_s))
