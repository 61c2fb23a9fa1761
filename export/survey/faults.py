"""Events other than plumes, paired into episodes and put into plain words."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from edge.scoring.records import AlarmEvent
from export.times import plausible_time

_OPENERS = {
    "fault_cleared": ("fault_raised",),
    "sensor_back": ("sensor_lost",),
    "source_back": ("source_lost", "source_blind"),
    "source_problem_cleared": ("source_problem",),
    "trouble_code_cleared": ("trouble_code",),
}
_LASTING = {opener for openers in _OPENERS.values() for opener in openers}
_PLUME_EVENTS = ("plume", "plume_started")
_NO_DETAIL = {"type", "sensor", "troubles", *AlarmEvent.__struct_fields__}
_MAX_DETAIL_CHARACTERS = 400


@dataclass
class FaultPeriod:
    what: str
    vehicle: str | None
    source: str
    detail: str
    start_s: float | None
    seq: int | None
    lasts: bool
    """This is False for an event that has no end, such as an update."""
    ended: bool = False
    end_s: float | None = None


def faults_of(events: Iterable[Mapping[str, Any]], vehicle: str | None) -> list[FaultPeriod]:
    faults = []
    still_open: dict[tuple[str, str], FaultPeriod] = {}
    for event in events:
        name, source = str(event.get("event")), str(event.get("source") or "")
        time_s = plausible_time(event.get("time"))
        # A source's loss and its return are matched by the source's name. All other pairs share an id.
        episode = source if name.startswith("source_") else str(event.get("id"))
        if "address" in event:  # A control unit's troubles share one alarm, and each has a period of its own.
            episode += str([event.get(field) for field in ("spn", "fmi", "code", "sensor")])
        for opener in _OPENERS.get(name, _LASTING & {name}):  # A fault that is raised again ends its last period.
            if fault := still_open.pop((opener, episode), None):
                fault.ended, fault.end_s = True, time_s
        if name not in _OPENERS and name not in _PLUME_EVENTS:
            lasts = name in _LASTING and (name != "source_problem" or "phase" in event)  # 2.0.0 never ended those.
            fault = FaultPeriod(_what(name, event), vehicle, source, _detail(event), time_s, event.get("seq"), lasts)
            faults.append(fault)
            still_open[name, episode] = fault
    return faults


def _what(name: str, event: Mapping[str, Any]) -> str:
    what = f"Fault ({event.get('monitor')})" if name == "fault_raised" else name.replace("_", " ").capitalize()
    return f"{what}: {event['sensor']}" if event.get("sensor") else what


def _detail(event: Mapping[str, Any]) -> str:
    """Put into words the fields that this kind of event has beyond those of every event."""
    added = {field: value for field, value in event.items() if field not in _NO_DETAIL and value not in (None, "", [])}
    text = "; ".join(f"{field.replace('_', ' ')}: {_words(value)}" for field, value in added.items())
    return text if len(text) <= _MAX_DETAIL_CHARACTERS else text[:_MAX_DETAIL_CHARACTERS] + "…"


def _words(value: object) -> str:
    match value:
        case float():
            return f"{value:.4g}"
        case list() | tuple():
            return ", ".join(map(_words, value))
        case dict():
            return " ".join(f"{key} {_words(item)}" for key, item in value.items())
    return str(value)
