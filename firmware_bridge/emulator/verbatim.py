"""A log's own bytes, cut at its frames so that they can be paced and damaged one by one."""

import functools
import logging
import re
from collections.abc import Generator, Iterator
from itertools import chain

from firmware_bridge.emulator.line_faults import Piece
from firmware_bridge.emulator.pace import Timeline
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.frames import Layout
from firmware_bridge.limits import MAX_LINE_BYTES
from firmware_bridge.logs import Log, cause_of
from firmware_bridge.transports.file import read_chunks

_LINE_END = re.compile(rb"\r?\n|\r|").match
_PACKET_END = re.compile(rb"\0?").match

log = logging.getLogger(__name__)
_warn_once = functools.cache(log.warning)  # A loop comes to the same log again and again.


class _Cursor:
    """Follows the decoder through a file, and gives out every byte once."""

    def __init__(self, source: Log, timeline: Timeline) -> None:
        self.layout: Layout | None = None
        self.last_frame = b""
        self._chunks = read_chunks(source.path)
        self._timeline = timeline
        self._buffer, self._start = b"", 0

    def through(self, raw: bytes, time_s: float | None, layout: Layout) -> Iterator[Piece]:
        """What stands before a frame, and then the frame."""
        at_s, is_binary = self._timeline.advance(time_s), layout.format == "binary"
        wanted = raw if is_binary else raw.rpartition(b"\n")[2]  # Line ends inside a quoted cell may have been changed.
        while not 0 <= (found := self._buffer.find(wanted, self._start)) < len(self._buffer) - len(wanted) - 1:
            chunk = next(self._chunks, b"")
            if not chunk:
                break
            if (passed := len(self._buffer) - len(wanted) - 2) > self._start:
                yield Piece(at_s, self._take(passed), is_frame=False)
            self._buffer, self._start = self._buffer[self._start :] + chunk, 0
        if found < 0:
            raise FormatError("The log changed while it was being sent.")
        if found > self._start:
            yield Piece(at_s, self._take(found), is_frame=False)
        ending = (_PACKET_END if is_binary else _LINE_END)(self._buffer, found + len(wanted))
        assert ending  # Both patterns match nothing, too.
        self.layout, self.last_frame = layout, self._take(ending.end())
        yield Piece(at_s, self.last_frame, True, layout.preamble)

    def rest(self, *, as_frames: bool) -> Generator[Piece, None, bytes]:
        """The remaining lines. Returns the last one instead, if nothing ends it."""
        unfinished = b""
        for chunk in chain([self._take(len(self._buffer))], self._chunks):
            lines = (unfinished + chunk).splitlines(keepends=True)
            is_open = lines and not lines[-1].endswith((b"\n", b"\r")) and len(lines[-1]) < MAX_LINE_BYTES
            unfinished = lines.pop() if is_open else b""
            for line in lines:
                yield Piece(self._timeline.advance(None) if as_frames else self._timeline.at_s, line, as_frames)
        return unfinished

    def _take(self, end: int) -> bytes:
        taken, self._start = self._buffer[self._start : end], end
        return taken


def own_bytes(source: Log, timeline: Timeline, *, more_follows: bool) -> Iterator[Piece]:
    """Every byte of a log. What cannot be decoded, such as a table with no header, is paced a line a frame."""
    cursor, decoded = _Cursor(source, timeline), True
    try:
        for block in source:
            for raw, time_s in zip(block.raw, block.time_s, strict=True):
                yield from cursor.through(raw, time_s, block.layout)
    except FormatError as error:
        _warn_once(f"Sending lines as they are, without their times. {cause_of(error)}")
        decoded = False
    unfinished = yield from cursor.rest(as_frames=not decoded)
    if more_follows:
        unfinished = _ended(unfinished, cursor.last_frame, cursor.layout)
    if unfinished:
        yield Piece(timeline.at_s, unfinished, is_frame=False)


def _ended(unfinished: bytes, last_frame: bytes, layout: Layout | None) -> bytes:
    """End a log's last line, so that it does not run into the next log. One that would then look whole is left out."""
    if layout is None:
        return unfinished and unfinished + b"\n"
    decoder = make_decoder(layout.format)
    if not unfinished:
        return b"" if last_frame.endswith((b"\r", decoder.delimiter[-1:])) else decoder.delimiter
    decoder.feed(layout.preamble + last_frame + unfinished + decoder.delimiter)
    decoder.flush()
    return b"" if decoder.counts.frames > 1 else unfinished + decoder.delimiter
