"""The journal as a sink for frames and states, and as the first stop of every event."""

import itertools
import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from edge.daemon.run_clock import RunClock
from edge.daemon.sinks.sink import Announcement, Sink, Sinks
from edge.daemon.status import Status
from edge.journal.entries import Entry
from edge.journal.writer import SHORT_RUN_S, Journal
from edge.scoring.pipeline import Pipeline, Scored
from edge.scoring.records import Event
from edge.scoring.states import SavedStates
from firmware_bridge.frames import Block

MAX_SYNC_WAIT_S = 1.0
_MAX_WAITING = 4096
_STATE_BYTES_A_BATCH = 1024  # Between events, a larger state is saved less often, to spare the card.


class JournalSink(Sink):
    def __init__(self, journal: Journal, pipeline: Pipeline) -> None:
        self.journal, self._pipeline = journal, pipeline

    def store_events(self, entries: Sequence[Entry]) -> None:
        self.journal.add_events(entries, self._pipeline.save())

    def take_frames(self, block: Block, scored: Scored) -> None:
        self.journal.add_frames(block, scored)

    def describe(self, status: Status) -> None:
        status.journal = self.journal.health

    def tick(self, status: Status, now_s: float) -> None:
        self.journal.tick(self._all_states if (status.uptime_s or 0) < SHORT_RUN_S else self._small_states)

    def close(self, status: Status) -> None:
        self.store_events(())
        self.journal.close()

    def _all_states(self) -> SavedStates:
        self._pipeline.update_states()
        return self._pipeline.save()

    def _small_states(self) -> SavedStates:
        return self._pipeline.save(_STATE_BYTES_A_BATCH)


class _Waiting(NamedTuple):
    deadline_s: float
    event: Event
    entry: Entry


class Announcer:
    """Hands events to the sinks in order: each once it is synced, or after `MAX_SYNC_WAIT_S` if the disk is slow."""

    def __init__(self, run: str, clock: RunClock, sinks: Sinks, pipeline: Pipeline) -> None:
        self._run, self._clock, self._sinks, self._pipeline = run, clock, sinks, pipeline
        self._store = next((sink for sink in sinks.all if isinstance(sink, JournalSink)), None)
        self._numbers = itertools.count(1)
        self._waiting: deque[_Waiting] = deque()
        self.waits_for_sync = self._store is not None
        self.next_deadline_s = math.inf
        """When `release` must be called, if the journal has not called for it sooner."""

    def announce(self, events: Iterable[Event]) -> None:
        """Give it all that the monitors have raised so far, since their states are stored along with these."""
        deadline_s = time.monotonic() + MAX_SYNC_WAIT_S
        new = [_Waiting(deadline_s, event, self._entry_for(event)) for event in events]
        if new and self._store:
            self._waiting += new
            self._store.store_events([waiting.entry for waiting in new])
            self.release()
        else:
            self._send(new)

    def save_states(self) -> None:
        """Something was settled that a kill must not undo."""
        if self._store:
            self._store.store_events(())

    def release(self) -> None:
        """Send the events that have waited enough, and take up the journal's own."""
        now_s, waiting, ready = time.monotonic(), self._waiting, []
        while waiting and (
            waiting[0].entry.durable is not None or waiting[0].deadline_s <= now_s or len(waiting) > _MAX_WAITING
        ):
            ready.append(waiting.popleft())
        self.next_deadline_s = waiting[0].deadline_s if waiting else math.inf
        self._send(ready)
        if self._store and self._store.journal.notices:
            self.announce([self._store.journal.notices.popleft()])

    def close(self) -> None:
        if self._store:
            self._store.journal.flush()
            self.release()
            self._store.journal.flush()
        self._send(self._waiting)
        self._waiting.clear()

    def _entry_for(self, event: Event) -> Entry:
        message_id, stamp = f"{self._run}-{next(self._numbers)}", self._clock.stamp(event)
        if event.seq is None:  # It is the gateway's own, and no frame raised it.
            event.id, event.time = event.id or message_id, event.time or stamp.gateway_time
            if event.source:
                event.bundle = self._pipeline.bundle.version
        return Entry(message_id, stamp, msgspec.json.encode(event))

    def _send(self, ready: Sequence[_Waiting]) -> None:
        announcements = [
            Announcement(event, entry, self.waits_for_sync and not entry.durable) for _, event, entry in ready
        ]
        if announcements:
            self._sinks.tell_each(lambda sink: sink.take_events(announcements))
