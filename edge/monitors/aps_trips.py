"""An APS model that was trained on trip counters, run on the bus that they are counted from."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from edge.monitors.air.monitor import AirMonitor, AirSpec, AirState
from edge.monitors.air.records import TripEnded
from edge.monitors.air.trips import COUNTERS
from edge.monitors.aps import ApsMonitor, ApsSpec, ApsVerdict
from edge.scoring.alarms import AT_ONCE, AlarmTable
from edge.scoring.monitor import Context, Monitor, MonitorState, Readings, RowEvents
from edge.scoring.records import Event, Verdict
from firmware_bridge.channels import channel_of, find_columns


class TripsSpec(AirSpec, frozen=True, kw_only=True, tag="aps_trips"):
    model: ApsSpec
    counters: tuple[str | None, ...]
    """These name the trip counter for each of the model's channels."""

    @classmethod
    def of(cls, model: ApsSpec) -> "TripsSpec | None":
        """None for a model of other counters, such as Scania's."""
        found = find_columns(model.channels, list(map(channel_of, COUNTERS)))
        if model.why_unreadable([index is not None for index in found]):
            return None
        return cls(name=model.name, model=model, counters=tuple(None if at is None else COUNTERS[at] for at in found))

    def start(self, context: Context) -> "TripsMonitor":
        return TripsMonitor(self, context)


class _NoTripYet(ApsVerdict, gc=False):
    @property
    def is_waiting(self) -> bool:
        return True


class TripsState(MonitorState, tag="aps_trips"):
    air: AirState = msgspec.field(default_factory=AirState)

    def interrupt(self, alarms: AlarmTable) -> list[Event]:
        """A trip that ends here is judged with the next frame."""
        self.air.end_trip()
        return []

    def relearn(self) -> None:
        self.air.relearn()


class TripsMonitor(Monitor):
    """It counts with an air monitor of its own. A trip's verdict stands until the next trip ends."""

    channels, auxiliary_slots = AirMonitor.channels, AirMonitor.auxiliary_slots
    state: TripsState

    def __init__(self, spec: TripsSpec, context: Context) -> None:
        self.state, self._counters = TripsState.of(context), spec.counters
        self._air = AirMonitor(replace(context, state=self.state.air, alarms=AlarmTable()))
        self._aps = ApsMonitor(spec.model, context, AT_ONCE)  # One healthy trip clears a fault.
        self.windows = self._air.windows
        self._forget_verdict()

    def restart_windows(self) -> None:
        self._air.restart_windows()
        self.windows = self._air.windows
        self._forget_verdict()

    def score(self, readings: Readings) -> tuple[Sequence[Verdict], RowEvents]:
        trips = {0: self.state.air.last_trip} if self.state.air.last_trip is not self._judged else {}
        trips |= {row: event.counters for row, event in self._air.score(readings)[1] if isinstance(event, TripEnded)}
        verdicts, events = [], RowEvents()
        for row in range(len(readings.values)):
            if counters := trips.get(row):
                events += [(row, event) for event in self._judge(counters)]
            verdicts.append(self._verdict)
        return verdicts, events

    def passing_checks(self, last: Verdict) -> list[str]:
        return self._aps.passing_checks(last)

    def _forget_verdict(self) -> None:
        self._judged: Mapping[str, float | None] | None = None
        self._verdict: Verdict = _NoTripYet(None, None, reason="no trip has ended yet")

    def _judge(self, counters: Mapping[str, float | None]) -> list[Event]:
        values = np.array([[counters.get(name or "") for name in self._counters]], dtype=np.float64)
        verdicts, events = self._aps.score(Readings(values, [None], [0.0], paced=False))
        self._judged, self._verdict = counters, verdicts[-1]
        return [event for _, event in events]
