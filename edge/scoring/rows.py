"""Frames that each hold only some channels, made into whole rows. Wherever blocks are cut, the rows are the same."""

import math
from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np

from edge.scoring.history import History
from firmware_bridge.frames import Floats

DEFAULT_PERIOD_S = 1.0
MAX_WAIT_S = 5.0
"""How long a row waits for a channel's next reading, unless two periods are longer. A slower channel is held."""
_TIME_DIGITS = 6  # Rounding makes a stamp on a multiple of the period equal that multiple.


class Rows(msgspec.Struct, gc=False):
    values: Floats
    time_s: Sequence[float | None]
    clock_s: Sequence[float]
    frames: list[int] | None = None
    """For each row, the frame of the block that completed it. None where each frame is a row."""


class HeldRows:
    """A row for each frame that holds a reading, with the last reading of each other channel. No row is delayed."""

    def __init__(self, makes_row: Sequence[bool]) -> None:
        self._makes_row = np.array(makes_row)
        self._histories = [History(1) for _ in makes_row]

    def take(self, frames: Rows) -> Rows:
        values, clock_s = frames.values, np.array(frames.clock_s)
        is_read = ~np.isnan(values[:, self._makes_row]).all(axis=1)
        for slot, history in enumerate(self._histories):
            values[:, slot, None] = history.fill(clock_s, values[:, slot, None])
        # Once every reading has gone stale, each frame says so.
        kept = np.flatnonzero(is_read | np.isnan(values[:, self._makes_row]).all(axis=1)).tolist()
        return Rows(values[kept], [frames.time_s[row] for row in kept], clock_s[kept].tolist(), kept)


class PeriodicRows:
    """A row at each multiple of a period. Readings a moment apart disagree, so each is interpolated to that time."""

    def __init__(self, period_s: float, is_stepwise: Sequence[bool]) -> None:
        self._period_s, self._reach_s = period_s, max(MAX_WAIT_S, 2 * period_s)
        self._channels = [(History(1), 0.0 if stepwise else self._reach_s) for stepwise in is_stepwise]
        self._waiting_s: list[float] = []
        self._last_s: list[float] = []
        self._last_offset_s: float | None = None

    def take(self, frames: Rows) -> Rows:
        clock_s = np.round(frames.clock_s, _TIME_DIGITS)
        for (history, _), readings in zip(self._channels, frames.values.T, strict=True):
            history.forget_before((self._waiting_s or self._last_s or clock_s)[0])
            is_read = ~np.isnan(readings)
            history.extend(clock_s[is_read].tolist(), readings[is_read])
        self._add_ticks([*self._last_s, *clock_s.tolist()])
        offsets_s = [None if own is None else own - now for own, now in zip(frames.time_s, frames.clock_s, strict=True)]
        self._last_s, self._last_offset_s = [float(clock_s[-1])], offsets_s[-1]
        return self._rows(clock_s, offsets_s)

    def finish(self) -> Rows:
        self._add_ticks([*self._last_s, *(last_s + 10**-_TIME_DIGITS for last_s in self._last_s)])
        return self._rows(np.array([math.inf]), [self._last_offset_s])

    def _add_ticks(self, clock_s: list[float]) -> None:
        """Add the rows' times from each frame up to the next. A gap gets only one, so that no row is invented."""
        ticks = [math.ceil((now_s - 0.4 * 10**-_TIME_DIGITS) / self._period_s) for now_s in clock_s]
        for (first, stop), (start_s, end_s) in zip(pairwise(ticks), pairwise(clock_s), strict=True):
            if first < stop:
                numbers = range(first, stop if end_s - start_s <= self._reach_s else first + 1)
                self._waiting_s += [round(number * self._period_s, _TIME_DIGITS) for number in numbers]

    def _rows(self, clock_s: Floats, offsets_s: Sequence[float | None]) -> Rows:
        ticks_s = settled_s = np.array(self._waiting_s)
        values = np.empty((len(ticks_s), len(self._channels)))
        for slot, (history, reach_s) in enumerate(self._channels if self._waiting_s else ()):
            values[:, slot], final_s = history.between(ticks_s, reach_s)
            settled_s = np.maximum(settled_s, final_s)
        completed_by = clock_s.searchsorted(np.maximum.accumulate(settled_s), side="right")
        frames = completed_by[completed_by < len(clock_s)].tolist()
        done_s, self._waiting_s = self._waiting_s[: len(frames)], self._waiting_s[len(frames) :]
        time_s = [
            None if (offset_s := offsets_s[frame]) is None else round(tick_s + offset_s, _TIME_DIGITS)
            for tick_s, frame in zip(done_s, frames, strict=True)
        ]
        return Rows(values[: len(frames)], time_s, done_s, frames)
