"""The stream's own time, which faults and pacing go by."""

UNTIMED_RATE_HZ = 10.0


class Timeline:
    """Seconds since the first frame. It follows the logs' time, but never steps back."""

    def __init__(self, untimed_period_s: float) -> None:
        self.at_s = 0.0
        self._period_s = untimed_period_s
        self._started = False
        self._last_time_s: float | None = None

    def advance(self, time_s: float | None) -> float:
        """The moment of the next frame. One with no time, or an earlier one, comes a period after the last."""
        step_s = self._period_s if self._started else 0.0
        if time_s is not None and self._last_time_s is not None and time_s >= self._last_time_s:
            step_s = round(time_s - self._last_time_s, 6)
        self._started, self._last_time_s = True, time_s
        self.at_s = round(self.at_s + step_s, 6)
        return self.at_s
