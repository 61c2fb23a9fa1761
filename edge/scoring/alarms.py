"""The alarm table. Monitors report what they find, and this alone opens, updates and closes alarms."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import msgspec

from edge.scoring.records import AlarmEvent, Ending, Event, Severity

MAX_OPEN = 256
"""The most alarms of one rule on one source. A further finding opens its alarm once there is room."""


class Finding(AlarmEvent, kw_only=True):
    """A condition that holds now, with its figures. Each kind is a subclass that gives its severity, title and advice.

    When a finding opens or updates an alarm, it becomes that alarm's event.
    """

    closing_event: ClassVar[str] = "fault_cleared"
    subject_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that say what the alarm is about. The closing event repeats them."""

    event: str = "fault_raised"

    @property
    def wants_clip(self) -> bool:
        return self.event == "fault_raised"


class HoldOff(msgspec.Struct, frozen=True, kw_only=True):
    """How long a condition must hold before its alarm opens, and be gone before it closes."""

    open_after: int = 1
    open_after_s: float = 0.0
    """An alarm opens after that many findings in a row, once they have also lasted this long."""
    longest_pause_s: float = math.inf
    """A finding that comes later than this after the last starts the count again."""
    close_after: float = 1
    close_after_s: float = math.inf
    """An alarm closes after that many passes in a row, or on a pass this long after the last finding."""
    spans_breaks: bool = False
    """Whether the count goes on through a break in the stream, or a restart."""


AT_ONCE = HoldOff()


class ListedAlarm(msgspec.Struct):
    """An open alarm, as a status shows it."""

    id: str
    event: str
    monitor: str | None
    time: float | None
    text: str
    severity: Severity = "service"
    title: str = ""
    advice: str = ""
    count: int = 1
    check: str = ""
    found_ago_s: float | None = None
    """How long ago its check last failed, if that was in this run."""


class OpenAlarm(msgspec.Struct):
    listed: ListedAlarm
    closing_event: str
    subject: dict[str, Any]
    evidence: dict[str, Any] = {}
    """What its monitor needs in order to tell later that the condition has gone."""


class _Streak(msgspec.Struct):
    """The findings in a row while an alarm is closed, or the passes in a row while it is open."""

    spans_breaks: bool
    length: int = 0
    first_s: float | None = None
    last_s: float | None = None


class SavedAlarms(msgspec.Struct, omit_defaults=True):
    open: dict[str, OpenAlarm] = {}
    streaks: dict[str, int] = {}


class Alarms:
    """The alarms of one rule on one source. Each has a key that its monitor chooses, such as a sensor's name."""

    def __init__(self, new_id: Callable[[], str] = str, saved: SavedAlarms | None = None, rule: str = "") -> None:
        saved, self._rule = saved or SavedAlarms(), rule
        self.found_ids: set[str] = set()
        """The alarms whose conditions have been found since this was last emptied."""
        self.open = saved.open
        self.streaks = {key: _Streak(True, length) for key, length in saved.streaks.items()}
        self.new_id = new_id

    def found(
        self,
        key: str,
        finding: Finding,
        hold_off: HoldOff = AT_ONCE,
        now_s: float | None = None,
        *,
        evidence: dict[str, Any] | None = None,
        is_news: bool = False,
    ) -> list[Event]:
        """The condition holds. An open alarm is updated only if its event or severity changes, or if `is_news`."""
        if alarm := self.open.get(key):
            self.still_holds(key, now_s)
            if not is_news and (finding.event, finding.severity) == (alarm.listed.event, alarm.listed.severity):
                return []
            finding.id, finding.phase, finding.count = alarm.listed.id, "update", alarm.listed.count
            evidence = evidence or alarm.evidence
        elif self._has_lasted(key, hold_off, now_s) and len(self.open) < MAX_OPEN:
            finding.id, self.streaks[key] = self.new_id(), _Streak(False, last_s=now_s)
        else:
            return []
        finding.detail, finding.check = finding.describe(), finding.check or f"{self._rule}/{key}"
        self.found_ids.add(finding.id)
        words = finding.detail, finding.severity, finding.title, finding.advice
        listed = ListedAlarm(finding.id, finding.event, None, finding.time, *words, finding.count, finding.check)
        subject = {name: getattr(finding, name) for name in finding.subject_fields}
        self.open[key] = OpenAlarm(listed, finding.closing_event, subject, evidence or {})
        return [finding]

    def note(self, key: str, finding: Finding) -> Event:
        """Update an open alarm with news that is no new finding, such as that a part of it has ended."""
        alarm = self.open[key]
        listed, finding.detail = alarm.listed, finding.describe()
        finding.id, finding.phase, finding.count, finding.check = listed.id, "update", listed.count, listed.check
        listed.title = finding.title
        return finding

    def still_holds(self, key: str, now_s: float | None = None) -> None:
        """An open alarm's condition holds. If it had begun to pass, it is counted as having come once more."""
        self.found_ids.add(self.open[key].listed.id)
        if (streak := self.streaks.get(key)) and streak.length:
            self.open[key].listed.count += 1
        self.streaks[key] = _Streak(False, last_s=now_s)

    def passed(self, key: str, hold_off: HoldOff = AT_ONCE, now_s: float | None = None) -> list[Event]:
        """A check that could have seen the condition did not."""
        if key not in self.open:
            self.streaks.pop(key, None)
            return []
        streak = self.streaks.setdefault(key, _Streak(False))
        streak.length, streak.spans_breaks = streak.length + 1, hold_off.spans_breaks
        streak.last_s = now_s if streak.last_s is None else streak.last_s
        well_s = 0.0 if now_s is None or streak.last_s is None else now_s - streak.last_s
        is_over = streak.length >= hold_off.close_after or well_s >= hold_off.close_after_s
        return [self.close(key, "passed")] if is_over else []

    def close(self, key: str, ended_by: Ending, event: AlarmEvent | None = None) -> Event:
        """End an open alarm now. A monitor gives the `event` itself if that has figures of its own."""
        alarm = self.open.pop(key)
        self.streaks.pop(key, None)
        listed = alarm.listed
        self.found_ids.discard(listed.id)
        if event:
            event.detail = event.describe()
        else:
            event = _closing_type(*alarm.subject)(event=alarm.closing_event, detail=listed.text, **alarm.subject)
        event.id, event.phase, event.ended_by, event.count = listed.id, "close", ended_by, listed.count
        event.severity, event.title, event.advice = listed.severity, listed.title, listed.advice
        event.check = listed.check
        return event

    def saved(self) -> SavedAlarms:
        return SavedAlarms(self.open, {key: each.length for key, each in self.streaks.items() if each.spans_breaks})

    def _has_lasted(self, key: str, hold_off: HoldOff, now_s: float | None) -> bool:
        streak, now_s = self.streaks.get(key), now_s or 0.0
        if not streak or (streak.last_s is not None and now_s - streak.last_s > hold_off.longest_pause_s):
            streak = self.streaks[key] = _Streak(hold_off.spans_breaks)
        streak.length, streak.last_s = streak.length + 1, now_s
        streak.first_s = now_s if streak.first_s is None else streak.first_s
        return streak.length >= hold_off.open_after and now_s - streak.first_s >= hold_off.open_after_s


class AlarmTable(dict[str, Alarms]):
    """One monitor's alarms on one source, by the name of their rule."""

    def __init__(self, new_id: Callable[[], str] = str, saved: dict[str, SavedAlarms] | None = None) -> None:
        super().__init__({rule: Alarms(new_id, alarms, rule) for rule, alarms in (saved or {}).items()})
        self._new_id = new_id

    def __missing__(self, rule: str) -> Alarms:
        return self.setdefault(rule, Alarms(self._new_id, rule=rule))

    def listed(self) -> list[ListedAlarm]:
        return [alarm.listed for alarms in self.values() for alarm in alarms.open.values()]

    def take_found_ids(self) -> list[str]:
        return [alarms.found_ids.pop() for alarms in self.values() for _ in range(len(alarms.found_ids))]

    def close_all(self, ended_by: Ending) -> list[Event]:
        for alarms in self.values():
            alarms.streaks.clear()
        return [alarms.close(key, ended_by) for alarms in self.values() for key in list(alarms.open)]

    def restart_streaks(self) -> None:
        """The stream broke, so findings and passes on either side of the break are not in a row."""
        for alarms in self.values():
            alarms.streaks = {key: streak for key, streak in alarms.streaks.items() if streak.spans_breaks}

    def saved(self) -> dict[str, SavedAlarms]:
        return {rule: saved for rule, alarms in self.items() if (saved := alarms.saved()).open or saved.streaks}


class _Closing(AlarmEvent, kw_only=True):
    def describe(self) -> str:
        return f"{super().describe()} (it was: {self.title})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Its type is made on demand, so another process cannot find that by name."""
        return _closing, (msgspec.structs.asdict(self),)


def _closing(fields: dict[str, Any]) -> AlarmEvent:
    return _closing_type(*fields)(**fields)


@functools.cache
def _closing_type(*subject_fields: str) -> Callable[..., AlarmEvent]:
    own = [(name, Any) for name in subject_fields if name not in _Closing.__struct_fields__]
    return msgspec.defstruct("Closing", own, bases=(_Closing,), kw_only=True)  # type: ignore[return-value]
