"""How fast each truck's air has leaked at its latest checks. No I/O."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from statistics import median
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from export.fleet.alarms import Name
from export.fleet.charts import Chart, chart

CHECKS_DRAWN = 60
_CHECKS_AVERAGED = 3


class _AirCheck(msgspec.Struct, gc=False):
    rule: str
    value: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
    unit: Name
    limit: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]
    circuit: Name | None = None
    brakes_held: bool = False


class LeakTrend(NamedTuple):
    vehicle: str
    checks: list[tuple[float, _AirCheck]]
    """Each check comes with its time. It is the figure of whichever circuit was then the worst."""

    @property
    def last(self) -> _AirCheck:
        return self.checks[-1][1]

    @property
    def earlier(self) -> float:
        return median(check.value for _, check in self.checks[:_CHECKS_AVERAGED])

    @property
    def share_of_limit(self) -> float:
        return self.last.value / self.last.limit

    @property
    def warning(self) -> str | None:
        """The words for a leak that is rising towards its limit, and has not yet reached it."""
        last, is_rising = self.last, self.last.value - self.earlier > self.last.limit / 10
        words = f"An air leak has risen to {last.value:.1f} {last.unit}, and fails at {last.limit:g}"
        return words if is_rising and 2 / 3 < self.share_of_limit <= 1 else None

    def chart(self) -> Chart:
        times, values = np.array([(time, check.value) for time, check in self.checks]).T
        title = f"leak-down{', brakes held' * self.last.brakes_held}, {self.last.unit}"
        return chart(title, (times - times[0]) / (np.ptp(times) or 1), values, limit=self.last.limit)


def leak_trends(air_checks: Iterable[tuple[str, float, bytes]]) -> Iterator[LeakTrend]:
    """Each truck's trend in turn. Give the checks by vehicle, and then in order of time."""
    decode = msgspec.json.Decoder(_AirCheck).decode
    for vehicle, rows in groupby(air_checks, key=itemgetter(0)):
        checks: deque[tuple[float, _AirCheck]] = deque(maxlen=CHECKS_DRAWN)
        for _, time, record in rows:
            with suppress(ValueError):
                if (check := decode(record)).rule == "leak_down":
                    checks.append((time, check))
        if checks:  # Checks with the pedal held have another limit, so only those of the latest kind are compared.
            yield LeakTrend(vehicle, [each for each in checks if each[1].brakes_held == checks[-1][1].brakes_held])
