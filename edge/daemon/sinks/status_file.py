"""The status file, which `roadwatch status` reads."""

import fcntl
import os
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from edge.daemon.sinks.sink import Sink
from edge.daemon.status import Status
from edge.system.state import StateFolder

_PAGE_BYTES = 4096
_LAST_WRITE_TIMEOUT_S = 2.0


class StatusFile(Sink):
    """Rewrites the status file in place, unsynced, on a thread of its own.

    So it costs the card a page each time the kernel flushes, it works on a full disk, and it never holds up scoring.
    While every source is off, the status is kept in memory instead, and the card and the thread rest.
    """

    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._latest = Status()
        self._is_idle = False
        self._due = threading.Event()
        self._thread = threading.Thread(target=self._work, name="status", daemon=True)
        self._thread.start()

    def tick(self, status: Status, now_s: float) -> None:
        was_idle, self._is_idle = self._is_idle, status.is_idle
        if was_idle and self._is_idle:
            with suppress(OSError):
                _write(self._state.spare_status, status, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
        self._latest = status
        self._due.set()

    def close(self, status: Status) -> None:
        self.tick(msgspec.structs.replace(status, daemon="stopped"), 0.0)
        self._thread.join(_LAST_WRITE_TIMEOUT_S)

    def _work(self) -> None:
        status = self._latest
        while status.daemon != "stopped":
            self._due.wait()
            self._due.clear()
            status = self._latest
            with suppress(OSError):  # The journal reports a failing disk, and readers see this file's age.
                try:
                    _write(self._state.status, status)
                    self._state.spare_status.unlink(missing_ok=True)
                except OSError:
                    _write(self._state.spare_status, status)
        with suppress(OSError):
            self._state.spare_status.unlink()


def _write(path: Path, status: Status, lock: int = fcntl.LOCK_EX) -> None:
    document = msgspec.json.encode(status)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o640)
    try:
        found = os.fstat(descriptor)
        if found.st_uid not in (os.geteuid(), path.parent.stat().st_uid):  # It says where the vehicle is.
            raise PermissionError(f"{path} is another user's")
        fcntl.flock(descriptor, lock)
        whole_pages = len(document) + -len(document) % _PAGE_BYTES
        os.write(descriptor, document.ljust(max(whole_pages, found.st_size)))
    finally:
        os.close(descriptor)
