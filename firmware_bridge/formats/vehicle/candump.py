"""A CAN bus as lines of `candump`, the form in which every adapter and every kind of CAN log hands it over.

A bus carries thousands of frames a second, and few of them are wanted. So it is sampled: each row is made from the last
frame of each wanted message in a tenth of a second, where each page of a multiplexed one counts as a message.
Only those are decoded, and only those reach the journal.
"""

import math
import re
from binascii import hexlify, unhexlify
from typing import Any

import numpy as np

from firmware_bridge.can_lines import PAUSE_LINE
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.lines import LineDecoder
from firmware_bridge.formats.vehicle.bus import Bus
from firmware_bridge.formats.vehicle.senders import Sender
from firmware_bridge.formats.vehicle.transfers import Transfers
from firmware_bridge.frames import ArrayCells, Block, Counts, Layout, Report

ROW_PERIOD_S = 0.0995
"""Times are cut to the millisecond, as an adapter's are. This lies between two, so that rounding decides nothing."""
MAX_MESSAGES_A_ROW = 256
_MAX_DISORDER_S = 1.0  # The stamps of two interfaces in one log may cross a little, and that is no step of the clock.

# A frame as `candump -l` writes it, or as `candump -ta` shows it. The second group holds its interface and its id.
# Any other line fills the last group.
LINES = re.compile(
    rb"^(?:(?:\xef\xbb\xbf)?[ \t]*\((\d{1,12}\.\d{1,3})\d*\)[ \t]+(\S{1,64}[ \t]{1,16}(?:[RT]X [-B] [-E] {1,16})?"
    rb"(?:[0-9A-F]{8}|[0-9A-F]{3}))(?:##[0-9A-F]|#| +\[\d+\] *+)([0-9A-F ]*+)(?:[RT'\t].*)?$|(.+))",
    re.MULTILINE,
)


class CandumpDecoder(LineDecoder):
    """This decoder counts the bus's frames, and not its own rows."""

    delimiter = PAUSE_LINE
    max_rate_hz = 20_000

    def __init__(self, options: ReadOptions | None = None, counts: Counts | None = None) -> None:
        """Raises RoadwatchError for a DBC file that cannot be used."""
        super().__init__(options, counts)
        self._bus = Bus(self.options, self.counts)
        self._layout = Layout("candump", self._bus.channels, sparse=True, stepwise=self._bus.stepwise)
        self._transfers = Transfers(self._bus.sender_on, self.counts)
        self._messages: dict[Sender | tuple[Sender, int], bytes] = {}
        self._row_s = self._heard_s = -math.inf
        self._rows: list[tuple[float, list[float], list[Report], bytes]] = []
        self._rows_given = 0

    def flush(self, *, only_if_sure: bool = False) -> list[Block]:
        """End the row if any frame, even one that is not read, has shown that the row's time is over."""
        if self.is_holding:
            self.is_holding = False
            self._end_row()
        return self._blocks()

    def finish(self) -> list[Block]:
        blocks = self.feed(PAUSE_LINE)
        if self.counts.frames and not self._rows_given:
            raise FormatError(self.why_no_frames())
        return blocks

    def reset(self) -> None:
        super().reset()
        self._transfers.clear()
        self._messages.clear()

    def why_no_frames(self) -> str:
        if not self.counts.frames:
            return "no whole CAN frame with a time was found. If it is from candump, record it with `candump -l`"
        if self.options.dbc:
            return f"none of its CAN frames is in {self.options.dbc}. Check that the file is for this bus"
        return "none of its CAN frames is a built-in message. Describe them in a DBC file, and give it with --dbc"

    def _decode(self, lines: list[bytes]) -> list[Block]:
        found = LINES.findall(b"\n".join(lines).upper())
        sender_of, messages = self._bus.sender_of, self._messages
        self.counts.frames += len(found)
        for stamp, place, digits, other in found:
            if key := sender_of(place):
                time_s = float(stamp)
                if key.is_in_parts:
                    key, digits = self._whole_message(key, digits, time_s)
                if not digits:
                    continue
                if not (messages and -_MAX_DISORDER_S < time_s - self._row_s < ROW_PERIOD_S):
                    self._start_row(time_s)
                elif len(messages) >= MAX_MESSAGES_A_ROW:
                    self._start_row(self._row_s)
                if type(key) is tuple:  # Pages may share signals, so the latest must be decoded last.
                    messages.pop(key, None)
                messages[key] = digits
            elif other:
                self._take_other(other.strip())
        self._heard_s = float(found[-1][0] or 0) if found else self._heard_s
        self.is_holding = bool(messages) and self._heard_s - self._row_s >= ROW_PERIOD_S
        return self._blocks()

    def _take_other(self, line: bytes) -> None:
        self.counts.frames -= 1
        if line == PAUSE_LINE.strip():
            self._end_row()
        elif line:
            self.counts.corrupt += 1

    def _whole_message(self, sender: Sender, digits: bytes, time_s: float) -> tuple[Any, bytes]:
        """A whole message takes its packets' place, so that a stored row can be read without the rows before it."""
        try:
            payload = unhexlify(digits.replace(b" ", b""))
        except ValueError:
            self.counts.corrupt += 1
            return None, b""
        if not (whole := self._transfers.take(sender, payload, time_s)):
            return None, b""
        sender, payload = whole
        return (sender, sender.page_of(payload)) if sender.page_mask else sender, hexlify(payload).upper()

    def _start_row(self, time_s: float) -> None:
        self._end_row()
        if time_s <= self._row_s - _MAX_DISORDER_S:
            self._bus.forget_senders()
            self._row_s = time_s
        self._row_s = max(time_s, self._row_s)

    def _end_row(self) -> None:
        if self._messages:
            start = b"(%.3f) " % self._row_s
            messages = [(key[0] if isinstance(key, tuple) else key, digits) for key, digits in self._messages.items()]
            raw = start + (b"\n" + start).join([sender.label + digits for sender, digits in messages])
            self._rows.append((self._row_s, *self._bus.row(self._row_s, messages), raw))
            self._messages.clear()

    def _blocks(self) -> list[Block]:
        if not self._rows:
            return []
        times_s, values, reports, raw = map(list, zip(*self._rows, strict=True))
        seq = range(self._rows_given, self._rows_given + len(raw))
        self._rows, self._rows_given = [], seq.stop
        self.why_asleep = "The messages that are read have stopped. Either the key is off, or the cable is loose."
        return [Block(self._layout, seq, times_s, ArrayCells(np.array(values)), raw, reports=reports)]
