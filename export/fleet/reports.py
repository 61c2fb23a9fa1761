"""What is known of one vehicle, and how a heartbeat changes that. No I/O.

Every text in here is the vehicle's, and is never trusted to be short or printable.
"""

from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import replace

from edge.daemon.mqtt import MESSAGE_FORMAT_VERSION
from edge.scoring.records import Severity
from edge.update.status import UpdateStatus
from edge.update.store import UpdateCheck
from export.fleet.alarms import MAX_SUMMARY_CHARACTERS, Alarm, Name, ReportedEvent

MAX_MESSAGE_BYTES = 256 * 1024
MAX_REPORT_BYTES = 16 * 1024
"""An event, or what is kept of a heartbeat. A daemon's are under a quarter of this."""
UNREADABLE_SHOWN_S = 86_400
_REMEMBERED_RUNS = 4
_MAX_UNHEARD_S = 86_400

_Shape = TypeVar("_Shape")


class Message(msgspec.Struct, frozen=True, gc=False):
    vehicle: str
    subject: str
    payload: bytes
    retained: bool
    """The broker had kept it, so it may be old."""
    received: float


class Vehicle(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    heard: float | None = None
    online: bool | None = None
    bundle: str | None = None
    update: UpdateStatus | None = None
    """None for a daemon that runs a fixed bundle."""
    problem: UpdateCheck | None = None
    """The updater's last refusal or wait. It outlasts checks that could not reach the server."""
    unwatched: dict[str, str] = {}
    """The sources that are blind or lost, and why."""
    unreadable: str | None = None
    unreadable_at: float = 0.0
    runs: tuple[str, ...] = ()
    """The daemon's latest run ids, newest last."""
    uptime_s: float = 0.0
    frames: int = 0
    heartbeat_id: str | None = None
    duplicate_seen: float | None = None
    day: int = 0
    bytes_that_day: int = 0


class HistoryEntry(msgspec.Struct, frozen=True):
    """An update event."""

    message_id: str
    event: str
    gateway_time: float | None = None
    version: str | None = None
    reason: str | None = None


class Presence(msgspec.Struct):
    online: bool


class _Envelope(msgspec.Struct):
    format_version: int
    vehicle: str | None = None


class _Monitor(msgspec.Struct):
    alarm: bool | None = None


class _ListedAlarm(msgspec.Struct):
    id: Name
    event: Name
    text: str
    monitor: Name | None = None
    time: float | None = None
    severity: Severity | None = None
    title: str = ""
    advice: str = ""


class _ReportedSource(msgspec.Struct):
    state: Name = "unknown"
    problem: str | None = None
    frames: Annotated[int, msgspec.Meta(ge=0, le=2**53)] = 0
    monitors: dict[str, _Monitor] = {}
    alarms: list[_ListedAlarm] | None = None
    """Release 1.0.0 lists none."""


class Heartbeat(msgspec.Struct):
    message_id: Name
    run: Name
    gateway_time: float
    uptime_s: float | None = None
    bundle: Name | None = None
    update: UpdateStatus | None = None
    sources: dict[Name, _ReportedSource] = {}

    def open_alarms(self) -> dict[str, ReportedEvent]:
        """By id, each as the event that opened it."""
        return {
            each.id: ReportedEvent(
                *(each.event, each.id, "", name, each.monitor, self.bundle, each.time, self.gateway_time),
                *("open", each.severity, each.title, each.advice, each.text),
            )
            for name, source in self.sources.items()
            for each in source.alarms or ()
        }

    def would_list(self, alarm: Alarm) -> bool:
        """Whether an alarm that it does not list must be over."""
        if (source := self.sources.get(alarm.source or "")) is None:  # It has left the vehicle's config.
            return any(other.alarms is not None for other in self.sources.values())
        if source.alarms is None or alarm.is_blindness:
            return source.state == "live" and source.monitors.get(alarm.monitor or "", _Monitor(False)).alarm is False
        return True

    def unwatched(self) -> dict[str, str]:
        return {
            name: f"{source.state}: {source.problem or 'it sends nothing'}"[:MAX_SUMMARY_CHARACTERS]
            for name, source in self.sources.items()
            if source.state in ("blind", "silent", "absent")
        }


def decoded(message: Message, shape: type[_Shape], max_bytes: int = MAX_MESSAGE_BYTES) -> _Shape:
    """Raises ValueError, or RecursionError."""
    if len(message.payload) > max_bytes:
        raise ValueError(f"it is over the limit of {max_bytes:,} bytes")
    envelope = msgspec.json.decode(message.payload, type=_Envelope)
    if envelope.format_version > MESSAGE_FORMAT_VERSION:
        raise ValueError(f"its format version {envelope.format_version} is newer than this roadwatch reads")
    if envelope.vehicle not in (None, message.vehicle):
        raise ValueError("it claims to be from another vehicle")
    return msgspec.json.decode(message.payload, type=shape)


def after_heartbeat(vehicle: Vehicle, heartbeat: Heartbeat, message: Message) -> Vehicle:
    """Raises ValueError."""
    check = heartbeat.update.check if heartbeat.update else None
    problem = check if check and check.outcome in ("refused", "waiting") else None
    # A run never comes back once its daemon has restarted, so one that does belongs to a second gateway.
    is_duplicate = heartbeat.run in vehicle.runs[:-1]
    after = replace(
        vehicle,
        heard=min(heartbeat.gateway_time, message.received) if message.retained else message.received,
        bundle=heartbeat.bundle,
        update=heartbeat.update,
        problem=vehicle.problem if check and check.outcome == "failed" else problem,
        unwatched=heartbeat.unwatched(),
        unreadable=vehicle.unreadable if message.received - vehicle.unreadable_at < UNREADABLE_SHOWN_S else None,
        runs=(*(run for run in vehicle.runs if run != heartbeat.run), heartbeat.run)[-_REMEMBERED_RUNS:],
        uptime_s=heartbeat.uptime_s or 0.0,
        frames=sum(source.frames for source in heartbeat.sources.values()),
        heartbeat_id=heartbeat.message_id,
        duplicate_seen=message.received if is_duplicate else vehicle.duplicate_seen,
    )
    if len(msgspec.json.encode(after)) > MAX_REPORT_BYTES:
        raise ValueError(f"it is over the limit of {MAX_REPORT_BYTES:,} bytes")
    return after


def hours_scored(before: Vehicle, after: Vehicle) -> float:
    """The daemon's time between two heartbeats, if it read frames. No vehicle can claim more than has passed here."""
    start = before if before.runs[-1:] == after.runs[-1:] else Vehicle()
    passed_s = _MAX_UNHEARD_S if before.heard is None or after.heard is None else after.heard - before.heard
    if after.frames <= start.frames:
        return 0.0
    return max(min(after.uptime_s - start.uptime_s, passed_s, _MAX_UNHEARD_S), 0) / 3600
