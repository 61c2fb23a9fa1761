"""The reports database, in SQLite: opening it, and what the office asks of it."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from edge.recordings.clips import Clip
from edge.recordings.journals import is_journal
from edge.system.versions import refuse_if_newer
from edge.update.repository import Release
from export.fleet.alarms import Alarm, closed
from export.fleet.reports import HistoryEntry, Vehicle
from export.fleet.repository import is_repository
from export.fleet.schema import APPLICATION_ID, REPORTS_FORMAT_VERSION, migrate
from firmware_bridge.errors import RoadwatchError

HISTORY_SHOWN = 50
RETENTION_DAYS = 400
"""Events that are no part of an alarm are kept this long from their arrival, so that seasons can be compared."""
_CACHE_KIB = 32_768
_LABELS: dict[int | None, bool] = {0: False, 1: True}
_PUT_ALARM = f"REPLACE INTO alarms VALUES ({', '.join('?' * len(Alarm.__struct_fields__))})"
_SWEPT_AT_ONCE = 2000
_decode_vehicle = msgspec.json.Decoder(Vehicle).decode


class AlarmFilter(NamedTuple):
    """An alarm must meet all that is given."""

    only_open: bool = False
    vehicle: str | None = None
    id: str | None = None
    monitor: str | None = None
    bundle: str | None = None
    since: float | None = None
    until: float | None = None
    label: str | None = None
    """`false`, `true` or `none`."""

    def sql(self) -> str:
        """A WHERE clause whose parameters are named after the fields."""
        conditions = {
            "only_open": "open",
            "vehicle": "alarms.vehicle = :vehicle",
            "id": "alarms.id = :id",
            "monitor": "monitor = :monitor",
            "bundle": "bundle = :bundle",
            "since": "(alarms.time >= :since OR alarms.latest_time >= :since)",
            "until": "alarms.time < :until",
            "label": "CASE label WHEN 0 THEN 'false' WHEN 1 THEN 'true' ELSE 'none' END = :label",
        }
        given = (conditions[name] for name, value in self._asdict().items() if value is not None and value is not False)
        return " AND ".join(given) or "TRUE"


class ReleaseRecord(NamedTuple):
    """How a bundle has done on the road."""

    hours: float = 0.0
    alarms: int = 0
    false_alarms: int = 0


class CollectorHealth(NamedTuple):
    alive: float | None
    problem: str | None
    last_event: float | None


def alarm_of(row: Any) -> Alarm:
    """SQLite has no booleans."""
    alarm = Alarm(*row)
    return replace(alarm, open=bool(alarm.open), forgotten=bool(alarm.forgotten), label=_LABELS.get(alarm.label))


class Reports:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            yield

    def data_version(self) -> int:
        """A number that changes whenever another connection has changed the database."""
        return int(self.connection.execute("PRAGMA data_version").fetchone()[0])

    def vehicles(self, *, with_retired: bool = False) -> dict[str, Vehicle]:
        rows = self.connection.execute("SELECT id, report FROM vehicles ORDER BY id")
        found = ((name, _decode_vehicle(report)) for name, report in rows)
        return {name: vehicle for name, vehicle in found if with_retired or not vehicle.retired}

    def put_vehicles(self, vehicles: Mapping[str, Vehicle]) -> None:
        reports = [(msgspec.json.encode(vehicle).decode(), name) for name, vehicle in vehicles.items()]
        self.connection.executemany("UPDATE vehicles SET report = ? WHERE id = ?", reports)

    def retire(self, name: str, now: float | None) -> None:
        """Close a vehicle's alarms and stop listening to it, or with no time take it back. Raises RoadwatchError."""
        with self.transaction():
            vehicle = replace(self.known_vehicle(name), retired=now, heard_since_retired=None)
            self.put_vehicles({name: vehicle})
            if now:
                for alarm in list(self.alarms(AlarmFilter(only_open=True, vehicle=name))):
                    self.put_alarm(closed(alarm, "person", now))

    def sweep(self, now: float) -> None:
        """Delete some of the events that have outlived their retention."""
        oldest = now - RETENTION_DAYS * 86_400
        [(swept, migrated)] = self.connection.execute("SELECT swept_through, migrated FROM collector")
        query = "SELECT number, coalesce(received, ?) FROM events WHERE number > ? ORDER BY number LIMIT ?"
        rows = self.connection.execute(query, (migrated, swept, _SWEPT_AT_ONCE)).fetchall()
        # The newest event always stays, or SQLite would reuse numbers that `swept_through` has passed.
        if due := [number for number, _ in takewhile(lambda row: row[1] < oldest, rows[:-1])]:
            with self.transaction():
                self.connection.execute(
                    "DELETE FROM events WHERE number BETWEEN ? AND ? AND event != 'plume' AND NOT EXISTS "
                    "(SELECT 1 FROM alarms WHERE vehicle = events.vehicle AND id = events.id)",
                    (due[0], due[-1]),
                )
                self.connection.execute("DELETE FROM runs WHERE latest_start + length_s < ?", (oldest,))
                self.connection.execute("UPDATE collector SET swept_through = ?", due[-1:])

    def vehicle(self, name: str) -> Vehicle | None:
        row = self.connection.execute("SELECT report FROM vehicles WHERE id = ?", (name,)).fetchone()
        return _decode_vehicle(row[0]) if row else None

    def known_vehicle(self, name: str) -> Vehicle:
        """Raises RoadwatchError, so that a mistyped id does not read as a vehicle with no alarms."""
        if (vehicle := self.vehicle(name)) is None:
            raise RoadwatchError(f"No report from {name!r} has been collected. `fleet status --all` lists the ids.")
        return vehicle

    def history(self, vehicle: str) -> list[HistoryEntry]:
        """Its latest update events, oldest first."""
        rows = self.connection.execute(
            "SELECT record FROM events WHERE vehicle = ? AND +event GLOB 'update_*' ORDER BY number DESC LIMIT ?",
            (vehicle, HISTORY_SHOWN),
        )
        return [msgspec.json.decode(record, type=HistoryEntry) for (record,) in rows][::-1]

    def events(self, name: str, vehicle: str | None = None) -> Iterator[tuple[str, float, bytes]]:
        """The vehicle, time and record of each event of this name, in that order, less those of false alarms."""
        of_one = "AND vehicle = :vehicle" if vehicle else ""
        return self.connection.execute(
            f"SELECT vehicle, time, CAST(record AS BLOB) FROM events WHERE event = :name {of_one} "
            "AND NOT EXISTS (SELECT 1 FROM alarms WHERE vehicle = events.vehicle AND id = events.id AND label = 0) "
            "ORDER BY vehicle, time",
            {"name": name, "vehicle": vehicle},
        )

    def alarms(self, wanted: AlarmFilter, *, newest: int = -1) -> Iterator[Alarm]:
        """Oldest first."""
        # The `+` keeps SQLite from walking every alarm by the index on time, when few are wanted.
        order = "+time" if wanted.only_open or wanted.id or wanted.vehicle else "time"
        query = f"SELECT * FROM alarms WHERE {wanted.sql()}"
        if newest >= 0:
            query = f"SELECT * FROM ({query} ORDER BY {order} DESC LIMIT {newest:d})"
        query += f" ORDER BY {order}, vehicle, id"
        return map(alarm_of, self.connection.execute(query, wanted._asdict()))

    def alarm(self, vehicle: str, alarm_id: str) -> Alarm | None:
        query = "SELECT * FROM alarms WHERE vehicle = ? AND id = ?"
        row = self.connection.execute(query, (vehicle, alarm_id)).fetchone()
        return alarm_of(row) if row else None

    def put_alarm(self, alarm: Alarm) -> None:
        """Store it, and queue a message: once at each severity, and again if it reopens after a person closed it."""
        self.connection.execute(_PUT_ALARM, astuple(alarm))
        if alarm.ended_by == "person":
            self.connection.execute("DELETE FROM news WHERE vehicle = ? AND id = ?", (alarm.vehicle, alarm.id))
        elif alarm.severity != "note":
            news = alarm.vehicle, alarm.id, alarm.severity or "service"
            self.connection.execute("INSERT OR IGNORE INTO news VALUES (NULL, ?, ?, ?)", news)

    def high_plumes(self, newest: int) -> list[Alarm]:
        query = "SELECT * FROM alarms WHERE event = 'plume_started' AND severity = 'service' AND label IS NOT 0"
        return list(map(alarm_of, self.connection.execute(f"{query} ORDER BY time DESC LIMIT ?", (newest,))))

    def collector_health(self) -> CollectorHealth:
        last_event = "SELECT received FROM events ORDER BY number DESC LIMIT 1"
        [row] = self.connection.execute(f"SELECT alive, problem, ({last_event}) FROM collector")
        return CollectorHealth(*row)

    def record_of(self, alarm: Alarm) -> bytes | None:
        """The event that the alarm's summary is from."""
        query = "SELECT CAST(record AS BLOB) FROM events WHERE vehicle = ? AND id = ? AND message_id = ?"
        row = self.connection.execute(query, (alarm.vehicle, alarm.id, alarm.message_id)).fetchone()
        return row[0] if row else None

    def alarms_with_clips(self) -> list[Alarm]:
        query = "SELECT alarms.* FROM clips CROSS JOIN alarms USING (vehicle, id) ORDER BY time"
        return list(map(alarm_of, self.connection.execute(query)))

    def ids_with_clips(self, wanted: AlarmFilter) -> set[tuple[str, str]]:
        """The vehicle and id of each of these alarms that has a clip."""
        query = f"SELECT vehicle, id FROM clips CROSS JOIN alarms USING (vehicle, id) WHERE {wanted.sql()}"
        return set(self.connection.execute(query, wanted._asdict()))

    def clip_of(self, vehicle: str, alarm_id: str) -> Clip | None:
        query = "SELECT clip FROM clips WHERE vehicle = ? AND id = ?"
        row = self.connection.execute(query, (vehicle, alarm_id)).fetchone()
        return msgspec.msgpack.decode(row[0], type=Clip) if row else None

    def set_label(self, alarm: Alarm, label: bool | None) -> None:
        query = "UPDATE alarms SET label = ? WHERE vehicle = ? AND id = ?"
        self.connection.execute(query, (label, alarm.vehicle, alarm.id))

    def release_records(self, releases: Iterable[Release]) -> dict[str, ReleaseRecord]:
        """By version. Only the alarms of a release's own monitors count against it, and no trouble code does."""
        hours = dict(self.connection.execute("SELECT bundle, total(hours) FROM hours GROUP BY bundle"))
        query = "SELECT bundle, monitor, count(*), sum(label IS 0) FROM alarms WHERE monitor != 'codes' GROUP BY 1, 2"
        counts = {(bundle, monitor): figures for bundle, monitor, *figures in self.connection.execute(query)}
        records = {}
        for each in releases:
            own = [counts.get((each.version, monitor), (0, 0)) for monitor in each.monitors]
            records[each.version] = ReleaseRecord(hours.get(each.version, 0.0), *map(sum, zip(*own, strict=True)))
        return records


def default_reports_path(repository: Path) -> Path:
    """Beside the repository, where every command finds it and no server does."""
    return Path(f"{repository.resolve()}.reports.sqlite")


def existing_reports(path: Path) -> Path:
    """Raises RoadwatchError."""
    if not path.exists():
        raise RoadwatchError(f"There are no reports at {path}. `roadwatch fleet collect` stores them.")
    return path


def collected_reports(path: Path) -> Path | None:
    """The reports database, if the path is that or a fleet's repository. Raises RoadwatchError and OSError."""
    if is_repository(path):
        return existing_reports(default_reports_path(path))
    if not path.is_file() or not is_journal(path):
        return None
    with path.open("rb") as file:
        return path if int.from_bytes(file.read(72)[68:]) == APPLICATION_ID else None  # Its place in SQLite's header.


@contextmanager
def open_reports(path: Path) -> Iterator[Reports]:
    """Make or migrate the database if need be. Raises RoadwatchError, also for SQLite's errors inside the block."""
    try:
        with closing(_connect(path)) as connection:
            application, version, tables = connection.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_schema)"
            ).fetchone()
            if tables and application != APPLICATION_ID:
                raise RoadwatchError(
                    f"{path} is a database, but not one of fleet reports. Name another with --reports."
                )
            refuse_if_newer(path, version, REPORTS_FORMAT_VERSION)
            connection.executescript(f"PRAGMA synchronous = FULL; PRAGMA cache_size = -{_CACHE_KIB}")
            if version < REPORTS_FORMAT_VERSION:
                migrate(connection)
            yield Reports(connection)
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise RoadwatchError(f"Cannot use the reports in {path}: {error}. {advice_on(error)}") from error


def is_disk_trouble(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def advice_on(error: Exception) -> str:
    if is_disk_trouble(error):
        return "Its disk is full or failing. Free some space: all that was stored is safe, and vehicles send the rest."
    if isinstance(error, sqlite3.OperationalError):
        return "Check that you may write in its folder, and that no other program holds it."
    return "It is damaged. Keep a copy, and try `sqlite3 FILE .recover` before you go back to a backup."


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=30, isolation_level=None)
    try:
        connection.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        connection.close()
        if not is_disk_trouble(error):
            raise
        # Sharing a database takes a file beside it. With no room for that, it can still be read by one at a time.
        connection = sqlite3.connect(path, timeout=30, isolation_level=None)
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection
