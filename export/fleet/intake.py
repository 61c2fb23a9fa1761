"""Storing vehicles' messages. Each can change only the records of the vehicle whose topic it came on."""

import logging
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from edge.recordings.clips import Clip
from export.fleet.alarms import Alarm, Dated, ReportedEvent, after_event, new_alarm
from export.fleet.database import AlarmFilter, Reports
from export.fleet.dating import KnownBy, Run, Runs, date_of
from export.fleet.reconcile import Reconciler
from export.fleet.reports import (
    MAX_REPORT_BYTES,
    Heartbeat,
    HistoryEntry,
    Message,
    Presence,
    Vehicle,
    after_heartbeat,
    decoded,
    hours_scored,
)

MAX_VEHICLES = 100_000
MAX_ID_CHARACTERS = 200
MAX_BYTES_A_DAY = 64 * 2**20
"""This limit is for each vehicle, so that none can fill the disk for the others."""
_ROW_BYTES = 512
"""What a stored message takes beyond its own bytes."""
_PUT_EVENT = "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_decode_event = msgspec.json.Decoder(ReportedEvent).decode
_Plain = str | int | float | bool | None
_Nested = _Plain | list[_Plain] | dict[str, _Plain]
_check_values = msgspec.json.Decoder(dict[str, _Plain | list[_Nested] | dict[str, _Nested]]).decode
"""Refuses deep nesting. `fleet alarms --json` copies records as they came, and one such would stop its reader."""

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, reports: Reports) -> None:
        self._reports, self._db = reports, reports.connection
        self._is_full, self._runs = False, Runs(self._db)

    def store(self, messages: Iterable[Message]) -> dict[str, Vehicle]:
        """Store them in one synced transaction, and return their senders as they now stand.

        A message that cannot be read is noted against its vehicle.
        """
        vehicles: dict[str, Vehicle] = {}
        with self._reports.transaction():
            self._runs = Runs(self._db)
            for message in messages:
                if vehicle := vehicles.get(message.vehicle) or self._known_or_new(message.vehicle):
                    vehicles[message.vehicle] = self._take(vehicle, message)
            for run in self._runs.save():
                self._date_again(run)
            self._reports.put_vehicles(vehicles)
        return vehicles

    def _known_or_new(self, name: str) -> Vehicle | None:
        """None for an id that is past the limits."""
        if known := self._reports.vehicle(name):
            return known
        (count,) = self._db.execute("SELECT coalesce(max(rowid), 0) FROM vehicles").fetchone()
        if count >= MAX_VEHICLES and not self._is_full:
            self._is_full = True
            log.warning(f"The database holds its limit of {MAX_VEHICLES:,} vehicles, and takes no new ones.")
        if count >= MAX_VEHICLES or not 0 < len(name) <= MAX_ID_CHARACTERS:
            return None
        self._db.execute("INSERT INTO vehicles VALUES (?, '{}')", (name,))
        return Vehicle()

    def _take(self, vehicle: Vehicle, message: Message) -> Vehicle:
        if vehicle.retired:
            return vehicle if message.retained else replace(vehicle, heard_since_retired=message.received)
        try:
            match message.subject:
                case "presence":
                    return replace(vehicle, online=decoded(message, Presence).online)
                case "heartbeat":
                    return self._take_heartbeat(vehicle, message)
                case "clips":
                    return self._take_clip(vehicle, message)
                case _:
                    return self._take_event(vehicle, message)
        except (ValueError, RecursionError) as error:
            reason = f"a message on its {message.subject} topic was refused: {error}"[:200]
            return replace(vehicle, unreadable=reason, unreadable_at=message.received)

    def _take_event(self, vehicle: Vehicle, message: Message) -> Vehicle:
        name, event = message.vehicle, decoded(message, ReportedEvent, MAX_REPORT_BYTES)
        if not event.message_id:
            raise ValueError("it has no `message_id`")
        _check_values(message.payload)
        if event.event.startswith("update_"):
            decoded(message, HistoryEntry)
        vehicle = _with_bytes_counted(vehicle, message, len(message.payload))
        if event.installation and event.number:
            vehicle = vehicle.with_event(event.installation, event.number)
        run = self._runs.note(name, event, message.received)
        dated = date_of(event, run, message.received)
        may_move = run and run.known_by != KnownBy.OFFICE
        row = name, event.message_id, event.event, event.id, dated.time, message.payload.decode(), message.received
        if not self._db.execute(_PUT_EVENT, (*row, dated.latest_time, event.run if may_move else None)).rowcount:
            return vehicle
        if alarm := self._reports.alarm(name, event.id):
            self._reports.put_alarm(after_event(alarm, event, message.payload, dated))
        elif event.raises:
            self._reports.put_alarm(self._after_stored_events(new_alarm(name, event, dated)))
        return vehicle

    def _stored_events(self, alarm: Alarm) -> list[tuple[ReportedEvent, bytes, Dated]]:
        query = "SELECT CAST(record AS BLOB), time, latest_time FROM events WHERE vehicle = ? AND id = ?"
        rows = self._db.execute(query, (alarm.vehicle, alarm.id))
        return [(_decode_event(record), record, Dated(*dated)) for record, *dated in rows]

    def _after_stored_events(self, alarm: Alarm) -> Alarm:
        """Live events overtake a backlog, so the end of a new alarm may be here already."""
        for stored in self._stored_events(alarm):
            alarm = after_event(alarm, *stored)
        return alarm

    def _date_again(self, run: Run) -> None:
        query = "SELECT number, CAST(record AS BLOB), received FROM events WHERE vehicle = ? AND run = ?"
        ids = set()
        for number, record, received in self._db.execute(query, (run.vehicle, run.name)).fetchall():
            ids.add((event := _decode_event(record)).id)
            dated = date_of(event, run, received)
            self._db.execute("UPDATE events SET time = ?, latest_time = ? WHERE number = ?", (*dated, number))
        for alarm in filter(None, (self._reports.alarm(run.vehicle, each) for each in ids)):
            stored = self._stored_events(alarm)
            raised = (dated for event, _, dated in stored if event.raises)
            time, latest_time = min(raised, key=lambda dated: dated.time, default=(alarm.time, alarm.latest_time))
            ends = [dated.time for event, _, dated in stored if not event.raises and alarm.ended_by != "person"]
            ended = alarm.ended and max(time, *(ends or [alarm.ended]))
            self._reports.put_alarm(replace(alarm, time=time, latest_time=latest_time, ended=ended))

    def _take_clip(self, vehicle: Vehicle, message: Message) -> Vehicle:
        vehicle, clip = _with_bytes_counted(vehicle, message, len(message.payload)), decoded(message, Clip)
        if (known := self._reports.clip_of(message.vehicle, clip.id)) is None or clip.after_s > known.after_s:
            row = (message.vehicle, clip.id, msgspec.msgpack.encode(clip))
            self._db.execute("REPLACE INTO clips VALUES (?, ?, ?)", row)
        return vehicle

    def _take_heartbeat(self, vehicle: Vehicle, message: Message) -> Vehicle:
        heartbeat = decoded(message, Heartbeat)
        if heartbeat.message_id == vehicle.heartbeat_id:
            return vehicle
        run = self._runs.note(message.vehicle, heartbeat.as_event(), message.received, is_live=not message.retained)
        made = run.start + (heartbeat.uptime_s or 0) if run and run.known_by else None
        after = after_heartbeat(vehicle, heartbeat, message, made if message.retained else message.received)
        after = self._match_open_alarms(after, heartbeat, message)
        if hours := hours_scored(vehicle, after):
            self._db.execute(
                "INSERT INTO hours VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET hours = hours + excluded.hours",
                (after.bundle or "", message.vehicle, hours),
            )
        return after

    def _match_open_alarms(self, vehicle: Vehicle, heartbeat: Heartbeat, message: Message) -> Vehicle:
        """Bring the open alarms in line with the heartbeat's list, since their events may be delayed or lost."""
        name, reconciler = message.vehicle, Reconciler(vehicle, heartbeat, is_retained=message.retained)
        unlisted = {alarm.id: alarm for alarm in self._reports.alarms(AlarmFilter(only_open=True, vehicle=name))}
        changes: list[tuple[Alarm | None, Alarm]] = []
        for source_name, source in heartbeat.sources.items():
            for listed in source.alarms or ():
                if known := unlisted.pop(listed.id, None) or self._reports.alarm(name, listed.id):
                    changes.append((known, reconciler.listed(known, listed)))
                    continue
                vehicle = _with_bytes_counted(vehicle, message, len(listed.text))
                event = heartbeat.opening_event(source_name, listed)
                dated = Dated(min(date_of(event, None, message.received).time, message.received), message.received)
                found = self._after_stored_events(new_alarm(name, event, dated))
                changes.append((None, reconciler.listed(found, listed)))
        for before, after in (*changes, *((alarm, reconciler.unlisted(alarm)) for alarm in unlisted.values())):
            if after != before:
                self._reports.put_alarm(after)
        return vehicle


def _with_bytes_counted(vehicle: Vehicle, message: Message, size_bytes: int) -> Vehicle:
    """Raises ValueError past the day's limit."""
    day = int(message.received // 86_400)
    total_bytes = size_bytes + _ROW_BYTES + (vehicle.bytes_that_day if day == vehicle.day else 0)
    if total_bytes > MAX_BYTES_A_DAY:
        raise ValueError(f"the vehicle is over the limit of {MAX_BYTES_A_DAY // 2**20} MiB a day")
    return replace(vehicle, day=day, bytes_that_day=total_bytes)
