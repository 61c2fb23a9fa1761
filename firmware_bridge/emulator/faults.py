"""Seeded faults on a timeline, as `emulate --fault` and a scenario give them, and what each does to a sensor."""

import math
from typing import Annotated, Literal, get_args

import msgspec
import numpy as np

from firmware_bridge.frames import Floats

SensorFaultKind = Literal["bias", "drift", "stuck", "noise", "plume"]

_PLUME_HALF_WIDTH_SD = 3.0  # A plume's window ends where it has fallen to about 1% of its peak.


def distort(values: Floats, kind: SensorFaultKind, size: float, rng: np.random.Generator) -> Floats:
    """Return one column over a fault's whole window, as a new array. Missing values stay missing.

    `size` is in the column's own unit: the offset of a bias, what a drift reaches on the last row, the standard
    deviation of noise, or the peak of a plume on the middle row. A stuck sensor repeats its first reading.
    """
    rows = np.arange(len(values), dtype=np.float64)
    match kind:
        case "bias":
            return values + size
        case "drift":
            return values + size * (rows + 1) / len(rows)
        case "noise":
            return values + rng.normal(0.0, abs(size), len(rows))
        case "plume":
            middle = len(rows) // 2
            return values + size * np.exp(-0.5 * ((rows - middle) * _PLUME_HALF_WIDTH_SD / max(middle, 1)) ** 2)
        case "stuck":
            missing = np.isnan(values)
            return np.where(missing, np.nan, next(iter(values[~missing]), np.nan))


_Damage = Literal["noise", "cut", "lost", "repeat"]
_Outage = Literal["silence", "unplug", "burst"]
_ClockFault = Literal["freeze", "step"]
_ReplyFault = Literal["slow", "error"]
FaultKind = Literal[SensorFaultKind, _Damage, _Outage, "reboot", "banner", "headerless", _ClockFault, _ReplyFault]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]

SENSOR_FAULTS = get_args(SensorFaultKind)
DAMAGE = get_args(_Damage)
OUTAGES = get_args(_Outage)
CLOCK_FAULTS = get_args(_ClockFault)
REPLY_FAULTS = get_args(_ReplyFault)
DEFAULT_SHARE = 0.1


class InjectedFault(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A fault strikes a sensor if it names a column, and otherwise the line. Times count from the stream's start."""

    kind: FaultKind
    at_s: Seconds = 0.0
    for_s: Seconds | None = None
    column: str | None = None
    size: Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)] | None = None
    """The size is in the column's own unit, or in seconds for a step of the clock or a slow reply."""
    share: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    """This is the chance that each frame is damaged."""

    def __post_init__(self) -> None:
        needed: set[str] = set()
        optional: set[str] = set()
        if self.kind in DAMAGE and not (self.kind == "noise" and self.column):
            optional = {"for_s", "share"}
        elif self.kind in SENSOR_FAULTS:
            needed = {"column", "for_s"} if self.kind == "stuck" else {"column", "for_s", "size"}
        elif self.kind in (*OUTAGES, "freeze", "headerless"):
            needed = {"for_s"}
        elif self.kind == "step":
            needed = {"size"}
        elif self.kind in REPLY_FAULTS:
            needed, optional = {"size"} if self.kind == "slow" else set(), {"for_s", "share"}
        given = {key for key in ("for_s", "column", "size", "share") if getattr(self, key) is not None}
        if missing := needed - given:
            raise ValueError(f"`{self.kind}` needs {' and '.join(sorted(missing))}")
        if extra := given - needed - optional:
            raise ValueError(f"`{self.kind}` takes no {' or '.join(sorted(extra))} here")

    @property
    def end_s(self) -> float:
        return math.inf if self.for_s is None else self.at_s + self.for_s

    def covers(self, at_s: float) -> bool:
        return self.at_s <= at_s < self.end_s
