"""What people do about alarms. Each action is kept, with who did it."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from export.fleet.alarms import Alarm, closed
from export.fleet.database import Reports

MAX_NOTE_CHARACTERS = 2000

Deed = Literal["take", "note", "close", "repaired", "true", "false", "none"]
_LABELS: dict[Deed, bool | None] = {"repaired": True, "true": True, "false": False, "none": None}
_WORDS: dict[Deed, str] = {
    "take": "took it",
    "note": "added a note",
    "close": "closed it",
    "repaired": "marked it as repaired",
    "true": "marked it as true",
    "false": "marked it as false",
    "none": "took its label back",
}


class Action(NamedTuple):
    time: float
    person: str
    deed: Deed
    note: str = ""

    @property
    def words(self) -> str:
        return f"{self.person} {_WORDS[self.deed]}"


def act(reports: Reports, alarm: Alarm, action: Action) -> None:
    """Call this in the transaction in which the alarm was read."""
    reports.connection.execute("INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?)", (alarm.vehicle, alarm.id, *action))
    if action.deed in _LABELS:
        reports.set_label(alarm, _LABELS[action.deed])
        alarm = replace(alarm, label=_LABELS[action.deed])
    if alarm.open and action.deed in ("close", "repaired"):
        reports.put_alarm(closed(alarm, "person", action.time))


def actions_on(reports: Reports, alarm: Alarm) -> list[Action]:
    query = "SELECT time, person, action, note FROM actions WHERE vehicle = ? AND id = ? ORDER BY rowid"
    return [Action(*row) for row in reports.connection.execute(query, (alarm.vehicle, alarm.id))]


def state_of(alarm: Alarm, actions: list[Action]) -> str:
    is_repaired = any(action.deed == "repaired" for action in actions)
    if alarm.label is False:
        return "false alarm"
    if not alarm.open:
        endings = {"gone": "gone", "passed": "passed", "person": "repaired" if is_repaired else "closed"}
        return endings.get(alarm.ended_by or "", "ended")
    state = "open, forgotten by the vehicle" if alarm.forgotten else "open"
    state = "open again after a repair" if is_repaired else state
    takers = [action.person for action in actions if action.deed == "take"]
    return f"{state}, taken by {takers[-1]}" if takers else state
