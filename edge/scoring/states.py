"""What is remembered about one source, for each monitor and for the source itself, and the bytes that store it."""

import functools
import logging
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import cast

import msgspec
from msgspec import msgpack
from msgspec.structs import replace

from edge.scoring.alarms import AlarmTable, ListedAlarm, SavedAlarms
from edge.scoring.monitor import MonitorState
from edge.scoring.records import Event, FrameRecord

SavedStates = Mapping[tuple[str, str], bytes]
"""By source and monitor."""
OWN = ""
"""Stands in the place of a monitor's name, for what concerns the source itself."""

log = logging.getLogger(__name__)


class SourceState(MonitorState, tag="source"):
    """What was settled about the source itself."""

    format: str = ""
    preamble: bytes = b""
    """The preamble of its last layout is kept, since a device may send its header only once."""
    units: dict[str, str] = msgspec.field(default_factory=dict)
    stale_after_s: float = 0.0
    """A longer silence made it stale, at the pace that it last had."""
    quiet_starts: int | None = None
    """If a vehicle's bus last showed it parked, this counts the daemon's starts since."""
    parked_id: str | None = None

    def relearn(self) -> None:
        self.units.clear()


class Memory(msgspec.Struct):
    """All that outlasts one monitor on one source."""

    kind: str
    alarms: AlarmTable
    state: MonitorState | None = None


class _Saved(msgspec.Struct):
    kind: str
    state: msgspec.Raw
    alarms: dict[str, SavedAlarms] = {}
    frame: FrameRecord | None = None
    """The source's last frame, which dates the events that a restart raises."""


class SourceStates:
    """A monitor's memory stays here while the monitor is not running, in case its columns or its model come back."""

    def __init__(self, new_id: Callable[[str], str] = str) -> None:
        """`new_id` is given a monitor's name, and returns the id for a new alarm of that monitor."""
        self.last_frame: FrameRecord | None = None
        self._new_id = new_id
        self._found_s: dict[str, float | None] = {}
        self._as_saved: dict[str, bytes] = {}
        self._calls_waited: Counter[str] = Counter()
        self.by_monitor = {OWN: self.new_memory(OWN, "source")}
        self.by_monitor[OWN].state = SourceState()

    @property
    def own(self) -> SourceState:
        return cast("SourceState", self.by_monitor[OWN].state)

    @property
    def own_alarms(self) -> AlarmTable:
        return self.by_monitor[OWN].alarms

    def new_memory(self, monitor: str, kind: str, alarms: dict[str, SavedAlarms] | None = None) -> Memory:
        return Memory(kind, AlarmTable(functools.partial(self._new_id, monitor or "source"), alarms))

    def listed_alarms(self, now_s: float) -> list[ListedAlarm]:
        """Call this about once a second, since it notes which of them have been found again meanwhile."""
        found = {each for memory in self.by_monitor.values() for each in memory.alarms.take_found_ids()}
        alarms = [(name, alarm) for name, memory in self.by_monitor.items() for alarm in memory.alarms.listed()]
        self._found_s = {alarm.id: now_s if alarm.id in found else self._found_s.get(alarm.id) for _, alarm in alarms}
        return [
            replace(alarm, monitor=name or None, found_ago_s=found_s and round(now_s - found_s, 1))
            for (name, alarm), found_s in zip(alarms, self._found_s.values(), strict=False)
        ]

    def date_alarm(self, event: Event) -> None:
        """A monitor's finding gets its time only when the pipeline stamps it."""
        for alarm in self.by_monitor[event.monitor or OWN].alarms.listed():
            if alarm.id == event.id:
                alarm.time = event.time

    def interrupt(self, monitors: Iterable[str]) -> list[Event]:
        """The events that finish whatever these monitors cannot carry across a break."""
        memories = [(name, self.by_monitor[name]) for name in monitors]
        ended = ((name, each.state.interrupt(each.alarms)) for name, each in memories if each.state)
        return [replace(event, monitor=name) for name, events in ended for event in events]

    def hand_over(self, running: Mapping[str, Memory]) -> list[Event]:
        """Only these monitors run from now on. The alarms of one that a new kind has replaced can never pass."""
        left = {name: memory for name, memory in self.by_monitor.items() if memory is not running.get(name)}
        events = self.interrupt(left)
        for name in filter(running.__contains__, left):
            events += [replace(event, monitor=name) for event in left[name].alarms.close_all("gone")]
        self.by_monitor |= running
        return events

    def relearn(self, monitor: str) -> list[Event]:
        """Close a monitor's alarms in the name of the person who asked. What still holds is found again."""
        memory = self.by_monitor[monitor]
        events = self.interrupt([monitor])
        if monitor != OWN:  # An outage goes on, whatever was repaired.
            events += memory.alarms.close_all("person")
        if memory.state:
            memory.state.relearn()
        return [replace(event, monitor=monitor) for event in events]

    def encoded(self, monitor: str) -> bytes:
        memory = self.by_monitor[monitor]
        return msgpack.encode(_Saved(memory.kind, msgspec.Raw(msgpack.encode(memory.state)), memory.alarms.saved()))

    def save(self, max_bytes: float = math.inf) -> Iterator[tuple[str, bytes]]:
        """Each memory that has changed since it was saved. A large one is given less often, to average `max_bytes`."""
        for name in self.by_monitor:
            self._calls_waited[name] += 1
            encoded = self.encoded(name)
            if encoded != self._as_saved.get(name) and len(encoded) <= max_bytes * self._calls_waited[name]:
                self._as_saved[name], self._calls_waited[name], last = encoded, 0, self.last_frame
                frame = last and FrameRecord(last.source, last.seq, last.time, last.bundle)
                yield name, msgpack.encode(replace(msgpack.decode(encoded, type=_Saved), frame=frame))

    def restore(self, monitor: str, data: bytes) -> bool:
        """Returns whether it could be read."""
        any_state = functools.reduce(operator.or_, MonitorState.__subclasses__()) | None
        try:
            saved = msgpack.decode(data, type=_Saved)
            memory = self.new_memory(monitor, saved.kind, saved.alarms)
            memory.state = msgpack.decode(saved.state, type=any_state if monitor else SourceState)
        except ValueError as error:
            log.warning(f"Monitor {monitor} starts afresh, since its saved state is damaged ({error}).")
            return False
        self.by_monitor[monitor], self.last_frame = memory, saved.frame
        self._as_saved[monitor] = self.encoded(monitor)
        return True
