"""Finding a value that stands still while the others move. A plain run length would accuse every parked car."""

import math
from collections.abc import Sequence
from operator import gt, ne

from edge.monitors.sensors.spec import StuckLimits


class StuckWatch:
    def __init__(self, limits: Sequence[StuckLimits | None]) -> None:
        self.stood_through = [0] * len(limits)
        """For each sensor, how often the others have changed since it last did."""
        self._limits = limits
        self._earliest = [min(limit.changes, limit.changes_at_rest) if limit else math.inf for limit in limits]
        self._last = [math.inf] * len(limits)

    def update(self, values: list[float], missing: Sequence[int] = ()) -> int | None:
        """The sensor that is furthest past its limit, if any. A missing one neither moves nor stands still."""
        before = self.stood_through
        for sensor in missing:
            values[sensor] = self._last[sensor]
        moved = list(map(ne, values, self._last))
        changes = sum(moved)
        self._last = values
        if changes == len(moved):
            self.stood_through = [0] * changes
            return None
        stood = self.stood_through = [0 if move else so_far + changes for move, so_far in zip(moved, before)]  # noqa: B905
        for sensor in missing:
            stood[sensor] = before[sensor]
        return self._most_overdue(missing) if any(map(gt, stood, self._earliest)) else None

    def _most_overdue(self, missing: Sequence[int]) -> int | None:
        stuck, furthest = None, 1.0
        for sensor, limit in enumerate(self._limits):
            if limit and sensor not in missing:
                allowed = limit.changes_at_rest if self._last[sensor] <= limit.rest_level else limit.changes
                if (overdue := self.stood_through[sensor] / allowed) > furthest:
                    stuck, furthest = sensor, overdue
        return stuck
