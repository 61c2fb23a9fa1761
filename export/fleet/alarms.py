"""An alarm as the office knows it: that of one vehicle, put together from events in any order. No I/O."""

from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec.structs import replace

from edge.scoring.records import Ending, Phase, Severity
from firmware_bridge.timing import LAST_DATE_S

Name = Annotated[str, msgspec.Meta(max_length=200)]
Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=LAST_DATE_S)]
MAX_SUMMARY_CHARACTERS = 300
_decode_fields = msgspec.json.Decoder(dict[str, Any]).decode


# Gateways up to 2.0.0 send no phase and no words, and a fleet is upgraded over months.
_OPENING_EVENTS = ("plume_started", "fault_raised", "sensor_lost", "trouble_code", "source_blind", "source_problem")
_TELLING_FIELDS = (
    "level", "max_ch4_ppm", "sensor", "finding", "rule", "value", "unit", "counters",
    "spn", "fmi", "code", "reason", "problem",
)  # fmt: skip


class ReportedEvent(msgspec.Struct, frozen=True):
    """The fields that every event has, and those of an alarm's events."""

    event: Name
    id: Name = ""
    message_id: Name = ""
    source: Name | None = None
    monitor: Name | None = None
    bundle: Name | None = None
    time: float | None = None
    gateway_time: float | None = None
    phase: Phase | None = None
    severity: Severity | None = None
    title: str = ""
    advice: str = ""
    detail: str = ""
    check: Annotated[str, msgspec.Meta(max_length=1000)] = ""
    count: Number = 1
    ended_by: Ending | None = None
    installation: Name | None = None
    number: Number | None = None
    uptime_s: Seconds | None = None
    run_started: Seconds | None = None
    has_device_time: bool = False

    @property
    def run(self) -> str:
        return run_of(self.message_id)

    @property
    def raises(self) -> bool:
        """Whether it says that an alarm is open."""
        return bool(self.id) and (self.phase != "close" if self.phase else self.event in _OPENING_EVENTS)


class Dated(NamedTuple):
    time: float
    latest_time: float | None = None
    """This is set if `time` is unsure, and the true time is no later."""


class Alarm(msgspec.Struct, frozen=True, gc=False):
    """Its fields are the columns of the `alarms` table, in order."""

    vehicle: str
    id: str
    event: str
    summary: str
    source: str | None
    monitor: str | None
    bundle: str | None
    time: float
    ended: float | None = None
    """A closed alarm may lack this, if only a heartbeat told of its end."""
    open: bool = True
    label: bool | None = None
    gateway_time: float = 0.0
    """The gateway's clock at the alarm's latest event."""
    last_message_id: str = ""
    message_id: str = ""
    """The event that `summary` is from. It is empty while only a heartbeat has told of the alarm."""
    severity: Severity | None = None
    """Unknown for the alarms of gateways up to 2.0.0, which have no title or advice either."""
    title: str = ""
    advice: str = ""
    check: str = ""
    count: int = 1
    installation: str | None = None
    last_number: int | None = None
    """`installation` and `last_number` place the alarm's last event in its vehicle's journal."""
    latest_time: float | None = None
    forgotten: bool = False
    """It is open, and its vehicle no longer knows of it, as after its card was replaced."""
    ended_by: Ending | None = None

    @property
    def time_unsure(self) -> bool:
        return self.latest_time is not None

    @property
    def is_blindness(self) -> bool:
        return self.event.startswith("source_")

    @property
    def is_to_act_on(self) -> bool:
        """Whether it puts its vehicle in alarm while it is open."""
        return not self.is_blindness and self.label is not False and self.severity != "note"


def new_alarm(vehicle: str, event: ReportedEvent, dated: Dated) -> Alarm:
    about = event.event, "", event.source, event.monitor, event.bundle, dated.time
    known = {"gateway_time": event.gateway_time or 0.0, "latest_time": dated.latest_time}
    alarm = replace(Alarm(vehicle, event.id, *about), installation=event.installation, **known)
    return _in_words_of(event, event.detail, alarm)


def after_event(alarm: Alarm, event: ReportedEvent, record: bytes, dated: Dated) -> Alarm:
    """Update an alarm with one of its own events, which may come in any order."""
    raises = event.raises
    if raises and (dated.time < alarm.time or not alarm.message_id):
        alarm = replace(alarm, time=dated.time, latest_time=dated.latest_time)
    # Of closing events, only a plume's tells more than the opening one did.
    if (raises or event.event == "plume") and not _follows(alarm.message_id, event.message_id):
        alarm = _in_words_of(event, event.detail or _fields_in_words(event.event, record), alarm)
        alarm = replace(alarm, message_id=event.message_id, bundle=event.bundle)
    if _is_latest(event, alarm):
        place = {"last_message_id": event.message_id, "installation": event.installation, "last_number": event.number}
        alarm = replace(alarm, count=max(alarm.count, event.count), **place)
        # What a person closed at the office opens again only for news from after that.
        if alarm.ended_by != "person" or (raises and dated.time > (alarm.ended or 0)):
            ending = (None, None) if raises else (max(dated.time, alarm.time), event.ended_by)
            alarm = replace(alarm, open=raises, forgotten=False, ended=ending[0], ended_by=ending[1])
    return replace(alarm, gateway_time=max(alarm.gateway_time, event.gateway_time or 0.0))


def closed(alarm: Alarm, ended_by: Ending, now: float) -> Alarm:
    return replace(alarm, open=False, forgotten=False, ended=max(now, alarm.time), ended_by=ended_by)


def run_of(message_id: str) -> str:
    return message_id.rpartition("-")[0]


def _is_latest(event: ReportedEvent, alarm: Alarm) -> bool:
    if event.number and alarm.last_number and event.installation == alarm.installation:
        return event.number >= alarm.last_number
    # Without numbers, two runs' events cannot be ordered. The ending then wins, until a heartbeat lists the alarm.
    is_news = _follows(event.message_id, alarm.last_message_id) or not alarm.last_message_id
    return is_news or not (event.raises or _follows(alarm.last_message_id, event.message_id))


def _follows(message_id: str, other_id: str) -> bool:
    """A message's id is its run's and then a count, so this needs no clock."""
    (run, _, count), (other_run, _, other_count) = message_id.rpartition("-"), other_id.rpartition("-")
    return bool(other_id) and run == other_run and (len(count), count) > (len(other_count), other_count)


def _in_words_of(event: ReportedEvent, detail: str, alarm: Alarm) -> Alarm:
    summary = f"{event.title} – {detail}" if event.title else detail
    summary, title, advice = (text[:MAX_SUMMARY_CHARACTERS] for text in (summary, event.title, event.advice))
    return replace(alarm, summary=summary, severity=event.severity, title=title, advice=advice, check=event.check)


def _fields_in_words(name: str, record: bytes) -> str:
    fields = _decode_fields(record)
    told = ", ".join(f"{key} {fields[key]}" for key in _TELLING_FIELDS if fields.get(key) not in (None, ""))
    return name.replace("_", " ") + f": {told}" * bool(told)
