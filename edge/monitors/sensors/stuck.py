"""Finding a value that stands still while the others move. A plain run length would accuse every parked car."""

import math
from collections.abc import Sequence
from operator import gt, ne, truediv


class StuckWatch:
    """Each frame counts against a still sensor by the cube of the share of the others that changed.

    The cube discounts steady running, in which a few sensors jitter and the rest rightly stand still.
    """

    def __init__(self, limits_frames: Sequence[float | None]) -> None:
        count = len(limits_frames)
        self.still_frames = [0.0] * count
        self._limits = [limit or math.inf for limit in limits_frames]
        self._weights = [(changes / (count - 1)) ** 3 for changes in range(count)]
        self._last = [math.inf] * count

    def update(self, values: list[float], missing: Sequence[int] = ()) -> int | None:
        """The sensor that is furthest past its limit, if any. A missing one neither moves nor stands still."""
        before = self.still_frames
        for sensor in missing:
            values[sensor] = self._last[sensor]
        moved = list(map(ne, values, self._last))
        self._last = values
        if all(moved):
            self.still_frames = [0.0] * len(moved)
            return None
        weight = self._weights[sum(moved)]
        still = self.still_frames = [0.0 if move else frames + weight for move, frames in zip(moved, before)]  # noqa: B905
        for sensor in missing:
            still[sensor] = before[sensor]
        if not any(map(gt, still, self._limits)):
            return None
        overdue = list(map(truediv, still, self._limits))
        return overdue.index(max(overdue))
