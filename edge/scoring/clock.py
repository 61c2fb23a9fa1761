"""The time that monitors reason with. It follows a device's clock, but never stands still or steps back with it."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from operator import lt
from typing import cast

from firmware_bridge.frames import Block
from firmware_bridge.timing import lower_median

_STAMPS_KEPT = 6
_FROZEN_AFTER_S = 2.0
_FROZEN_AFTER_RUNS = 3  # This multiplies the number of rows that usually share a stamp.
_FIRST_FROZEN_AFTER_ROWS = 20
_SET_FORWARD_S = 5.0
_UNTIMED_PERIOD_S = 1.0
_PAUSE_S = 2.0


class SourceClock:
    """Gives each frame of one source a time: from its own stamp, else from its arrival, else a second for each row."""

    def __init__(self) -> None:
        self.has_own_time = False
        self._now_s = -math.inf
        self._offset_s = self._arrival_s = 0.0
        self._rows = 0
        self._stamps: deque[tuple[float, int, float]] = deque(maxlen=_STAMPS_KEPT)
        """These are the last few distinct stamps, each with its first row and that row's arrival."""
        self._offset_before_step_back_s: float | None = None
        self._bursts = _Bursts()

    def advance(self, block: Block) -> tuple[Sequence[float], list[int]]:
        """Each frame's time, and the rows that break the stream: a device's restart, or a step back in a file."""
        given_s = block.time_s
        stamps_s, breaks = cast("Sequence[float]", given_s), [0] if block.restarted else []
        arrivals_s = block.arrival_s or [0.0] * len(stamps_s)
        if None not in given_s and self._follows_on(stamps_s, arrivals_s):
            rows = range(self._rows, self._rows + len(stamps_s))
            self._stamps += zip(stamps_s[-_STAMPS_KEPT:], rows[-_STAMPS_KEPT:], arrivals_s[-_STAMPS_KEPT:])  # noqa: B905
            clock_s = [stamp_s + self._offset_s for stamp_s in stamps_s] if self._offset_s else stamps_s
            self._now_s, self._arrival_s, self._rows = clock_s[-1], arrivals_s[-1], rows.stop
            return clock_s, breaks
        clock_s = []
        for row, (stamp_s, arrival_s) in enumerate(zip(given_s, arrivals_s, strict=True)):
            if stamp_s is None and not self.has_own_time:
                self._now_s = self._bursts.spread(arrival_s) if arrival_s else float(block.seq[row])
            elif stamp_s is None or (self._stamps and stamp_s == self._stamps[-1][0]):
                self._now_s += self._step_while_frozen_s(arrival_s, stamp_s is None)
            elif self._take_new_stamp(stamp_s, arrival_s):
                breaks.append(row)
            self._arrival_s, self._rows = arrival_s, self._rows + 1
            clock_s.append(self._now_s)
        return clock_s, breaks

    def _follows_on(self, stamps_s: Sequence[float], arrivals_s: Sequence[float]) -> bool:
        """Whether these stamps only rise, by ordinary steps."""
        if not self._stamps or stamps_s[0] <= self._stamps[-1][0] or stamps_s[0] + self._offset_s < self._now_s:
            return False
        if len(stamps_s) > 1 and not all(map(lt, stamps_s, stamps_s[1:])):
            return False
        if stamps_s[-1] - self._stamps[-1][0] <= _SET_FORWARD_S or not arrivals_s[0]:
            return True
        is_flood = arrivals_s[-1] == arrivals_s[0] and not self._keeps_real_time()
        return is_flood and self._offset_before_step_back_s is None and not self._is_frozen()

    def _is_frozen(self) -> bool:
        """Whether frames have been arriving with the last stamp for a while."""
        return self._arrival_s - self._stamps[-1][2] > _FROZEN_AFTER_S

    def _take_new_stamp(self, stamp_s: float, arrival_s: float) -> bool:
        """Returns whether it breaks the stream. On a live line, a clock that is set does not: the air is the same."""
        is_first, waited_s = not self._stamps, arrival_s - self._arrival_s
        step_s = 0.0 if is_first else stamp_s - self._stamps[-1][0]
        was_set_forward = step_s > _SET_FORWARD_S and self._was_set_forward(stamp_s, arrival_s)
        if was_set_forward:
            self._offset_before_step_back_s = None
        elif step_s < -_SET_FORWARD_S and arrival_s:
            self._offset_before_step_back_s = self._offset_s
        if self._rows and (is_first or was_set_forward or stamp_s + self._offset_s < self._now_s or step_s < 0):
            before_s, self._offset_s = self._offset_s, self._now_s + max(waited_s, self._usual()[0]) - stamp_s
            if arrival_s:  # The step must never be taken for the device's pace.
                shift_s = before_s - self._offset_s
                shifted = [(old_s + shift_s, row, at_s) for old_s, row, at_s in self._stamps]
                self._stamps = deque(shifted, _STAMPS_KEPT)
            elif step_s < 0:
                self._offset_s = math.ceil(self._offset_s)  # Whole seconds keep the steps that follow exact.
        self._now_s, self.has_own_time = max(stamp_s + self._offset_s, self._now_s), True
        self._stamps.append((stamp_s, self._rows, arrival_s))
        return step_s < 0 and not arrival_s

    def _step_while_frozen_s(self, arrival_s: float, has_no_stamp: bool) -> float:
        """A coarse stamp rightly repeats for a while. After that, time goes on at the pace that the frames had."""
        (period_s, usual_rows), (_, first_row, first_arrival_s) = self._usual(), self._stamps[-1]
        waited_s = arrival_s - self._arrival_s
        if self._rows - first_row > (_FROZEN_AFTER_RUNS * usual_rows or _FIRST_FROZEN_AFTER_ROWS):
            return max(period_s, waited_s) if period_s or arrival_s else _UNTIMED_PERIOD_S
        return waited_s if has_no_stamp or arrival_s - first_arrival_s > _FROZEN_AFTER_S else 0.0

    def _usual(self) -> tuple[float, float]:
        """Return the usual period, and how many rows share a stamp. Both are 0 until enough stamps have come."""
        steps = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(self._stamps) if b[0] > a[0]]
        periods_s = [step_s / max(rows, 1) for step_s, rows in steps]
        return lower_median(periods_s), lower_median([rows for _, rows in steps])

    def _was_set_forward(self, stamp_s: float, arrival_s: float) -> bool:
        """Whether a step undoes a step back or a freeze, or is far more than really passed.

        In a log that is played fast, it is a gap.
        """
        (last_s, _, last_arrival_s), waited_s = self._stamps[-1], arrival_s - self._arrival_s
        offset_s = self._offset_before_step_back_s
        if offset_s is not None and abs(stamp_s + offset_s - self._now_s) <= waited_s + _SET_FORWARD_S:
            return True
        if self._is_frozen() and waited_s < _PAUSE_S and stamp_s + self._offset_s - self._now_s >= _SET_FORWARD_S:
            return True  # The clock had frozen before we saw it, as when the daemon starts during a freeze.
        is_far_ahead = stamp_s - last_s > 2 * (arrival_s - last_arrival_s) + _SET_FORWARD_S
        return is_far_ahead and waited_s < _PAUSE_S + self._usual()[0] and self._keeps_real_time()

    def _keeps_real_time(self) -> bool:
        paced = [0.5 * (b[0] - a[0]) < b[2] - a[2] < 2 * (b[0] - a[0]) for a, b in pairwise(self._stamps)]
        return 2 * sum(paced) > len(paced)


class _Bursts:
    """Frames with no stamp that come in bursts were not measured all at once. Each burst shows the next one's pace."""

    def __init__(self) -> None:
        self._now_s = self._arrival_s = self._began_s = -math.inf
        self._period_s = self._cycle_s = 0.0
        self._rows = 0

    def spread(self, arrival_s: float) -> float:
        pause_s, step_s = arrival_s - self._arrival_s, self._period_s
        if pause_s > _PAUSE_S:
            was_burst = self._rows > 1 and self._arrival_s - self._began_s < pause_s / 2
            self._cycle_s = arrival_s - self._began_s if was_burst else 0.0
            self._period_s, self._began_s, self._rows = self._cycle_s / max(self._rows, 1), arrival_s, 0
        self._arrival_s, self._rows = arrival_s, self._rows + 1
        self._now_s = max(arrival_s, self._now_s, min(self._now_s + step_s, arrival_s + self._cycle_s))
        return self._now_s
