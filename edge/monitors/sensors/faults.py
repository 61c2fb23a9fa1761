"""What a run of flagged frames comes to."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from edge.monitors.sensors.records import FaultPending, SensorFaultRaised, SensorsVerdict
from edge.scoring.alarms import Alarms, HoldOff
from edge.scoring.records import Event

MACHINE = ""
"""Each alarm's key is its sensor, or this if no one sensor is named."""
_FRAMES_BETWEEN_NOTICES = 3600


class Faults:
    """A run of flagged frames makes a sensor's fault pending. If nothing can confirm it, the run itself raises it."""

    def __init__(self, confirmable: Collection[str], q_limit: float, alarms: Alarms, persistence_frames: int) -> None:
        self.alarms, self.open, self.q_limit = alarms, alarms.open, q_limit
        self.start_s: float | None = None
        """When the current run of alarms began."""
        self.q: float | None = None
        self._confirmable, self.persistence_frames = confirmable, persistence_frames
        self._blamed: list[tuple[SensorsVerdict, float | None]] = []
        self.has_lasted = False
        self._noticed_at: dict[str | None, int] = {}

    def interrupt(self) -> None:
        self._blamed, self.has_lasted = [], False

    def observe(self, verdict: SensorsVerdict, time_s: float | None, frame: int) -> list[Event]:
        """`frame` counts the frames that have been judged."""
        self.q = verdict.q
        if verdict.fault is None or not (verdict.fault or self.open or self._blamed or self.has_lasted):
            return []
        unconfirmed = [name for name, fault in self.open.items() if not fault.evidence or name not in self._confirmable]
        if not verdict.fault:
            self.interrupt()
            recovering = (name for name in unconfirmed if name not in verdict.missing)  # Silence is no recovery.
            hold_off = HoldOff(close_after=self.persistence_frames)
            return [event for name in recovering for event in self.alarms.passed(name, hold_off)]
        for name in unconfirmed:
            self.alarms.still_holds(name)
        if not (self._blamed or self.has_lasted):
            self.start_s = time_s
        self._blamed.append((verdict, time_s))
        return self._end_run(frame) if len(self._blamed) >= self.persistence_frames else []

    def _end_run(self, frame: int) -> list[Event]:
        """The sensor that most frames blamed. While a fault is open, a second one takes every frame's blame."""
        blamed, self._blamed, self.has_lasted = self._blamed, [], True
        [(sensor, votes)] = Counter(verdict.sensor for verdict, _ in blamed).most_common(1)
        last = next(verdict for verdict, _ in reversed(blamed) if verdict.sensor == sensor)
        figures: dict[str, Any] = {"rule": last.rule, "start": blamed[0][1], "q": last.q, "q_limit": last.q_limit}
        if sensor is None and len(last.moved.keys() - self.open) > 1:
            return self.alarms.found(
                MACHINE, SensorFaultRaised(sensor=None, cause="machine", moved=last.moved, **figures)
            )
        if is_open := (sensor or MACHINE) in self.open:
            self._noticed_at[sensor] = frame  # The flagged frames outlast a fault a little.
        if is_open or (self.open and (sensor is None or votes < len(blamed))):
            return []
        if sensor not in self._confirmable:
            return self.alarms.found(sensor or MACHINE, SensorFaultRaised(sensor=sensor, **figures))
        if frame - self._noticed_at.get(sensor, -_FRAMES_BETWEEN_NOTICES) < _FRAMES_BETWEEN_NOTICES:
            return []
        self._noticed_at[sensor] = frame
        return [FaultPending(sensor=sensor, **figures)]
