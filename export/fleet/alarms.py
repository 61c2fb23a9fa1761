"""An alarm as the office knows it: that of one vehicle, put together from events in any order. No I/O."""

from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from edge.scoring.records import Phase, Severity
from firmware_bridge.timing import is_date

Name = Annotated[str, msgspec.Meta(max_length=200)]
MAX_SUMMARY_CHARACTERS = 300
_CLOCK_SLACK_S = 86_400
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

    @property
    def raises(self) -> bool:
        """Whether it says that an alarm is open."""
        return bool(self.id) and (self.phase != "close" if self.phase else self.event in _OPENING_EVENTS)

    def date(self, received: float) -> float:
        """By the device's clock, else the gateway's, else ours: the first that has been set."""
        for time in (self.time, self.gateway_time):
            if is_date(time) and time < received + _CLOCK_SLACK_S:
                return time
        return received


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
    """Unknown for one that has closed if only a heartbeat said so."""
    open: bool = True
    label: bool | None = None
    gateway_time: float = 0.0
    """Of the last news of it."""
    last_message_id: str = ""
    message_id: str = ""
    """Of the event that `summary` is from. Empty while only a heartbeat has told of it."""
    severity: Severity | None = None
    """Unknown for the alarms of gateways up to 2.0.0, which have no title or advice either."""
    title: str = ""
    advice: str = ""

    @property
    def is_blindness(self) -> bool:
        return self.event.startswith("source_")

    @property
    def is_to_act_on(self) -> bool:
        """Whether it puts its vehicle in alarm while it is open."""
        return not self.is_blindness and self.label is not False


def new_alarm(vehicle: str, event: ReportedEvent, received: float) -> Alarm:
    about = event.event, "", event.source, event.monitor, event.bundle
    alarm = Alarm(vehicle, event.id, *about, event.date(received), gateway_time=event.gateway_time or 0.0)
    return _in_words_of(event, event.detail, alarm)


def after_event(alarm: Alarm, event: ReportedEvent, record: bytes, received: float) -> Alarm:
    """After an event with its id."""
    date, raises = event.date(received), event.raises
    if raises:
        alarm = replace(alarm, time=min(alarm.time, date))
    # Of closing events, only a plume's tells more than the opening one did.
    if (raises or event.event == "plume") and not _follows(alarm.message_id, event.message_id):
        alarm = _in_words_of(event, event.detail or _fields_in_words(event.event, record), alarm)
        alarm = replace(alarm, message_id=event.message_id, bundle=event.bundle)
    # Events of two runs of a daemon cannot be ordered. The ending then wins, until a heartbeat lists the alarm.
    is_news = _follows(event.message_id, alarm.last_message_id) or not alarm.last_message_id
    if is_news or not (raises or _follows(alarm.last_message_id, event.message_id)):
        alarm = replace(alarm, open=raises, ended=None if raises else date, last_message_id=event.message_id)
    return replace(alarm, gateway_time=max(alarm.gateway_time, event.gateway_time or 0.0))


def _follows(message_id: str, other_id: str) -> bool:
    """A message's id is its run's and then a count, so this needs no clock."""
    (run, _, count), (other_run, _, other_count) = message_id.rpartition("-"), other_id.rpartition("-")
    return bool(other_id) and run == other_run and (len(count), count) > (len(other_count), other_count)


def _in_words_of(event: ReportedEvent, detail: str, alarm: Alarm) -> Alarm:
    summary = f"{event.title} – {detail}" if event.title else detail
    summary, title, advice = (text[:MAX_SUMMARY_CHARACTERS] for text in (summary, event.title, event.advice))
    return replace(alarm, summary=summary, severity=event.severity, title=title, advice=advice)


def _fields_in_words(name: str, record: bytes) -> str:
    fields = _decode_fields(record)
    told = ", ".join(f"{key} {fields[key]}" for key in _TELLING_FIELDS if fields.get(key) not in (None, ""))
    return name.replace("_", " ") + f": {told}" * bool(told)
