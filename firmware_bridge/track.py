"""Where the vehicle was, by time."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from firmware_bridge.channels import POSITION
from firmware_bridge.frames import Floats

MAX_POSITION_AGE_S = 5.0


class Track:
    """Rows of the `POSITION` channels in time order, from a GPS log or a live receiver."""

    def __init__(self) -> None:
        self._times_s = array("d")
        self._rows = array("d")

    def extend(self, times_s: Sequence[float], positions: Floats) -> None:
        """Add positions, in order, that are no older than those held."""
        self._times_s.extend(times_s)
        self._rows.frombytes(positions.tobytes())

    def forget_before(self, time_s: float) -> None:
        count = bisect_left(self._times_s, time_s)
        del self._times_s[:count], self._rows[: count * len(POSITION)]

    def at(self, times_s: Sequence[float | None]) -> Floats:
        """The last position at or before each time, or NaN where that is too old."""
        wanted_s = np.array(times_s, dtype=np.float64)
        if not self._times_s:
            return np.full((len(wanted_s), len(POSITION)), np.nan)
        known_s = np.frombuffer(self._times_s)
        latest = known_s.searchsorted(wanted_s, side="right") - 1
        positions: Floats = np.frombuffer(self._rows).reshape(-1, len(POSITION))[latest]
        positions[(latest < 0) | ~(wanted_s - known_s[latest] <= MAX_POSITION_AGE_S)] = np.nan
        return positions
