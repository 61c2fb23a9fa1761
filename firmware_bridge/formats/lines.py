"""Cutting a byte stream into lines, with a capped buffer, and the base of the decoders that read lines."""

import re
from abc import abstractmethod

from firmware_bridge.formats.decoder import Decoder, ReadOptions
from firmware_bridge.frames import Block, Counts
from firmware_bridge.limits import MAX_LINE_BYTES

TOO_LONG = b"\x00"
"""Stands in for a line past the limit. No format takes it for a frame."""
LINE_TOO_LONG = f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes"
STAMP_BEFORE = re.compile(rb"(?:\xef\xbb\xbf)?\[?((?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.:+Z-]*+)?\]?[\s>,-]*+")
"""What a terminal puts before each line that it saves, as in `14:03:00.120 -> `. It matches nothing, too."""


class LineSplitter:
    """Takes any line ending. A CR LF that is cut in two gives an empty line, which readers pass over."""

    def __init__(self) -> None:
        self.unfinished = b""
        self.overflowed = False
        """A line has passed the limit. A run of zeros, which a power cut leaves in a file, does not count."""
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes]:
        data = self.unfinished + data
        lines = data.splitlines()
        self.unfinished = lines.pop() if data and data[-1] not in b"\r\n" else b""
        if self._skipping and lines:
            lines[0], self._skipping = TOO_LONG, False
        if len(data) > MAX_LINE_BYTES:
            lines = [line if len(line) <= MAX_LINE_BYTES else self._too_long(line) for line in lines]
            if len(self.unfinished) > MAX_LINE_BYTES:
                self.unfinished, self._skipping = self._too_long(self.unfinished), True
        return lines

    def take_unfinished(self) -> bytes:
        line = TOO_LONG if self._skipping else self.unfinished
        self.unfinished, self._skipping = b"", False
        return line

    def _too_long(self, line: bytes) -> bytes:
        self.overflowed |= len(line) - line.count(0) > MAX_LINE_BYTES
        return TOO_LONG


class LineDecoder(Decoder):
    delimiter = b"\n"

    def __init__(self, options: ReadOptions | None = None, counts: Counts | None = None) -> None:
        super().__init__(options, counts)
        self._splitter = LineSplitter()

    @abstractmethod
    def _decode(self, lines: list[bytes]) -> list[Block]: ...

    def feed(self, data: bytes) -> list[Block]:
        return self._decode(self._splitter.feed(data))

    def finish(self) -> list[Block]:
        return self._decode([self._splitter.take_unfinished()]) + self.flush()

    def reset(self) -> None:
        self._splitter.take_unfinished()
