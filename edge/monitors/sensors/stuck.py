"""Finding a value that stands still while the others move. A plain run length would accuse every parked car."""

import math
from collections.abc import Sequence
from operator import gt, sub, truediv

from edge.monitors.sensors.repair import ChannelProfile


class StuckWatch:
    """Each frame counts against a still sensor by the cube of the share of the others that moved.

    The cube discounts steady running, in which a few sensors waver and the rest rightly stand still.
    """

    def __init__(self, profiles: Sequence[ChannelProfile]) -> None:
        count = len(profiles)
        self.still_frames = [0.0] * count
        self.last = [math.inf] * count
        self._profiles = profiles
        self._limits = [profile.stuck_frames or math.inf for profile in profiles]
        self._jitters = [profile.jitter for profile in profiles]
        self._weights = [(moves / (count - 1)) ** 3 for moves in range(count + 1)]

    def update(self, values: list[float], missing: Sequence[int] = ()) -> int | None:
        """The sensor that is furthest past its limit, if any. A missing one neither moves nor stands still."""
        before = self.still_frames
        if missing:
            values = [self.last[sensor] if sensor in missing else value for sensor, value in enumerate(values)]
        steps = list(map(sub, values, self.last))
        self.last = values
        if all(steps):
            self.still_frames = [0.0] * len(steps)
            return None
        weight = self._weights[sum(map(gt, map(abs, steps), self._jitters))]
        still = self.still_frames = [0.0 if step else frames + weight for step, frames in zip(steps, before)]  # noqa: B905
        for sensor in missing:
            still[sensor] = before[sensor]
        if not any(map(gt, still, self._limits)):
            return None
        overdue = list(map(truediv, still, self._limits))
        return overdue.index(max(overdue))

    def past_limit(self, times: float, times_at_rest: float) -> list[int]:
        """The sensors that have stood still for this many times their limit, or the second at a resting value."""
        sensors = enumerate(zip(self._profiles, self.last, self.still_frames, self._limits, strict=True))
        return [
            sensor
            for sensor, (profile, value, frames, limit) in sensors
            if frames > limit * (times_at_rest if value == profile.resting else times)
        ]
