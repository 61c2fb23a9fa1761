"""Which frames to judge. The smoothing counts frames, so it must see them at about the rate of training."""

import math
from typing import Literal

Step = Literal["judge", "skip", "settling"]

_FAST_SHARE_OF_PERIOD = 0.6
_DUE_SHARE_OF_PERIOD = 0.95  # Jitter must not cost a whole step.
_SLOW_PERIODS = 3
_SLOW_STEPS = 3
_POWER_OFF_PERIODS = 10
_POWER_OFF_S = 30.0


def power_off_gap_s(period_s: float) -> float:
    """A silence longer than this is taken to end with a power-on."""
    return max(_POWER_OFF_PERIODS * period_s, _POWER_OFF_S)


class Pace:
    """Thins fast frames, notices slow ones, and waits out the settling after each power-on."""

    def __init__(self, period_s: float | None, settle_s: float) -> None:
        self.slow = False
        self._period_s = period_s or 0.0
        self._fast_s = _FAST_SHARE_OF_PERIOD * self._period_s
        self._due_s = _DUE_SHARE_OF_PERIOD * self._period_s
        self._slow_s = _SLOW_PERIODS * period_s if period_s else math.inf
        self._settle_s = settle_s
        self._slow_steps = 0
        self._last_s = self._judged_s = -math.inf
        self._powered_on_s: float | None = None

    def resume(self, previous: "Pace") -> None:
        """A new model does not make the instrument cold again."""
        self._last_s, self._judged_s, self._powered_on_s = previous._last_s, previous._judged_s, previous._powered_on_s

    def step(self, now_s: float | None) -> Step:
        """What to do with the next frame. One without a time is taken to come a period after the last."""
        if now_s is None:
            now_s = max(self._last_s, 0.0) + self._period_s
        step_s, self._last_s = now_s - self._last_s, now_s
        if step_s > self._slow_s or self._powered_on_s is None:
            self._slow_steps += 1
            self.slow = self._slow_steps >= _SLOW_STEPS
            # Steps that are all long are a slow stream, and no sign that the power went.
            if self._powered_on_s is None or (step_s > power_off_gap_s(self._period_s) and not self.slow):
                self._powered_on_s = now_s
        elif self._slow_steps:
            self._slow_steps, self.slow = 0, False
        if now_s - self._powered_on_s < self._settle_s:
            return "settling"
        if step_s < self._fast_s and now_s - self._judged_s < self._due_s:
            return "skip"
        self._judged_s = now_s
        return "judge"
