"""A channel's recent readings, and how long each of them counts."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.frames import Floats
from firmware_bridge.timing import UsualPeriod

_MAX_AGE_PERIODS = 3
_LEAST_MAX_AGE_S = 0.5  # A port hands over fast signals in bunches.
_FIRST_MAX_AGE_S = 10.0
_GAPS_IN_USUAL_PERIOD = 5


class History:
    """The readings of channels that come together, in time order. Each counts until it is older than allowed."""

    def __init__(self, width: int, max_age_s: float | None = None) -> None:
        """With no `max_age_s`, a reading counts for a few of the periods that those before it have shown."""
        self._width, self._max_age_s = width, max_age_s
        # The first entry is a reading that never counts, for the times before any came.
        self._times_s, self._max_ages_s = array("d", [-math.inf]), array("d", [0.0])
        self._values = array("d", [math.nan] * width)
        self._period = UsualPeriod(_GAPS_IN_USUAL_PERIOD)

    def extend(self, times_s: Sequence[float], values: Floats) -> None:
        """Add readings, in order, that are no older than those held."""
        self._values.frombytes(values.tobytes())
        for time_s in times_s:
            self._max_ages_s.append(self._max_age_s or self._learn_max_age_s(time_s - self._times_s[-1]))
            self._times_s.append(time_s)

    def forget_before(self, time_s: float) -> None:
        """The last two readings before that time stay, since they may still count."""
        stop = max(bisect_left(self._times_s, time_s) - 2, 1)
        del self._times_s[1:stop], self._max_ages_s[1:stop], self._values[self._width : stop * self._width]

    def span_s(self) -> tuple[float, float]:
        return self._times_s[1], self._times_s[-1]

    def covers_any(self, times_s: Sequence[float | None]) -> bool:
        return not np.isnan(self.at(times_s)).all()

    def at(self, times_s: Sequence[float | None]) -> Floats:
        """The last reading at or before each time, or NaN where that is too old."""
        wanted_s = np.array(times_s, dtype=np.float64)
        return self._held(np.frombuffer(self._times_s).searchsorted(wanted_s, side="right") - 1, wanted_s)

    def fill(self, times_s: Floats, readings: Floats) -> Floats:
        """Take in rows of which only some hold a reading. Gives each row the last one that still counts."""
        self.forget_before(times_s[0])
        is_read = ~np.isnan(readings).all(axis=1)
        latest = len(self._times_s) - 1 + is_read.cumsum()  # The search goes by row, since rows may share a time.
        self.extend(times_s[is_read].tolist(), readings[is_read])
        return self._held(latest, times_s)

    def between(self, times_s: Floats, reach_s: float) -> tuple[Floats, Floats]:
        """For one channel: its value at each time, and the time after which it can no longer change.

        The last reading is held, unless the next came within `reach_s` and while the last still counted.
        """
        read_s, readings = np.append(self._times_s, [math.inf] * 2), np.append(self._values, [math.nan] * 2)
        latest = read_s.searchsorted(times_s, side="right") - 1
        held, age_s = self._held(latest, times_s), times_s - read_s[latest]
        last_chance_s = read_s[latest] + np.minimum(np.frombuffer(self._max_ages_s)[latest], reach_s)
        if len(rows := np.flatnonzero((read_s[latest + 1] <= last_chance_s) & (age_s > 0))):
            around = latest[rows] + np.arange(-1, 3)[:, None]
            near = (read_s[around] <= last_chance_s[rows]) & (read_s[around] >= read_s[around[1]] - reach_s)
            held[rows, 0] = _on_curve(read_s[around], np.where(near, readings[around], np.nan), times_s[rows])
        return held[:, 0], np.where(age_s > 0, np.minimum(read_s[latest + 2], last_chance_s), times_s)

    def _held(self, latest: NDArray[np.intp], times_s: Floats) -> Floats:
        age_s = times_s - np.frombuffer(self._times_s)[latest]
        values = np.frombuffer(self._values).reshape(-1, self._width)[latest]
        values[~(age_s <= np.frombuffer(self._max_ages_s)[latest])] = np.nan
        return values

    def _learn_max_age_s(self, gap_s: float) -> float:
        if 0 < gap_s < math.inf:
            self._period.append(gap_s)
        return max(_MAX_AGE_PERIODS * self._period.seconds, _LEAST_MAX_AGE_S) if self._period else _FIRST_MAX_AGE_S


def _on_curve(times_s: Floats, values: Floats, at_s: Floats) -> Floats:
    """Interpolate between the middle two of four readings. A line would cut the corners of a fast signal.

    It bends only as far as both ends agree, so a step or a spike never makes it overshoot.
    """
    with np.errstate(all="ignore"):
        slopes = np.diff(values, axis=0) / np.diff(times_s, axis=0)
        left, right = np.diff(slopes, axis=0) / (times_s[2:] - times_s[:2])
        size = np.minimum(abs(left + right) / 2, 2 * np.minimum(abs(left), abs(right)))
        bend = np.where(np.isfinite(left * right) & (left * right > 0), np.copysign(size, left), 0.0)
        on_curve: Floats = values[1] + (at_s - times_s[1]) * (slopes[1] + bend * (at_s - times_s[2]))
    return on_curve
