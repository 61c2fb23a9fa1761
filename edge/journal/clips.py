"""Clips that wait in the journal for the broker, and the daily cap on their bytes."""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable

import msgspec

from edge.journal.store import JournalStore

MAX_WAITING_BYTES = 8 * 2**20
RETRY_S = 60.0
STORM_GAP_S = 1.0
"""While there is a backlog of clips, a monitor gets just one in this time. Each costs a write and much CPU."""
_MAX_UNWRITTEN = 16
_DAY_S = 86_400


class NewClip(msgspec.Struct, frozen=True):
    id: str
    """A clip has its alarm's id, and replaces an earlier clip with that id that is still waiting."""
    monitor: str
    message: Callable[[], bytes]
    """Compressing takes a while, so it is left to the journal's thread."""
    is_draft: bool = False
    """A draft is sent only if a power cut keeps the whole clip from replacing it."""


class ReadyClip(msgspec.Struct):
    number: int
    monitor: str
    message: bytes
    delivered: bool | None = None
    """This is None until the uplink has tried to send the clip."""


class ClipOutbox:
    """The daemon's loop calls `add`, and tries to send `ready`. The journal's thread does the rest."""

    def __init__(self, bytes_a_day: float, journal_bytes: int) -> None:
        self.new: deque[NewClip] = deque(maxlen=_MAX_UNWRITTEN)
        self.ready: ReadyClip | None = None
        self.waiting = 0
        self._bytes_a_day, self._max_waiting_bytes = bytes_a_day, min(MAX_WAITING_BYTES, journal_bytes // 8)
        self._next_look_s = -math.inf if bytes_a_day else math.inf
        self._waiting_bytes = 0
        self._added_s: dict[str, float] = {}

    def add(self, clip: NewClip, now_s: float) -> None:
        is_too_soon = now_s - self._added_s.get(clip.monitor, -math.inf) < STORM_GAP_S
        has_backlog = self._waiting_bytes >= min(self._bytes_a_day, self._max_waiting_bytes / 2)
        if clip.is_draft:
            if not has_backlog and 2 * len(self.new) < _MAX_UNWRITTEN:
                self.new.append(clip)
        elif not (is_too_soon and has_backlog):
            self._added_s[clip.monitor] = now_s
            self.new.append(clip)

    @property
    def has_work(self) -> bool:
        ready = self.ready
        return bool(self.new) or (ready.delivered is not None if ready else time.monotonic() >= self._next_look_s)

    def work(self, open_store: Callable[[], JournalStore]) -> None:
        """Store one new clip at most, so that no event waits behind many.

        Raises what the store does. That clip is then lost, and none is sent for a while.
        """
        ready, now = self.ready, time.time()
        tried = ready if ready and ready.delivered is not None else None
        new = self.new.popleft() if self.new else None
        message = new.message() if new else b""
        self._next_look_s = time.monotonic() + RETRY_S
        if tried:
            self.ready = None
        with (store := open_store()).transaction() as db:
            if tried:
                _charge(db, tried, now)
            if new and store.make_room(len(message)):
                db.execute("DELETE FROM clips WHERE json_extract(CAST(message AS TEXT), '$.id') = ?", (new.id,))
                db.execute("INSERT INTO clips VALUES (NULL, ?, ?, ?)", (new.monitor, message, new.is_draft))
            db.execute(
                "DELETE FROM clips WHERE number IN (SELECT number FROM (SELECT number, "
                "sum(length(message)) OVER (ORDER BY number DESC) AS bytes FROM clips) WHERE bytes > ?)",
                (self._max_waiting_bytes,),
            )
            totals = db.execute("SELECT count(*), total(length(message)) FROM clips WHERE NOT is_draft")
            self.waiting, self._waiting_bytes = totals.fetchone()
            following = None if self.new else self._next_within_cap(db, now)
        if not ready or (tried and tried.delivered):
            self.ready = following
        if not self.waiting:
            self._next_look_s = math.inf

    def _next_within_cap(self, db: sqlite3.Connection, now: float) -> ReadyClip | None:
        """Pick the newest clip of the monitor that has sent least, so that plumes cannot hold back a fault's clip."""
        sent = f"SELECT total(bytes) FROM clips_sent WHERE abs(time - :now) < {_DAY_S}"
        rows = db.execute(
            f"SELECT number, monitor, message FROM clips WHERE NOT is_draft AND length(message) + ({sent}) <= :cap "
            f"ORDER BY ({sent} AND monitor = clips.monitor), number DESC LIMIT 1",
            {"now": now, "cap": self._bytes_a_day},
        ).fetchall()
        return ReadyClip(*rows[0]) if rows else None


def _charge(db: sqlite3.Connection, clip: ReadyClip, now: float) -> None:
    """Count a clip against the day's cap even if it was not delivered, since the try used the data."""
    db.execute("DELETE FROM clips_sent WHERE time < ?", (now - _DAY_S,))
    db.execute("INSERT INTO clips_sent VALUES (?, ?, ?)", (now, clip.monitor, len(clip.message)))
    if clip.delivered:
        db.execute("DELETE FROM clips WHERE number = ? AND message = ?", (clip.number, clip.message))
