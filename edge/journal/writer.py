"""The daemon's side of the journal: a bounded queue, and a thread that alone waits for the disk."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edge.journal.batches import FULL_BATCH_BYTES, BatchBuilder, SourceSetup, compress
from edge.journal.clips import ClipOutbox, NewClip, ReadyClip
from edge.journal.entries import Entry, JournalHealth, JournalSetAside, ResendRequest
from edge.journal.store import JournalStore, UnusableJournalError, is_damage, set_aside
from edge.scoring.pipeline import Scored
from edge.scoring.records import Event
from edge.scoring.states import SavedStates
from firmware_bridge.frames import Block

BATCH_TICKS = 4
"""A batch is written at every fourth `tick`. A power cut may cost 5 s, so its sync has the fifth."""
SHORT_RUN_S = 300.0
"""A delivery van's power is cut every few minutes, so until a run is this old all progress is saved at once."""
MAX_QUEUED_BYTES = 524_288
MAX_UNWRITTEN_EVENTS = 4096
OUTBOX_PAGE = 128
_ENTRY_OVERHEAD_BYTES = 256
_PATIENCE_S = 1.0
_REST_S = 0.02  # The thread rests between syncs, so that a burst of events shares a few.
_CLOSE_TIMEOUT_S = 5.0

log = logging.getLogger(__name__)


class _Frames(NamedTuple):
    encoded: bytes
    frames: int
    from_flood: bool


class _Events(NamedTuple):
    """These share a transaction, so that after a power cut the monitors know of just the events that were kept."""

    entries: Sequence[Entry]
    states: SavedStates


class _Job(NamedTuple):
    queued_s: float
    size_bytes: int
    payload: _Events | _Frames


class Journal:
    """The journal takes frames and events from the daemon's loop. No failure of the disk ever reaches that loop."""

    def __init__(
        self,
        path: Path,
        max_mib: float,
        run: str,
        setups: Mapping[str, SourceSetup],
        wake: Callable[[], None],
        clip_bytes_a_day: float = 0,
    ) -> None:
        """`wake` is called, from another thread, when an entry is settled or there is something to collect."""
        self.health = JournalHealth()
        self.notices: deque[Event] = deque()
        """The journal's own events wait here, to be announced like any other."""
        self.outbox: deque[Entry] = deque()
        """`fetch_unsent` fills this, oldest first."""
        self.resends: deque[Entry] = deque()
        """`resend` fills this."""
        self._request: ResendRequest | None = None
        self._path, self._max_bytes, self._run, self._wake = path, int(max_mib * 2**20), run, wake
        self.clips = ClipOutbox(clip_bytes_a_day, self._max_bytes)
        self._builder = BatchBuilder(setups)
        self._ticks = 0
        self._unqueued_states: dict[tuple[str, str], bytes] = {}

        self._changed = threading.Condition()
        self._jobs: deque[_Job] = deque()
        self._queued_bytes = 0
        self._delivered: list[Entry] = []
        self._turn_due = True
        self._fetch_due = self._is_in_turn = self._closing = False

        self._store: JournalStore | None = None
        self._was_opened = False
        self._unwritten: list[Entry] = []
        self._states: dict[tuple[str, str], bytes] = {}
        self._stored_states: SavedStates = {}
        self._thread = threading.Thread(target=self._work, name="journal", daemon=True)
        self._thread.start()

    def saved_states(self) -> SavedStates:
        """Return the states that the last run left. This waits for the journal to open, unless the disk hangs."""
        self.flush()
        return self._stored_states

    def add_frames(self, block: Block, scored: Scored) -> None:
        self._builder.add(block, scored)
        if self._builder.size_bytes >= FULL_BATCH_BYTES:
            self._seal(from_flood=True)

    def add_events(self, entries: Sequence[Entry], states: SavedStates) -> None:
        """Sync events as soon as can be, with the states that changed. Each one's `durable` says when that is done."""
        states = self._unqueued_states = {**self._unqueued_states, **states}
        size_bytes = sum(len(entry.record) + _ENTRY_OVERHEAD_BYTES for entry in entries)
        size_bytes += sum(map(len, states.values()))
        if not size_bytes or self._enqueue(_Events(entries, states), size_bytes, 2 * MAX_QUEUED_BYTES):
            self._unqueued_states = {}
            return
        for entry in entries:
            entry.durable = False
        self.health.events_dropped += len(entries)

    def mark_delivered(self, entry: Entry) -> None:
        """Note a delivery, to be stored with the next commit. If the note is lost, the event is only sent twice."""
        entry.delivered = True
        with self._changed:
            if len(self._delivered) < MAX_UNWRITTEN_EVENTS:
                self._delivered.append(entry)

    @property
    def has_backlog(self) -> bool:
        return self.health.backlog > len(self._delivered)

    def add_clip(self, clip: NewClip) -> None:
        self.clips.add(clip, time.monotonic())
        self._ask_for_turn()

    def mark_tried(self, clip: ReadyClip, *, delivered: bool) -> None:
        clip.delivered = delivered
        self._ask_for_turn()

    def fetch_unsent(self) -> None:
        with self._changed:
            self._fetch_due = True
            self._changed.notify_all()

    def resend(self, request: ResendRequest) -> None:
        """Any thread may call this. A request takes the place of one that still waits."""
        self._request = request
        self._ask_for_turn()

    def tick(self, changed_states: Callable[[], SavedStates]) -> None:
        """Call this once a second."""
        self._ticks += 1
        if self._ticks % BATCH_TICKS == 0:
            with self._changed:  # Holding the lock makes frames and states share a sync.
                self._seal(from_flood=False)
                self.add_events((), changed_states())
        if self._delivered or self._unwritten or self._request or self.clips.has_work:
            self._ask_for_turn()

    def flush(self) -> None:
        """Wait until all that has been added is written, unless the disk hangs."""
        self._seal(from_flood=False)
        with self._changed:
            self._changed.wait_for(lambda: not (self._jobs or self._turn_due or self._is_in_turn), _CLOSE_TIMEOUT_S)

    def close(self) -> None:
        if self._closing:
            return
        self._seal(from_flood=False)
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _ask_for_turn(self) -> None:
        with self._changed:
            self._turn_due = True
            self._changed.notify_all()

    def _seal(self, *, from_flood: bool) -> None:
        if frames := self._builder.frames:
            encoded = self._builder.take()
            if not self._enqueue(_Frames(encoded, frames, from_flood), len(encoded), MAX_QUEUED_BYTES):
                self.health.frames_dropped += frames
                self._report("the disk is too slow")

    def _enqueue(self, payload: _Events | _Frames, size_bytes: int, limit_bytes: int) -> bool:
        """Returns False if the queue is full.

        Only a flood, far faster than any serial line, can fill the queue while its oldest job is still young. That is
        slowed to the disk's pace. A live line takes so long to fill it that it never waits.
        """
        with self._changed:
            while self._queued_bytes > MAX_QUEUED_BYTES:
                patience_s = self._jobs[0].queued_s + _PATIENCE_S - time.monotonic()
                if patience_s <= 0:
                    break
                self._changed.wait(patience_s)
            if self._queued_bytes > limit_bytes:
                return False
            self._jobs.append(_Job(time.monotonic(), size_bytes, payload))
            self._queued_bytes += size_bytes
            self._changed.notify_all()
        return True

    # All below runs on the journal's thread.

    def _work(self) -> None:
        closing = False
        while not closing:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._turn_due or self._fetch_due or self._closing)
                jobs, closing, fetch = list(self._jobs), self._closing, self._fetch_due
                delivered, self._delivered = self._delivered, []
                self._turn_due, self._fetch_due, self._is_in_turn = False, False, True
            self._take_turn([job.payload for job in jobs], delivered, fetch)
            with self._changed:
                for _ in jobs:
                    self._queued_bytes -= self._jobs.popleft().size_bytes
                self._is_in_turn = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closing or 2 * self._queued_bytes > MAX_QUEUED_BYTES, _REST_S)
        if self._store:
            self._store.finish()

    def _take_turn(self, payloads: list[_Events | _Frames], delivered: list[Entry], fetch: bool) -> None:
        events = self._unwritten.copy()
        for payload in payloads:
            if isinstance(payload, _Events):
                events += payload.entries
                self._states |= payload.states
        batches = [payload for payload in payloads if isinstance(payload, _Frames)]
        written = self._try_to_write(events, delivered, batches, fetch)
        for entry in events:
            entry.durable = written is not None
            entry.number = entry.number if entry.durable else None  # A number that was rolled back is given again.
        self._unwritten = events[-MAX_UNWRITTEN_EVENTS:] if written is None else []
        if written is None:
            self.health.events_dropped += len(events) - len(self._unwritten)
        self.health.frames_dropped += sum(batch.frames for batch in batches[written or 0 :])
        if events or self.notices or self.resends or (fetch and self.outbox):
            self._wake()
        if self.clips.has_work:  # Clips come last, because they must not hold events up.
            self._work_on_clips()

    def _work_on_clips(self) -> None:
        try:
            self.clips.work(self._prepared_store)
        except (sqlite3.Error, UnusableJournalError, OSError) as error:
            self._report(f"it cannot keep clips ({error})")
        self.health.clips_waiting = self.clips.waiting
        if self.clips.new:
            self._ask_for_turn()
        self._wake()

    def _try_to_write(
        self, events: list[Entry], delivered: list[Entry], batches: list[_Frames], fetch: bool
    ) -> int | None:
        """Return how many of the batches were written along with the events, or None if nothing was."""
        # Compression spares the card on a live line. In a flood it would cost more than the scoring does.
        stored = [batch.encoded if batch.from_flood else compress(batch.encoded) for batch in batches]
        try:
            try:
                return self._write(events, delivered, stored, fetch)
            except (sqlite3.Error, UnusableJournalError) as error:
                if not is_damage(error):
                    raise
                self.notices.append(JournalSetAside(reason=str(error), file=set_aside(self._path).name))
                self._forget_store()
                return self._write(events, delivered, stored, fetch)
        except (sqlite3.Error, UnusableJournalError, OSError) as error:
            self._report(f"it cannot be written ({error})")
            return None

    def _write(self, events: list[Entry], delivered: list[Entry], batches: list[bytes], fetch: bool) -> int:
        store = self._prepared_store()
        if fetch:
            self.outbox += store.next_unsent(OUTBOX_PAGE - min(len(self.outbox), OUTBOX_PAGE))
        written = 0
        states = {key: data for key, data in self._states.items() if data != self._stored_states.get(key)}
        if events or states or delivered or batches:
            written = store.write(events, states, delivered, self._run, batches)
            self._stored_states = {**self._stored_states, **states}
            self._report(None if written == len(batches) else "it has no room for frames, and keeps only events")
        if self._request and not self.resends:
            request, self._request = self._request, None
            with suppress(sqlite3.Error):  # The office asks again.
                self.resends += store.to_resend(request)
        self.health.events_dropped += store.unsent_dropped
        store.unsent_dropped = 0
        store.describe(self.health)
        return written

    def _prepared_store(self) -> JournalStore:
        if not self._path.exists():  # Writes to a file that someone has deleted would succeed, and be lost.
            self._forget_store()
        self._store = self._store or JournalStore(self._path, self._max_bytes)
        if not self._was_opened:
            self._store.prepare()
            self._stored_states = self._store.states()
            self._states = {**self._stored_states, **self._states}
            self._was_opened = True
        return self._store

    def _forget_store(self) -> None:
        if self._store:
            self._store.close()
        self._store, self._was_opened = None, False

    def _report(self, problem: str | None) -> None:
        if problem and not self.health.problem:
            log.warning(f"Journal {self._path}: {problem}. Scoring goes on. Check the disk and its free space.")
        self.health.problem = problem
