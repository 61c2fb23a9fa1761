"""Writing files so that neither an error nor a power cut leaves half of one."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from firmware_bridge.errors import RoadwatchError

_TRIES_ON_WINDOWS = 20


def sync_folder(folder: Path) -> None:
    """Make the renames in a folder survive a power cut."""
    if os.name == "nt":  # Windows cannot open a folder, and journals its renames.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_write(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Give a file that takes the place of `path`, synced, only if the block ends without an error."""
    if path.exists() and not path.is_file():  # A device or a pipe is written to, never replaced.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise RoadwatchError(f"Cannot write {path}: its folder does not exist. Create {path.parent} first.")
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def _replace(new: Path, path: Path) -> None:
    """Windows refuses while another program reads the old file, as a web server or a virus scanner does briefly."""
    for _ in range(_TRIES_ON_WINDOWS if os.name == "nt" else 0):
        with suppress(PermissionError):
            new.replace(path)
            return
        time.sleep(0.1)
    new.replace(path)


def write_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    with atomic_write(path, mode) as file:
        file.write(data)


def check_not_an_input(output: Path, inputs: Iterable[Path | None]) -> None:
    """Raises RoadwatchError if writing `output` would destroy a file that is being read."""
    if output.is_file() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise RoadwatchError(f"{output} is also an input, and would be lost. Give -o another name.")
