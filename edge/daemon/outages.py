"""The times when a source is not being watched: it is lost, or it sends and nothing can be made of it."""

import itertools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Literal

from edge.scoring.records import Event, Verdict
from edge.scoring.states import OpenAlarm, SourceState

NO_FRAME = ""
"""Stands among the monitors' names for bytes that gave no frame, or frames that nothing reads."""


class SourceLost(Event, kw_only=True):
    event: str = "source_lost"
    reason: str

    def describe(self) -> str:
        return f"source lost: {self.reason}"


class SourceBlind(Event, kw_only=True):
    is_alarm = True
    event: str = "source_blind"
    reason: str
    sample: str
    """The last bytes that came, with all but plain text escaped."""

    def describe(self) -> str:
        return f"source blind: {self.reason}" + (f" A sample: {self.sample}" if self.sample else "")


class SourceBack(Event, kw_only=True):
    event: str = "source_back"


class Outages:
    """One episode runs from a source's first `source_lost` or `source_blind` to its `source_back`, across restarts."""

    def __init__(self, source: str, state: SourceState, run: str) -> None:
        self.now: Literal["lost", "blind"] | None = None
        self.reason: str | None = None
        self.unknown_since_s: dict[str, float] = {}
        """By monitor, when the source began to send without giving it a verdict, plus any wait that it is allowed."""
        self._waits_s: dict[str, float] = {}
        self._source, self._state = source, state
        self._ids = (f"{run}-{source}-outage-{number}" for number in itertools.count(1))

    def see(self, verdicts: Mapping[str, Sequence[Verdict]], is_of_use: bool, now_s: float) -> list[Event]:
        """Frames came. Returns the `source_back`, if they end an outage."""
        before, unknown = self.unknown_since_s, {}
        for name, of_monitor in verdicts.items():
            if (last := of_monitor[-1]).alarm is None and (wait_s := last.longest_wait_s) < math.inf:
                goes_on = name in before and all(verdict.alarm is None for verdict in of_monitor)
                unknown[name] = (before[name] - self._waits_s[name] if goes_on else now_s) + wait_s
                self._waits_s[name] = wait_s
        if not is_of_use:
            unknown[NO_FRAME] = before.get(NO_FRAME, now_s)
        self.unknown_since_s = unknown
        if self._state.outage_id is None or (unknown and self.now != "lost"):
            return []
        back = SourceBack(id=self._state.outage_id, source=self._source)
        self._state.alarms.pop(back.id, None)
        self._state.outage_id = self.now = self.reason = None
        return [back]

    def lose(self, reason: str) -> list[Event]:
        self.unknown_since_s = {}
        return self._become("lost", SourceLost(reason=reason))

    def go_blind(self, reason: str, sample: bytes) -> list[Event]:
        return self._become("blind", SourceBlind(reason=reason, sample=repr(sample)[2:-1]))

    def _become(self, now: Literal["lost", "blind"], event: SourceLost | SourceBlind) -> list[Event]:
        if self.now == now:
            return []
        self.now, self.reason = now, event.reason
        event.source = self._source
        event.id = self._state.outage_id = self._state.outage_id or next(self._ids)
        self._state.alarms[event.id] = OpenAlarm(event.id, event.event, None, round(time.time(), 3), event.describe())
        return [event]
