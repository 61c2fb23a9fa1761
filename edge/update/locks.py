"""Keeping two updaters, or two publishers, out of one folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from firmware_bridge.errors import RoadwatchError


@contextmanager
def alone_in(folder: Path, rival: str) -> Iterator[None]:
    """Lock a folder for the length of the block, leaving no file in it. Raises RoadwatchError if `rival` has it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RoadwatchError(f"Another {rival} is at work in {folder}. Try again when it has finished.") from None
        yield
    finally:
        os.close(descriptor)
