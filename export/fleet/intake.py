"""Storing vehicles' messages. Each can change only the records of the vehicle whose topic it came on."""

import logging
from collections.abc import Iterable

import msgspec
from msgspec.structs import astuple, replace

from edge.recordings.clips import Clip
from export.fleet.alarms import Alarm, ReportedEvent, after_event, new_alarm
from export.fleet.database import Reports, alarm_of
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
"""From one vehicle, so that none can fill the disk for the others."""
_ROW_BYTES = 512
"""What a stored message takes beyond its own bytes."""
_PUT_ALARM = f"REPLACE INTO alarms VALUES ({', '.join('?' * len(Alarm.__struct_fields__))})"
_Plain = str | int | float | bool | None
_Nested = _Plain | list[_Plain] | dict[str, _Plain]
_check_values = msgspec.json.Decoder(dict[str, _Plain | list[_Nested] | dict[str, _Nested]]).decode
"""Refuses deep nesting. `fleet alarms --json` copies records as they came, and one such would stop its reader."""

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, reports: Reports) -> None:
        self._reports, self._db = reports, reports.connection
        self._is_full = False

    def store(self, messages: Iterable[Message]) -> None:
        """In one transaction, which is synced. A message that cannot be read is noted against its vehicle."""
        vehicles: dict[str, Vehicle] = {}
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for message in messages:
                if vehicle := vehicles.get(message.vehicle) or self._known_or_new(message.vehicle):
                    vehicles[message.vehicle] = self._take(vehicle, message)
            reports = [(msgspec.json.encode(vehicle).decode(), name) for name, vehicle in vehicles.items()]
            self._db.executemany("UPDATE vehicles SET report = ? WHERE id = ?", reports)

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
        row = (name, event.message_id, event.event, event.id, event.date(message.received), message.payload.decode())
        if not self._db.execute("INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).rowcount:
            return vehicle
        if alarm := self._alarm(name, event.id):
            self._db.execute(_PUT_ALARM, astuple(after_event(alarm, event, message.payload, message.received)))
        elif event.raises:
            self._db.execute(_PUT_ALARM, astuple(self._after_stored_events(new_alarm(name, event, message.received))))
        return vehicle

    def _after_stored_events(self, alarm: Alarm) -> Alarm:
        """Live events overtake a backlog, so the end of a new alarm may be here already."""
        query = "SELECT CAST(record AS BLOB), time FROM events WHERE vehicle = ? AND id = ?"
        for record, time in self._db.execute(query, (alarm.vehicle, alarm.id)):
            alarm = after_event(alarm, msgspec.json.decode(record, type=ReportedEvent), record, time)
        return alarm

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
        after = self._match_open_alarms(after_heartbeat(vehicle, heartbeat, message), heartbeat, message)
        if hours := hours_scored(vehicle, after):
            self._db.execute(
                "INSERT INTO hours VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET hours = hours + excluded.hours",
                (after.bundle or "", message.vehicle, hours),
            )
        return after

    def _match_open_alarms(self, vehicle: Vehicle, heartbeat: Heartbeat, message: Message) -> Vehicle:
        """What is open is then right even if an event is still in the backlog, or a broker has lost it."""
        name, listed, changed = message.vehicle, heartbeat.open_alarms(), []

        def is_newer_than(alarm: Alarm) -> bool:
            return not message.retained or alarm.gateway_time < heartbeat.gateway_time

        for alarm in map(alarm_of, self._db.execute("SELECT * FROM alarms WHERE vehicle = ? AND open", (name,))):
            if not listed.pop(alarm.id, None) and is_newer_than(alarm) and heartbeat.would_list(alarm):
                last_news = max(alarm.gateway_time, heartbeat.gateway_time)
                changed.append(replace(alarm, open=False, gateway_time=last_news))
        for event in listed.values():
            if (known := self._alarm(name, event.id)) is None:
                vehicle = _with_bytes_counted(vehicle, message, len(event.detail))
                found = new_alarm(name, event, message.received)
                changed.append(self._after_stored_events(found) if message.retained else found)
            elif is_newer_than(known):
                changed.append(replace(known, open=True, ended=None))
        self._db.executemany(_PUT_ALARM, map(astuple, changed))
        return vehicle

    def _alarm(self, vehicle: str, alarm_id: str) -> Alarm | None:
        row = self._db.execute("SELECT * FROM alarms WHERE vehicle = ? AND id = ?", (vehicle, alarm_id)).fetchone()
        return alarm_of(row) if row else None


def _with_bytes_counted(vehicle: Vehicle, message: Message, size_bytes: int) -> Vehicle:
    """Raises ValueError past the day's limit."""
    day = int(message.received // 86_400)
    total_bytes = size_bytes + _ROW_BYTES + (vehicle.bytes_that_day if day == vehicle.day else 0)
    if total_bytes > MAX_BYTES_A_DAY:
        raise ValueError(f"the vehicle is over the limit of {MAX_BYTES_A_DAY // 2**20} MiB a day")
    return replace(vehicle, day=day, bytes_that_day=total_bytes)
