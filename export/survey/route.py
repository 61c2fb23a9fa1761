"""Where a vehicle drove: how far, how much of it blind, and as lines to draw."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge.monitors.methane.location import MAX_SPEED_M_PER_S, PARKED_BELOW_M_PER_S
from edge.monitors.methane.verdict import Level
from export.survey.trace import LEVELS, UNKNOWN, Trace
from firmware_bridge.frames import Floats
from firmware_bridge.places import METRES_PER_DEGREE

_SPEED_OVER_S = 2.0  # Speed is taken over this long each side of a fix, so that GPS drift reads as standing still.
_LONGEST_DROPOUT_S = 600.0  # After a longer silence the survey had stopped, and the way driven was no part of it.
_MIN_SPACING_M = 2.0
_DECIMALS = 6  # Six decimals of a degree are about 10 cm.


def in_space_m(positions: ArrayLike) -> Floats:
    """Convert latitudes and longitudes to Earth-centred coordinates, in which distances hold anywhere."""
    north, east = np.radians(positions).reshape(-1, 2).T
    directions = np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    return np.asarray(math.degrees(METRES_PER_DEGREE) * directions)


def positions_of(points_m: Floats) -> Floats:
    """The reverse of `in_space_m`."""
    x, y, z = np.moveaxis(points_m, -1, 0)
    return np.asarray(np.degrees(np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)], axis=-1)))


def runs_of(flags: NDArray[np.bool_]) -> list[list[int]]:
    """The start and stop of each run of true flags."""
    runs: list[list[int]] = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return runs


def lengths(vectors: Floats) -> Floats:
    return np.asarray(np.linalg.norm(vectors, axis=-1))


class DrivenRoute:
    """A trace's trusted fixes, and the steps from each to the next. It is large, so it is made for each use."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.rows = np.flatnonzero(trace.placed)
        self._lat_lon = np.column_stack([trace.column("lat"), trace.column("lon")])[self.rows]
        self.points_m = in_space_m(self._lat_lon)
        clock_s = self.clock_s = trace.clock_s[self.rows]
        steps_s, steps_m = np.diff(clock_s), lengths(np.diff(self.points_m, axis=0))
        driven = (steps_s <= _LONGEST_DROPOUT_S) & (steps_m <= MAX_SPEED_M_PER_S * np.maximum(steps_s, 1.0))
        self._joined = driven & (steps_s <= trace.longest_step_s)
        self.velocity_m_per_s = self._velocities(clock_s)
        self.moving = lengths(self.velocity_m_per_s) >= PARKED_BELOW_M_PER_S
        self.steps_m = np.where(self._joined & (self.moving[:-1] | self.moving[1:]), steps_m, 0.0)
        """The length of each step on which the vehicle moved and the log ran, and 0 for the others."""
        self._gaps_m = np.where(driven & ~self._joined, steps_m, 0.0)

    def surveyed_steps(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Each step's length and whether it was blind. A gap counts as a straight line that was driven blind.

        A step that another analyser on the same car accounts for has no length.
        """
        steps_m, blind = self.steps_m + self._gaps_m, self.trace.blind[self.rows[1:]] | ~self._joined
        times_s = self.trace.start_s + (self.clock_s[:-1] + self.clock_s[1:]) / 2
        for other, comes_first in self.trace.companions:
            sees, ran = other.sees_at(times_s), (times_s > other.start_s) & (times_s < other.end_s)
            steps_m[sees | (blind & ran) if comes_first else sees & blind] = 0.0
        return steps_m, blind

    def along(
        self, steps_m: Floats, marks_m: Floats, side: Literal["left", "right"]
    ) -> tuple[NDArray[np.intp], Floats]:
        """The step and the point at each distance along the steps. `side` settles those that fall between two."""
        along_m = np.concatenate([[0.0], np.cumsum(steps_m)])
        steps = along_m.searchsorted(marks_m, side) - 1
        shares = ((marks_m - along_m[steps]) / steps_m[steps])[:, None]
        return steps, self.points_m[steps] * (1 - shares) + self.points_m[steps + 1] * shares

    def _velocities(self, clock_s: Floats) -> Floats:
        stretch = np.cumsum(np.concatenate([[0], ~self._joined]))[: len(clock_s)]
        first = np.maximum(clock_s.searchsorted(clock_s - _SPEED_OVER_S, "right") - 1, stretch.searchsorted(stretch))
        last = np.minimum(clock_s.searchsorted(clock_s + _SPEED_OVER_S), stretch.searchsorted(stretch, "right") - 1)
        elapsed_s = np.maximum(clock_s[last] - clock_s[first], 1e-3)
        return np.asarray((self.points_m[last] - self.points_m[first]) / elapsed_s[:, None])

    def lines(self, spacing_m: float = 0.0) -> Iterator[tuple[Level, Floats]]:
        """Yield lines of one level each, which bridge no gap. Points closer than `spacing_m` are left out."""
        trace = self.trace
        known = trace.level != UNKNOWN
        last_read = np.maximum.accumulate(np.where(known | trace.blind, np.arange(len(trace)), 0))
        step_levels = trace.level[last_read[self.rows[1:]]]
        lat_lon = self._lat_lon.round(_DECIMALS)
        milestones = np.concatenate([[0], np.cumsum(self.steps_m)]) // max(spacing_m, _MIN_SPACING_M)
        for index, level in enumerate(LEVELS):
            drawn = self._joined & (step_levels == index)
            for first, last in runs_of(drawn):
                between = first + 1 + np.flatnonzero(np.diff(milestones[first:last]))
                yield level, lat_lon[np.concatenate([[first], between, [last]])]
