"""The gateway's locks, on Linux. Unlike a lock file, they work on a card that is full or has turned read-only."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from firmware_bridge.errors import RoadwatchError

_RETRY_S = 0.02


class InUseError(RoadwatchError):
    """Another process has the folder."""


@contextmanager
def alone_in(folder: Path, if_in_use: str, wait_s: float = 0.0) -> Iterator[None]:
    """Lock a folder for the length of the block. Raises InUseError with the given message, or OSError."""
    deadline_s = time.monotonic() + wait_s
    with _opened(folder) as descriptor:
        while not _try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() >= deadline_s:
                raise InUseError(if_in_use)
            time.sleep(_RETRY_S)
        yield


def is_in_use(folder: Path) -> bool:
    """This takes the lock for an instant, which a short wait in `alone_in` outlasts."""
    with _opened(folder) as descriptor:
        return not _try_lock(descriptor, fcntl.LOCK_SH)


def read_when_whole(path: Path) -> bytes:
    """Read a file that is rewritten in place, under a lock."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return file.read()


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
