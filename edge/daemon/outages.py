"""The times when a source is not being watched: it is lost, or it sends and nothing can be made of it."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Literal

from edge.scoring.alarms import Finding
from edge.scoring.records import Event, Severity, Verdict
from edge.scoring.states import SourceStates

NO_FRAME = ""
"""Stands among the monitors' names for bytes that gave no frame, or frames that nothing reads."""


class _Outage(Finding, kw_only=True):
    closing_event = "source_back"
    subject_fields = ("source",)

    reason: str


class SourceLost(_Outage, kw_only=True):
    event: str = "source_lost"
    title: str = "A device has stopped sending"
    advice: str = "If it should be on, check its power and its cable"

    def describe(self) -> str:
        return f"source lost: {self.reason}"


class SourceBlind(_Outage, kw_only=True):
    event: str = "source_blind"
    title: str = "A device is not being watched"
    advice: str = "Run `roadwatch status` on the gateway, which gives the cause"
    sample: str
    """The last bytes that came, with all but plain text escaped."""

    def describe(self) -> str:
        return f"source blind: {self.reason}" + (f" A sample: {self.sample}" if self.sample else "")


class SourceParked(Event, kw_only=True):
    """A bus fell silent after its engine had stopped, which is no alarm."""

    event: str = "source_lost"
    reason: str = "The vehicle is parked."
    parked: bool = True

    def describe(self) -> str:
        return "parked"


class Outages:
    """One alarm runs from a source's first `source_lost` or `source_blind` to its `source_back`, across restarts."""

    def __init__(self, source: str, states: SourceStates) -> None:
        self.now: Literal["lost", "blind"] | None = None
        self.reason: str | None = None
        self.unknown_since_s: dict[str, float] = {}
        """By monitor, when the source began to send without giving it a verdict, plus any wait that it is allowed."""
        self._waits_s: dict[str, float] = {}
        self._source, self._alarms, self._state = source, states.own_alarms["outage"], states.own

    def see(self, verdicts: Mapping[str, Sequence[Verdict]], is_of_use: bool, now_s: float) -> list[Event]:
        """Frames came. Returns the `source_back` if they end an outage, dated by their arrival."""
        before, unknown = self.unknown_since_s, {}
        for name, of_monitor in verdicts.items():
            if (last := of_monitor[-1]).alarm is None and (wait_s := last.longest_wait_s) < math.inf:
                goes_on = name in before and all(verdict.alarm is None for verdict in of_monitor)
                unknown[name] = (before[name] - self._waits_s[name] if goes_on else now_s) + wait_s
                self._waits_s[name] = wait_s
        if not is_of_use:
            unknown[NO_FRAME] = before.get(NO_FRAME, now_s)
        self.unknown_since_s = unknown
        if self._state.parked_id:
            back = Event(event="source_back", id=self._state.parked_id, source=self._source)
        elif self._alarms.open and (self.now == "lost" or not unknown):
            back = self._alarms.close("", "passed")
        else:
            return []
        self.now = self.reason = self._state.parked_id = None
        back.time = round(time.time() - (time.monotonic() - now_s), 3)
        return [back]

    @property
    def is_parked(self) -> bool:
        return self.now == "lost" and bool(self._state.parked_id)

    def park(self, reason: str) -> list[Event]:
        """A source that was not being watched before it fell silent keeps its alarm."""
        if self._alarms.open:
            return self.lose(reason, "service")
        self.now, self.reason, self.unknown_since_s = "lost", None, {}
        if self._state.parked_id:
            return []
        self._state.parked_id = self._alarms.new_id()
        return [SourceParked(id=self._state.parked_id, source=self._source)]

    def lose(self, reason: str, severity: Severity) -> list[Event]:
        self.unknown_since_s = {}
        return self._become("lost", SourceLost(reason=reason, severity=severity))

    def go_blind(self, reason: str, sample: bytes) -> list[Event]:
        return self._become("blind", SourceBlind(reason=reason, sample=repr(sample)[2:-1]))

    def _become(self, now: Literal["lost", "blind"], finding: _Outage) -> list[Event]:
        if self.now == now and not self._state.parked_id:
            return []
        self._state.parked_id = None
        self.now, self.reason = now, finding.reason
        finding.source, finding.time = self._source, round(time.time(), 3)
        return self._alarms.found("", finding, is_news=True)
