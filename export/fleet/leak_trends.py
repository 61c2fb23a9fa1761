"""How fast each truck's air has leaked at its latest checks. No I/O."""

from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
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
        return float(np.median([check.value for _, check in self.checks[:_CHECKS_AVERAGED]]))

    @property
    def share_of_limit(self) -> float:
        return self.last.value / self.last.limit

    def chart(self) -> Chart:
        times, values = np.array([(time, check.value) for time, check in self.checks]).T
        title = f"leak-down{', brakes held' * self.last.brakes_held}, {self.last.unit}"
        return chart(title, (times - times[0]) / (np.ptp(times) or 1), values, limit=self.last.limit)


def leak_trends(air_checks: Iterable[tuple[str, float, bytes]]) -> list[LeakTrend]:
    """Each truck's trend, nearest to its limit first. Give each vehicle's checks in order of time."""
    decode = msgspec.json.Decoder(_AirCheck).decode
    series: defaultdict[str, deque[tuple[float, _AirCheck]]] = defaultdict(lambda: deque(maxlen=CHECKS_DRAWN))
    for vehicle, time, record in air_checks:
        with suppress(ValueError):
            if (check := decode(record)).rule == "leak_down":
                series[vehicle].append((time, check))
    # Checks with the pedal held have another limit, so only those of the latest kind are set side by side.
    trends = (
        LeakTrend(vehicle, [each for each in checks if each[1].brakes_held == checks[-1][1].brakes_held])
        for vehicle, checks in series.items()
    )
    return sorted(trends, key=lambda trend: -trend.share_of_limit)
