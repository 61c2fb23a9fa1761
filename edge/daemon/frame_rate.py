"""How fast a source sends, and when its silence has lasted too long."""

import math
from collections import deque

from edge.scoring.states import SourceState
from firmware_bridge.timing import UsualPeriod

MIN_STALE_AFTER_S = 5.0
FIRST_FRAME_WAIT_S = 10.0
_STALE_AFTER_PERIODS = 3
_JUST_AFTER_S = 0.001
_STALE_AFTER_PAUSES = 1.5
_RATE_WINDOW_TICKS = 10
_GAPS_TO_KNOW_PACE = 3
_PACE_TOLERANCE = 0.2  # Jitter is not worth a write.


class FrameRate:
    """All its times are monotonic, so a step of the wall clock means nothing to it."""

    def __init__(self, started_s: float, stale_after_s: float | None, state: SourceState | None = None) -> None:
        """With no `stale_after_s`, that follows the source's own period: hourly rows are not stale."""
        self.last_s: float | None = None
        self._started_s, self._stale_after_s = started_s, stale_after_s
        self._state = state or SourceState()
        self._remembered_s = self._state.stale_after_s
        """The last run's pace stands in until this run has learnt its own."""
        self.period = UsualPeriod()
        self._burst_began_s = started_s
        self._pauses_s = deque([0.0, 0.0], maxlen=2)
        self._totals = deque([(started_s, 0)], maxlen=_RATE_WINDOW_TICKS + 1)

    def beat(self, now_s: float) -> None:
        """Frames arrived."""
        if self.last_s is None:
            self._burst_began_s = now_s
        else:
            self.period.append(gap_s := now_s - self.last_s)
            if gap_s > MIN_STALE_AFTER_S / 2:  # Between a logger's bursts, the pause is longer than the burst.
                self._pauses_s.append(gap_s if gap_s > self.last_s - self._burst_began_s else 0.0)
                self._burst_began_s = now_s
        self.last_s = now_s

    def tick(self, now_s: float, frames_so_far: int) -> None:
        if not self._totals[-1][1]:  # The wait for a first frame is no part of the rate.
            self._totals = deque([self._totals[-1]], maxlen=self._totals.maxlen)
        self._totals.append((now_s, frames_so_far))
        if self.last_s is not None and self.last_s - self._started_s > _GAPS_TO_KNOW_PACE * self._remembered_s:
            self._remembered_s, learnt_s = 0.0, self._learnt_s()
            is_known = len(self.period) >= _GAPS_TO_KNOW_PACE
            if is_known and not math.isclose(learnt_s, self._state.stale_after_s, rel_tol=_PACE_TOLERANCE):
                self._state.stale_after_s = learnt_s

    @property
    def rate_hz(self) -> float:
        (from_s, from_frames), (to_s, to_frames) = self._totals[0], self._totals[-1]
        return (to_frames - from_frames) / max(to_s - from_s, 1.0)

    def is_stale(self, now_s: float) -> bool:
        if self.last_s is None:
            return now_s - self._started_s > max(self.stale_after_s(), FIRST_FRAME_WAIT_S)
        return now_s - self.last_s > self.stale_after_s()

    def goes_stale_s(self, now_s: float, quiet_for_s: float) -> float:
        """When a source that has been quiet for that long will be stale, if that is still to come."""
        if self.last_s is None or now_s - self.last_s < quiet_for_s or self.is_stale(now_s):
            return math.inf
        return self.last_s + self.stale_after_s() + _JUST_AFTER_S

    def stale_after_s(self) -> float:
        return self._stale_after_s or max(self._remembered_s, self._learnt_s())

    def _learnt_s(self) -> float:
        pause_s = min(self._pauses_s) if (self.last_s or 0) - self._burst_began_s < min(self._pauses_s) else 0.0
        return max(MIN_STALE_AFTER_S, _STALE_AFTER_PERIODS * self.period.seconds, _STALE_AFTER_PAUSES * pause_s)
