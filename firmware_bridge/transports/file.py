"""Log files as a source of bytes."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from firmware_bridge.errors import FormatError
from firmware_bridge.limits import EXPANSION_FREE_BYTES, MAX_EXPANSION, READ_BYTES, expands_too_far


def files_in(folder: Path) -> list[Path]:
    """List the files below a folder that are not hidden. They are sorted by name, which for loggers is time order."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))


class _LimitedGzip(io.RawIOBase):
    """This lies below the buffer, so that the limit holds however the file is read: whole, by lines or as text."""

    def __init__(self, packed: BinaryIO) -> None:
        """Unpacking is far quicker than what callers do with the bytes, so a file that starts badly is refused here."""
        self.name = packed.name
        self._packed, self._gzip = packed, gzip.GzipFile(fileobj=packed)
        while packed.tell() * MAX_EXPANSION < EXPANSION_FREE_BYTES and self.read(READ_BYTES):
            pass
        self.seek(0)

    def readinto(self, buffer: Any) -> int:
        count = self._gzip.readinto1(buffer)
        if expands_too_far(self._packed.tell(), self._gzip.tell()):
            raise FormatError(f"it unpacks to over {MAX_EXPANSION} times its size, which is the limit. Unpack it")
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._gzip.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextmanager
def open_unpacked(path: Path) -> Iterator[BinaryIO]:
    """Open a file, and unpack it if it is named `.gz`. Raises FormatError past the limit or for damage, and OSError."""
    try:
        with path.open("rb") as file:
            yield io.BufferedReader(_LimitedGzip(file)) if path.suffix.lower() == ".gz" else file
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise FormatError(f"its gzip data is damaged ({error})") from error


def read_chunks(path: Path) -> Iterator[bytes]:
    with open_unpacked(path) as file:
        yield from iter(partial(file.read, READ_BYTES), b"")
