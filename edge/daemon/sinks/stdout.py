"""Standard output and standard error, which may be blocked without scoring being held up."""

import logging
import os
import select
import time
from collections import deque
from collections.abc import Callable, Sequence

import msgspec

from edge.daemon.sinks.sink import Announcement, Sink
from edge.daemon.status import Status
from edge.journal.entries import with_fields
from edge.recordings.output import calls_somebody, event_text
from edge.scoring.pipeline import Scored
from edge.scoring.records import encode_lines
from firmware_bridge.frames import Block

MAX_PENDING_BYTES = 524_288
PATIENCE_S = 3.0
_STDERR = 2

log = logging.getLogger(__name__)


class _Pending(msgspec.Struct):
    made_s: float
    unwritten: memoryview
    records: int


class Printer(Sink):
    """Writes whole lines at once while its reader keeps up, holds a bounded backlog while not, and then drops."""

    def __init__(self, descriptor: int, if_reader_leaves: Callable[[], None] | None = None) -> None:
        self.descriptor, self._if_reader_leaves = descriptor, if_reader_leaves
        self.dropped = 0
        self.reader_left = False
        self.pending: deque[_Pending] = deque()
        self._pending_bytes = 0
        self._was_blocking = os.get_blocking(descriptor)
        os.set_blocking(descriptor, False)

    @property
    def blocked_on(self) -> Sequence[int]:
        return (self.descriptor,) if self.pending else ()

    def take_frames(self, block: Block, scored: Scored) -> None:
        self._print(encode_lines(scored.frames), len(scored.frames), MAX_PENDING_BYTES)

    def take_events(self, announcements: Sequence[Announcement]) -> None:
        """Events have room of their own, beyond what frame records may fill."""
        lines = [with_fields(e.record, durable=False) if at_risk else e.record for _, e, at_risk in announcements]
        self._print(b"\n".join([*lines, b""]), len(lines), 3 * MAX_PENDING_BYTES)

    def describe(self, status: Status) -> None:
        status.stdout_dropped = self.dropped

    def catch_up(self) -> None:
        while self.pending:
            head = self.pending[0]
            taken = self._write(head.unwritten, head.records)
            self._pending_bytes -= taken
            head.unwritten = head.unwritten[taken:]
            if head.unwritten:
                return
            self.pending.popleft()

    def close(self, status: Status) -> None:
        """Write the backlog, for as long as the reader goes on taking it."""
        while self.pending and self._becomes_writable(PATIENCE_S):
            self.catch_up()
        self.dropped += sum(chunk.records for chunk in self.pending)
        os.set_blocking(self.descriptor, self._was_blocking)
        if self.dropped and not self.reader_left:
            log.warning(f"Dropped {self.dropped:,} records that standard output did not take.")

    def _print(self, lines: bytes, records: int, limit_bytes: int) -> None:
        if self.pending:
            self._wait_for_room()
            if self._pending_bytes > limit_bytes:
                self._drop(records, "its reader is not keeping up")
                return
        taken = 0 if self.pending else self._write(lines, records)
        if taken < len(lines):
            self.pending.append(_Pending(time.monotonic(), memoryview(lines)[taken:], records))
            self._pending_bytes += len(lines) - taken

    def _wait_for_room(self) -> None:
        """Only a flood fills the backlog while its oldest line is young, so a live line never waits here."""
        self.catch_up()
        while self._pending_bytes > MAX_PENDING_BYTES:
            patience_s = self.pending[0].made_s + PATIENCE_S - time.monotonic()
            if patience_s <= 0 or not self._becomes_writable(patience_s):
                return
            self.catch_up()

    def _becomes_writable(self, timeout_s: float) -> bool:
        return bool(select.select((), (self.descriptor,), (), timeout_s)[1])

    def _write(self, lines: bytes | memoryview, records: int) -> int:
        """How many of the bytes are done with, be they written or dropped."""
        try:
            return os.write(self.descriptor, lines)
        except BlockingIOError:
            return 0
        except OSError as error:
            self.reader_left = isinstance(error, ConnectionError)
            if self.reader_left and self._if_reader_leaves:
                self._if_reader_leaves()
            self._drop(records, str(error.strerror))
            return len(lines)

    def _drop(self, records: int, reason: str) -> None:
        if not self.dropped and not self.reader_left:
            log.warning(f"Records are being dropped from standard output: {reason}. Scoring goes on.")
        self.dropped += records


class EventLog(Sink):
    """Events in words, on standard error."""

    def __init__(self, *, only_troubles: bool) -> None:
        """Beside printed records, it keeps to what would leave a technician wondering why they say nothing."""
        self._only_troubles = only_troubles

    def take_events(self, announcements: Sequence[Announcement]) -> None:
        for event, _, _ in announcements:
            if not self._only_troubles or (calls_somebody(event) and not event.monitor):
                log.info(f"{event.source or 'gateway'}: {event_text(event)}")


def never_block_on_logs() -> None:
    """From now on, drop a log line that standard error has no room for."""
    logging.raiseExceptions = False
    for handler in logging.getLogger().handlers:
        handler.addFilter(lambda _record: bool(select.select((), (_STDERR,), (), 0)[1]))
