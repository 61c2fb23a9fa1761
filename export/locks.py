"""Locks on a workstation's folders, on any system."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from firmware_bridge.errors import RoadwatchError


@contextmanager
def alone_in(folder: Path, if_in_use: str) -> Iterator[None]:
    """Lock a folder for the length of the block. Raises RoadwatchError with the given message, or OSError."""
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise RoadwatchError(if_in_use) from error
    with held:
        yield
