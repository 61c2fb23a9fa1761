"""Finding a value that stands still while the others move. A plain run length would accuse every parked car."""

import math
from collections.abc import Sequence
from operator import gt, sub, truediv

from edge.monitors.sensors.repair import ChannelProfile

_CERTAIN_LIMITS = 4
_CERTAIN_LIMITS_AT_REST = 12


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

    def overdue(self) -> list[int]:
        return [sensor for sensor, limit in enumerate(self._limits) if self.still_frames[sensor] > limit]

    def is_certain(self, sensor: int) -> bool:
        """Whether it has stood still for far longer than any healthy vehicle's would."""
        at_rest = self.last[sensor] == self._profiles[sensor].resting
        limits = _CERTAIN_LIMITS_AT_REST if at_rest else _CERTAIN_LIMITS
        return self.still_frames[sensor] > limits * self._limits[sensor]
