"""Vector's ASC logs. python-can parses each event, and the stamps before the events are added up here.

python-can's own loop takes relative stamps for absolute ones, stops at a damaged line, and loses the line after a short
header. It also parses each frame anew, though most repeat one that came a moment ago.
"""

import functools
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo
from typing import TextIO, cast

from firmware_bridge.can_lines import DAMAGED_LINE, candump_line, without_mf4
from firmware_bridge.errors import FormatError

with without_mf4():
    import can

_REMEMBERED_EVENTS = 4096
_LONGEST_EVENT = 1024  # A CAN FD frame takes under half this many characters.
_END_OF_HEADER = "internal events logged"
_BASE = re.compile(r"\s*base\s+(hex|dec)(\s+timestamps\s+relative)?")
_STATED_ID = re.compile(r"(\d+\s+)\S+(\s+[RT]x\s+[dr].*?)\s+(?:Length|BitCount)\b.*\bID = (\d{1,10})(x?)", re.I).match
_GERMAN_MARCH = re.compile("M\ufffdr|Mrz")  # A Windows code page's "Mär" arrives as the first of these.


class _LineFeed(io.TextIOBase):
    """A file with no end, so that one reader can be handed one line at a time."""

    def __init__(self, *lines: str) -> None:
        self.lines = deque(lines)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        """An error frame follows the last line, or the reader would never return from one that holds no frame."""
        return self.lines.popleft() if self.lines else "0.0 1 ErrorFrame"


class _EventParser:
    def __init__(self, base: str) -> None:
        self.frame_in = functools.lru_cache(_REMEMBERED_EVENTS)(self._frame_in)
        self._base = base
        self._restart()

    def _restart(self) -> None:
        self._feed = _LineFeed(_END_OF_HEADER)
        self._messages = iter(can.ASCReader(cast("TextIO", self._feed), self._base))

    def _frame_in(self, event: str) -> bytes | None:
        """Return what candump writes after the stamp: nothing for another kind of event, and None for damage."""
        if stated := _STATED_ID(event):  # A message's name may stand for its id, and may even look like a number.
            can_id = f"{int(stated[3]):{'X' if self._base == 'hex' else 'd'}}{stated[4]}"
            event = f"{stated[1]}{can_id}{stated[2]}"
        self._feed.lines.append(f"0.0 {event}")
        try:
            message = next(self._messages)
        except (ValueError, IndexError):
            self._restart()
            return None
        frame = candump_line(message, 0, message.channel).partition(b" ")[2]
        return None if frame and len(message.data) < min(message.dlc, 8) else frame


def _start_s(line: str, zone: tzinfo) -> float | None:
    """Return the date in a line of the header, or in the start of a trigger block. Raises FormatError."""
    readable = _GERMAN_MARCH.sub("Mar", line)
    # The line is tried in the header and in the body.
    feed = cast("TextIO", _LineFeed(readable, _END_OF_HEADER, readable))
    try:
        local_s = next(iter(can.ASCReader(feed, relative_timestamp=False))).timestamp
    except (ValueError, OverflowError) as error:
        raise FormatError(f"its line {line.strip()[:60]!r} holds no date that can be read") from error
    # python-can took the date in this computer's zone.
    return datetime.fromtimestamp(local_s).replace(tzinfo=zone).timestamp() if local_s else None


def asc_lines(lines: Iterable[str], zone: tzinfo) -> Iterator[bytes]:
    """Yield the log's frames as lines of candump. Raises FormatError."""
    parser, is_relative = _EventParser("hex"), False
    start_s = elapsed_s = 0.0
    for line in lines:
        try:
            stamp, event = line.split(None, 1)
            elapsed_s = float(stamp) + elapsed_s if is_relative else float(stamp)
        except ValueError:
            if setting := _BASE.match(line.lower()):
                parser, is_relative = _EventParser(setting[1]), bool(setting[2])
            elif (date_s := _start_s(line, zone)) is not None:
                start_s, elapsed_s = date_s, 0.0
            continue
        if frame := parser.frame_in(event[:_LONGEST_EVENT]):
            yield b"(%.6f) %s" % (start_s + elapsed_s, frame)
        elif frame is None:
            yield DAMAGED_LINE
