"""The journal's tables, as their one writer uses them."""

import itertools
import shutil
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from edge.journal.database import JOURNAL_FORMAT_VERSION, SCHEMA, format_version
from edge.journal.entries import Entry, JournalHealth, ResendRequest, Stamp
from edge.journal.migrations import migrate
from edge.scoring.states import SavedStates
from firmware_bridge.files import sync_folder

DISK_RESERVE_BYTES = 16 * 2**20
"""Frames leave this much of the disk free, for events and for a new bundle."""
RESENT_AT_ONCE = 256
RESENT_AGAIN_BYTES_A_DAY = 2**20
"""Each event is sent again once for the asking. Further copies share this, for each day that the daemon runs."""
_ENVELOPE_BYTES = 320  # A message takes this beyond its event's record.
_NEW_PAGE_BYTES = 1024  # Each commit rewrites a few pages whole, so small ones spare the card.
_MAX_LOG_BYTES = 2 * 2**20
_MAX_CHECKED_BYTES = 16 * 2**20  # Checking a larger file would hold up the first alarm. Its damage is found in use.
_BUSY_TIMEOUT_S = 0.25
_EVENTS_DROPPED_AT_ONCE = 64


class UnusableJournalError(Exception):
    """A file that will not work however often it is tried."""


def is_damage(error: Exception) -> bool:
    """Say whether an error is about the file's contents, rather than a disk that is full, slow or failing."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    damage = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT
    return isinstance(error, UnusableJournalError) or primary_code in damage


def set_aside(path: Path) -> Path:
    """Move a journal and its log out of the way, under a name that is new."""
    names = (path.with_stem(f"{path.stem}-damaged-{number}") for number in itertools.count(1))
    kept = next(name for name in names if not name.exists())
    for suffix in ("-wal", "-shm", "-journal", ""):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{kept}{suffix}")
    sync_folder(path.parent)
    return kept


class JournalStore:
    """Every method raises sqlite3.Error or OSError, and `prepare` UnusableJournalError too."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path, self._log_path = path, Path(f"{path}-wal")
        self._log_bytes = min(max_bytes // 8, _MAX_LOG_BYTES)
        self._max_bytes = max_bytes - 2 * self._log_bytes  # The cap covers the log, which overshoots by one commit.
        self._last_fetched = 0
        self._installation, self._repaid_s, self._page_bytes = "", time.monotonic(), _NEW_PAGE_BYTES
        self.backlog = self.unsent_dropped = 0
        self._db = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)

    def prepare(self) -> None:
        """Check the file before anything is written to it, give a new one its tables, and migrate an older one."""
        self._db.execute("PRAGMA cache_size = -256")  # A negative size is in KiB.
        is_new = not self._value("SELECT count(*) FROM sqlite_schema")
        version = JOURNAL_FORMAT_VERSION if is_new else format_version(self._db) or 0
        if not 1 <= version <= JOURNAL_FORMAT_VERSION:
            raise UnusableJournalError("it is of another format")
        is_small = self._path.stat().st_size <= _MAX_CHECKED_BYTES
        if is_small and self._db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise UnusableJournalError("it fails its integrity check")
        self._page_bytes = _NEW_PAGE_BYTES if is_new else self._value("PRAGMA page_size")
        self._db.executescript(f"""
            PRAGMA page_size = {self._page_bytes};
            PRAGMA synchronous = FULL;
            PRAGMA secure_delete = OFF;  -- Debian's default writes zeros over all that is dropped, doubling the wear.
            {SCHEMA if is_new else ""}
            PRAGMA journal_mode = WAL;
            PRAGMA wal_autocheckpoint = {self._log_bytes // self._page_bytes};
            PRAGMA journal_size_limit = {2 * self._log_bytes};
        """)
        migrate(self._db, version)
        self.backlog = self._value("SELECT count(*) FROM outbox")
        [(self._installation,)] = self._db.execute("SELECT max(id) FROM installation")
        if self._value("SELECT count(*) FROM clips WHERE is_draft"):  # The run that was to finish them was cut off.
            self._db.execute("UPDATE clips SET is_draft = 0")

    def describe(self, health: JournalHealth) -> None:
        [(first, last, first_unsent)] = self._db.execute(
            "SELECT max(first_event, coalesce((SELECT min(number) FROM events), 0)), "
            "coalesce((SELECT max(number) FROM events), 0), (SELECT min(number) FROM outbox) FROM installation"
        )
        health.installation, health.first_event, health.last_event = self._installation, first, last
        health.sent_through, health.backlog = first_unsent - 1 if first_unsent else last, self.backlog
        health.size_mib = round(self.size_bytes() / 2**20, 2)

    def states(self) -> SavedStates:
        rows = self._db.execute("SELECT source, monitor, CAST(data AS BLOB) FROM states")
        return {(source, monitor): data for source, monitor, data in rows}

    def write(
        self,
        events: Sequence[Entry],
        states: SavedStates,
        delivered: Iterable[Entry],
        run: str,
        batches: Sequence[bytes],
    ) -> int:
        """Commit and sync all this at once. Returns how many of the batches, from the first, there was room for."""
        room_for_frames = self._room_for_frames() if batches else 0
        with self.transaction():
            # The id must match too, since a row number may be from a journal that has been set aside.
            keys = [(entry.number, entry.message_id) for entry in delivered]
            sent = self._db.executemany("DELETE FROM outbox WHERE number = ? AND message_id = ?", keys).rowcount
            unsent_dropped = self._make_room_for_events(sum(2 * len(entry.record) for entry in events))
            unsent = sum(map(self._insert_event, events))
            self._db.executemany("REPLACE INTO states VALUES (?, ?, ?)", [(*key, states[key]) for key in states])
            written = 0
            for batch in batches:
                if not self._drop_frames_until(room_for_frames - len(batch) - self._page_bytes):
                    break
                self._db.execute("INSERT INTO batches (run, data) VALUES (?, ?)", (run, batch))
                written += 1
        self.backlog += unsent - sent - unsent_dropped
        self.unsent_dropped += unsent_dropped
        return written

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    def make_room(self, size_bytes: int) -> bool:
        """Drop the oldest frames to make room, inside the caller's transaction. Returns whether there is room."""
        return self._drop_frames_until(self._room_beside_reserve() - size_bytes - self._page_bytes)

    def next_unsent(self, count: int) -> list[Entry]:
        """Return the oldest undelivered events that have not been fetched since the journal was opened."""
        rows = self._db.execute(
            "SELECT number, outbox.message_id, CAST(record AS BLOB), stamp, gateway_time "
            "FROM outbox JOIN events USING (number) WHERE number > ? ORDER BY number LIMIT ?",
            (self._last_fetched, count),
        ).fetchall()
        self._last_fetched = rows[-1][0] if rows else self._last_fetched
        return [self._entry(*row) for row in rows]

    def to_resend(self, request: ResendRequest) -> list[Entry]:
        """Return the first of the events asked for, as far as the allowance goes. Anyone may have sent the request."""
        [(answered, owed_bytes)] = self._db.execute("SELECT request, owed_bytes FROM installation")
        if request.installation != self._installation or request.id == answered:
            return []
        now_s, entries = time.monotonic(), list[Entry]()
        owed_bytes = max(owed_bytes - RESENT_AGAIN_BYTES_A_DAY * (now_s - self._repaid_s) / 86_400, 0)
        query = (
            "SELECT was_resent, number, message_id, CAST(record AS BLOB), stamp, gateway_time FROM events "
            "WHERE number BETWEEN ? AND ? AND message_id IS NOT NULL ORDER BY number DESC LIMIT ?"
        )
        with self.transaction() as db:
            for first, last in request.ranges:
                for was_resent, *row in db.execute(query, (first, last, RESENT_AT_ONCE - len(entries))).fetchall():
                    cost_bytes = was_resent * (len(row[2]) + _ENVELOPE_BYTES)
                    if owed_bytes + cost_bytes <= RESENT_AGAIN_BYTES_A_DAY:
                        owed_bytes += cost_bytes
                        entries.append(self._entry(*row))
                        db.execute("UPDATE events SET was_resent = 1 WHERE number = ?", row[:1])
            if entries:
                db.execute("UPDATE installation SET request = ?, owed_bytes = ?", (request.id, owed_bytes))
                self._repaid_s = now_s
        return entries

    def size_bytes(self) -> int:
        return self._path.stat().st_size + self._log_size()

    def finish(self) -> None:
        """Leave one plain file, which can be read even from a card that is mounted read-only."""
        with suppress(sqlite3.Error):  # This fails while a reader has the file, and the next start recovers.
            self._db.execute("PRAGMA journal_mode = DELETE")
        self.close()

    def close(self) -> None:
        self._db.close()

    def _entry(self, number: int, message_id: str, record: bytes, stamp: str | None, gateway_time: float) -> Entry:
        made = Stamp(gateway_time)
        with suppress(ValueError):
            made = msgspec.json.decode(stamp or "", type=Stamp)
        return Entry(message_id, made, record, True, number, self._installation)

    def _insert_event(self, entry: Entry) -> bool:
        """Returns whether the event joined the outbox."""
        record, unsent = entry.record.decode(), not entry.delivered
        insert = "INSERT INTO events (gateway_time, record, message_id, stamp) VALUES (?, ?, ?, ?)"
        row = entry.stamp.gateway_time, record, entry.message_id, msgspec.json.encode(entry.stamp).decode()
        entry.number, entry.installation = self._db.execute(insert, row).lastrowid, self._installation
        if unsent:
            self._db.execute("INSERT INTO outbox VALUES (?, ?)", (entry.number, entry.message_id))
        return unsent

    def _room_for_frames(self) -> int:
        """Return the size that frames may bring the journal to. On a nearly full disk, they reuse its own pages."""
        held_log_bytes = 2 * _MAX_LOG_BYTES + self._max_bytes // 16
        if self._log_size() > held_log_bytes:
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if self._log_size() > held_log_bytes:  # A reader holds the log, which would grow for as long as that lasts.
            return 0
        return self._room_beside_reserve()

    def _room_beside_reserve(self) -> int:
        spare_bytes = max(shutil.disk_usage(self._path.parent).free - DISK_RESERVE_BYTES, 0)
        return min(self._max_bytes, self._path.stat().st_size + spare_bytes)

    def _drop_frames_until(self, size_bytes: int) -> bool:
        """Drop the oldest frames until the journal is this small. Returns whether that could be reached."""
        while size_bytes > 0 and self._used_bytes() > size_bytes:
            if not self._db.execute("DELETE FROM batches WHERE number = (SELECT min(number) FROM batches)").rowcount:
                return False
        return size_bytes > 0

    def _make_room_for_events(self, needed_bytes: int) -> int:
        """Frames go first, then clips, then the oldest events. Returns how many of those had not been delivered."""
        unsent = 0
        while needed_bytes and not self._drop_frames_until(max(self._max_bytes - needed_bytes, 1)):
            if self._db.execute("DELETE FROM clips WHERE number = (SELECT min(number) FROM clips)").rowcount:
                continue
            first = self._value("SELECT coalesce(min(number), 0) FROM events")
            if not first:
                break
            kept_from = (first + _EVENTS_DROPPED_AT_ONCE,)
            self._db.execute("DELETE FROM events WHERE number < ?", kept_from)
            unsent += self._db.execute("DELETE FROM outbox WHERE number < ?", kept_from).rowcount
        return unsent

    def _used_bytes(self) -> int:
        return (self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")) * self._page_bytes

    def _log_size(self) -> int:
        return self._log_path.stat().st_size if self._log_path.exists() else 0

    def _value(self, query: str) -> int:
        return int(self._db.execute(query).fetchall()[0][0])
