"""A log's own bytes, cut at its frames so that they can be paced and damaged one by one."""

import re
from collections.abc import Iterator
from itertools import chain

from firmware_bridge.emulator.line_faults import Piece
from firmware_bridge.errors import FormatError, say_once
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.frames import Layout
from firmware_bridge.limits import MAX_LINE_BYTES
from firmware_bridge.logs import Log, cause_of
from firmware_bridge.transports.file import read_chunks

_PACKETS = re.compile(rb"[^\0]*+\0|[^\0]+")


def own_bytes(source: Log, *, more_follows: bool) -> Iterator[Piece]:
    """Yield every byte of a log. In one that cannot be decoded, such as a table with no header, a line is a frame."""
    lines, rest, last_frame = _lines(source), b"", b""
    layout, is_decoded = None, True
    try:
        for block in source:
            for raw, time_s in zip(block.raw, block.time_s, strict=True):
                # Only a frame's last line is sure to be as the file has it, since line ends are changed in decoding.
                wanted = raw if source.format == "binary" else raw.rpartition(b"\n")[2]
                while (start := rest.find(wanted)) < 0:
                    if rest:
                        yield Piece(rest, time_s=time_s)
                    if not (rest := next(lines, b"")):
                        raise FormatError("The log changed while it was being sent.")
                if start:
                    yield Piece(rest[:start], time_s=time_s)
                end = start + len(wanted) if rest[start + len(wanted) :].strip(b"\0\r\n") else len(rest)
                layout, last_frame, rest = block.layout, rest[start:end], rest[end:]
                yield Piece(last_frame, True, time_s, preamble=layout.preamble)
    except FormatError as error:
        say_once(f"Sending lines as they are, without their times. {cause_of(error)}")
        is_decoded = False
    unfinished = b""
    for line in chain([rest], lines):
        unfinished += line
        if unfinished.endswith((b"\n", b"\r")) or len(unfinished) >= MAX_LINE_BYTES:
            yield Piece(unfinished, is_frame=not is_decoded)
            unfinished = b""
    if ending := _ended(unfinished, last_frame, layout) if more_follows else unfinished:
        yield Piece(ending)


def _lines(source: Log) -> Iterator[bytes]:
    """Yield the file's lines, or its binary packets, with their endings. One past the limit comes in parts."""
    last = b""
    for chunk in read_chunks(source.path):
        *lines, last = _PACKETS.findall(last + chunk) if source.format == "binary" else (last + chunk).splitlines(True)
        yield from lines
        if len(last) > 2 * MAX_LINE_BYTES:
            yield last
            last = b""
    yield from filter(None, [last])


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
