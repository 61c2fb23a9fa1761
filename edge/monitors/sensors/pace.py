"""Which frames to judge. The smoothing counts frames, so it must see them at about the rate of training."""

import math
from collections.abc import Sequence

import msgspec

_FAST_SHARE_OF_PERIOD = 0.6
_DUE_SHARE_OF_PERIOD = 0.95  # Jitter must not cost a whole step.
_SLOW_PERIODS = 3
_SLOW_STEPS = 3
_COLD_AFTER_SETTLING_TIMES = 10


class WarmUp(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where a regulated channel settles, and how far from there it must be to count as cold."""

    channel: int
    level: float
    band: float


class Settling(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    seconds: float = 0.0
    channels: tuple[WarmUp, ...] = ()

    def went_cold(self, before: Sequence[float], after: Sequence[float], gap_s: float) -> bool:
        """Whether a gap was a power cut, and not just a pause in the log. A lasting bias must not pass for one."""
        return gap_s > _COLD_AFTER_SETTLING_TIMES * self.seconds or any(
            after[warm_up.channel] < min(warm_up.level, before[warm_up.channel]) - warm_up.band
            or after[warm_up.channel] > max(warm_up.level, before[warm_up.channel]) + warm_up.band
            for warm_up in self.channels
        )


def gap_s(period_s: float) -> float:
    """A silence longer than this may end with a power-on."""
    return max(10 * period_s, 30.0)


class FrameGate:
    """Thins fast frames, notices slow ones, and waits out the settling after each power-on."""

    def __init__(self, period_s: float | None, settling: Settling) -> None:
        self.slow = self.settling = False
        self._period_s = period_s or 0.0
        self._fast_s = _FAST_SHARE_OF_PERIOD * self._period_s
        self._due_s = _DUE_SHARE_OF_PERIOD * self._period_s
        self._slow_s = _SLOW_PERIODS * period_s if period_s else math.inf
        self._settling = settling
        self._slow_steps = 0
        self._last_s = self._judged_s = -math.inf
        self._last_frame: Sequence[float] = ()
        self._powered_on_s: float | None = None
        self._interrupted = False

    def carry_on_from(self, previous: "FrameGate") -> None:
        """A new model does not make the instrument cold again."""
        self._last_s, self._judged_s, self._powered_on_s = previous._last_s, previous._judged_s, previous._powered_on_s

    def interrupt(self) -> None:
        """The stream broke, or its clock stepped. The next frame shows whether the power went too."""
        self._interrupted = self._powered_on_s is not None
        self._slow_steps, self.slow = 0, False

    def is_due(self, now_s: float | None, frame: Sequence[float]) -> bool:
        """Whether to judge the next frame. One without a time is taken to come a period after the last."""
        if now_s is None:
            now_s = max(self._last_s, 0.0) + self._period_s
        step_s, self._last_s = now_s - self._last_s, now_s
        if self._powered_on_s is None:
            self._powered_on_s = now_s
        elif self._interrupted or step_s < 0:
            cold = self._settling.went_cold(self._last_frame or frame, frame, step_s)
            self._powered_on_s = now_s if cold else self._powered_on_s + min(step_s, 0)
            self._interrupted, self._judged_s = False, -math.inf
        elif step_s > self._slow_s:
            self._slow_steps += 1
            self.slow = self._slow_steps >= _SLOW_STEPS
            # Steps that are all long are a slow stream, and no sign that the power went.
            gap = step_s > gap_s(self._period_s) and not self.slow
            if gap and self._settling.went_cold(self._last_frame or frame, frame, step_s):
                self._powered_on_s = now_s
        elif self._slow_steps:
            self._slow_steps, self.slow = 0, False
        self._last_frame = frame
        self.settling = now_s - self._powered_on_s < self._settling.seconds
        if step_s < self._fast_s and now_s - self._judged_s < self._due_s:
            return False
        self._judged_s = now_s
        return True
