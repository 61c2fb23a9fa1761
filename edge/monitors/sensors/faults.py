"""Findings about sensors: from a run of flagged frames, or from evidence that confirms a fault."""

import math
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from edge.monitors.sensors.records import FaultPending, Kind, SensorFaultRaised, SensorsVerdict
from edge.scoring.alarms import Alarms, HoldOff
from edge.scoring.records import Event

_FRAMES_BETWEEN_NOTICES = 3600


class Confirmation(NamedTuple):
    """What the evidence says of one sensor."""

    sensor: str
    kind: Kind
    start_s: float | None
    reading: float
    expected: float | None = None
    error: float = 0.0
    group: tuple[str, ...] = ()
    unit: str = ""

    def words(self) -> str:
        size, unit = self.reading - (self.expected or 0), f" {self.unit}".rstrip()
        direction = "high" if size > 0 else "low"
        match self.kind:
            case "gain":
                return f"reads {abs(math.expm1(self.error)):.0%} {direction}"
            case "offset":
                return f"reads {abs(size):.3g}{unit} {direction}"
            case "range":
                return f"reads {self.reading:.4g}{unit}, which is far too {direction}"
            case "stuck":
                return f"is stuck at {self.reading:g}{unit}"
            case "noise":
                return "is noisy"


class Faults:
    """A run of flagged frames makes a fault pending. For a sensor that nothing can confirm, it raises one instead.

    Each alarm's key is its sensor, or empty if none was named. Only a confirmed fault has evidence.
    """

    def __init__(self, confirmable: Collection[str], q_limit: float, alarms: Alarms, persistence_frames: int) -> None:
        self.alarms, self.open = alarms, alarms.open
        self.active = bool(self.open)
        """While false, healthy frames need not be shown to `observe`."""
        self.start_s: float | None = None
        """When the current run of alarms began."""
        self.q: float | None = None
        """This is the latest Q, which a confirmed fault quotes."""
        self._confirmable, self._q_limit = confirmable, q_limit
        self.persistence_frames, self._hold_off = persistence_frames, HoldOff(close_after=persistence_frames)
        self._blamed: list[SensorsVerdict] = []
        self._run_start_s: float | None = None
        self._alarmed_frames = 0
        self._noticed_at: dict[str | None, int] = {}

    @property
    def has_lasted(self) -> bool:
        """Whether the current run of alarms is long enough for an event."""
        return self._alarmed_frames >= self.persistence_frames

    def interrupt(self) -> None:
        self._blamed, self._alarmed_frames = [], 0

    def observe(self, verdict: SensorsVerdict, time_s: float | None, frame: int) -> list[Event]:
        """`frame` counts the frames that have been judged."""
        unconfirmed = [name for name, fault in self.open.items() if not fault.evidence or name not in self._confirmable]
        if verdict.fault:
            self.active = True
            for name in unconfirmed:
                self.alarms.still_holds(name)
            if not self._blamed:
                self._run_start_s = time_s
            if not self._alarmed_frames:
                self.start_s = time_s
            self._alarmed_frames += 1
            self._blamed.append(verdict)
            return self._end_run(frame) if len(self._blamed) >= self.persistence_frames else []
        self._blamed, self._alarmed_frames = [], 0
        self.active = bool(unconfirmed)
        recovering = (name for name in unconfirmed if name not in verdict.missing)  # A silent sensor has not recovered.
        return [event for name in recovering for event in self.alarms.passed(name, self._hold_off)]

    def confirm(self, confirmed: Confirmation) -> list[Event]:
        sensor, kind, start_s, reading, expected, error, group, _ = confirmed
        finding = SensorFaultRaised(
            sensor=sensor,
            rule=kind if kind == "stuck" or kind == "range" else "residual",
            start=start_s,
            q=self.q,
            q_limit=self._q_limit,
            kind=kind,
            finding=confirmed.words(),
            reading=_rounded(reading),
            expected=None if expected is None else _rounded(expected),
            size=None if expected is None else _rounded(reading - expected),
            size_percent=round(100 * math.expm1(error), 1) if kind == "gain" else None,
            group=group,
        )
        return self.alarms.found(sensor, finding, evidence={"kind": kind, "error": error}, is_news=True)

    def _end_run(self, frame: int) -> list[Event]:
        """The sensor that most frames blamed. While a fault is open, a second one takes every frame's blame."""
        blamed, self._blamed = self._blamed, []
        [(sensor, votes)] = Counter(verdict.sensor for verdict in blamed).most_common(1)
        if is_open := (sensor or "") in self.open:
            self._noticed_at[sensor] = frame  # The flagged frames outlast a fault a little.
        if is_open or (self.open and (sensor is None or votes < len(blamed))):
            return []
        last = next(verdict for verdict in reversed(blamed) if verdict.sensor == sensor)
        figures: dict[str, Any] = {"rule": last.rule, "start": self._run_start_s, "q": last.q, "q_limit": last.q_limit}
        if sensor not in self._confirmable:
            return self.alarms.found(sensor or "", SensorFaultRaised(sensor=sensor, **figures))
        if frame - self._noticed_at.get(sensor, -_FRAMES_BETWEEN_NOTICES) < _FRAMES_BETWEEN_NOTICES:
            return []
        self._noticed_at[sensor] = frame
        return [FaultPending(sensor=sensor, **figures)]


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
