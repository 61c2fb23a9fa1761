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
from export.fleet.alarms import MAX_SUMMARY_CHARACTERS, Name, Number, ReportedEvent, Seconds
from export.fleet.installations import Installation
from firmware_bridge.timing import is_date

MAX_MESSAGE_BYTES = 256 * 1024
MAX_REPORT_BYTES = 16 * 1024
"""The limit on an event, and on what is kept of a heartbeat. A daemon's own are under a quarter of it."""
UNREADABLE_SHOWN_S = 86_400
_REMEMBERED_RUNS = _REMEMBERED_INSTALLATIONS = 4
_MAX_UNHEARD_S = 86_400
_BUNDLE_FORMAT_OF_2_0 = 2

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
    is_heard_unsure: bool = False
    """Its last heartbeat was one that the broker had kept, and its clock gave no date."""
    online: bool | None = None
    software: str | None = None
    """Gateways up to 2.0.0 do not say."""
    newest_bundle_format: int = _BUNDLE_FORMAT_OF_2_0
    bundle: str | None = None
    update: UpdateStatus | None = None
    """None for a daemon that runs a fixed bundle."""
    problem: UpdateCheck | None = None
    """The updater's last refusal or wait. It outlasts checks that could not reach the server."""
    unwatched: dict[str, str] = {}
    """The sources that are blind or lost, and why, from a gateway that is too old to raise alarms for them."""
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
    installations: tuple[Installation, ...] = ()
    """The one that sent the last heartbeat comes last."""
    reinstalled: float | None = None
    retired: float | None = None
    heard_since_retired: float | None = None

    def installation(self, name: str | None) -> Installation | None:
        return next((each for each in self.installations if each.id == name), None)

    def with_event(self, name: str, number: int) -> "Vehicle":
        known = self.installations
        if not self.installation(name):
            known = (Installation(name), *known[1 - _REMEMBERED_INSTALLATIONS :])
        return replace(self, installations=tuple(e.with_event(number) if e.id == name else e for e in known))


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


class ReportedMonitor(msgspec.Struct):
    alarm: bool | None = None
    passing: list[str] = []


class ReportedAlarm(msgspec.Struct):
    id: Name
    event: Name
    text: str
    monitor: Name | None = None
    time: float | None = None
    severity: Severity | None = None
    title: str = ""
    advice: str = ""
    check: Annotated[str, msgspec.Meta(max_length=1000)] = ""
    count: Number = 1
    found_ago_s: Seconds | None = None


class ReportedSource(msgspec.Struct):
    state: Name = "unknown"
    problem: str | None = None
    frames: Number = 0
    monitors: dict[str, ReportedMonitor] = {}
    alarms: list[ReportedAlarm] | None = None
    """Release 1.0.0 lists none."""


class ReportedJournal(msgspec.Struct):
    backlog: int = 0
    installation: Name | None = None
    first_event: Number = 1
    sent_through: Number = 0
    last_event: Number = 0


class Heartbeat(msgspec.Struct):
    message_id: Name
    run: Name
    gateway_time: float
    uptime_s: Seconds | None = None
    run_started: Seconds | None = None
    board: Name | None = None
    software: Name | None = None
    newest_bundle_format: Number = _BUNDLE_FORMAT_OF_2_0
    bundle: Name | None = None
    update: UpdateStatus | None = None
    sources: dict[Name, ReportedSource] = {}
    journal: ReportedJournal | None = None

    @property
    def installation(self) -> str | None:
        """Gateways up to 2.0.0 have none."""
        return self.journal.installation if self.journal else None

    def as_event(self) -> ReportedEvent:
        """An event with the heartbeat's times, from which its run can be dated."""
        made = ReportedEvent("heartbeat", message_id=f"{self.run}-", gateway_time=self.gateway_time)
        return replace(made, uptime_s=self.uptime_s, run_started=self.run_started)

    def opening_event(self, source: str, listed: ReportedAlarm) -> ReportedEvent:
        about = listed.event, listed.id, "", source, listed.monitor, self.bundle, listed.time, self.gateway_time
        words = listed.severity, listed.title, listed.advice, listed.text, listed.check, listed.count
        return ReportedEvent(*about, "open", *words, installation=self.installation)

    def unwatched(self) -> dict[str, str]:
        return {
            name: f"{source.state}: {source.problem or 'it sends nothing'}"[:MAX_SUMMARY_CHARACTERS]
            for name, source in self.sources.items()
            if source.state in ("blind", "silent", "absent") and not self.board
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


def after_heartbeat(vehicle: Vehicle, heartbeat: Heartbeat, message: Message, made: float | None) -> Vehicle:
    """`made` is when the heartbeat was made, if that is known. Raises ValueError."""
    check = heartbeat.update.check if heartbeat.update else None
    problem = check if check and check.outcome in ("refused", "waiting") else None
    # Neither a run nor a journal comes back once another has followed it, so one that does is a second gateway's.
    heard_from = [each.id for each in vehicle.installations if each.board]
    is_duplicate = heartbeat.run in vehicle.runs[:-1] or heartbeat.installation in heard_from[:-1]
    is_reinstalled = heard_from and heartbeat.installation and heartbeat.installation not in heard_from
    is_dated = made is not None or is_date(heartbeat.gateway_time)
    by_its_clock = max(heartbeat.gateway_time, vehicle.heard or 0) if is_dated else message.received
    after = replace(
        vehicle,
        heard=min(made or by_its_clock, message.received),
        is_heard_unsure=not is_dated,
        installations=_installations_after(vehicle, heartbeat),
        reinstalled=message.received if is_reinstalled else vehicle.reinstalled,
        software=heartbeat.software,
        newest_bundle_format=heartbeat.newest_bundle_format,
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


def _installations_after(vehicle: Vehicle, heartbeat: Heartbeat) -> tuple[Installation, ...]:
    if not (journal := heartbeat.journal) or not (name := journal.installation):
        return vehicle.installations
    known = vehicle.installation(name) or Installation(name)
    if heartbeat.run not in vehicle.runs and journal.last_event < known.last_event:
        known = known.rewound(journal.last_event)
    latest = Installation(
        name, heartbeat.board or "?", known.stored, journal.first_event, journal.sent_through, journal.last_event
    )
    return (*(each for each in vehicle.installations if each.id != name), latest)[-_REMEMBERED_INSTALLATIONS:]


def hours_scored(before: Vehicle, after: Vehicle) -> float:
    """The daemon's time between two heartbeats, if it read frames. No vehicle can claim more than has passed here."""
    start = before if before.runs[-1:] == after.runs[-1:] else Vehicle()
    passed_s = _MAX_UNHEARD_S if before.heard is None or after.heard is None else after.heard - before.heard
    if after.frames <= start.frames:
        return 0.0
    return max(min(after.uptime_s - start.uptime_s, passed_s, _MAX_UNHEARD_S), 0) / 3600
