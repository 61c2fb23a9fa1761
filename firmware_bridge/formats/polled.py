"""An instrument that says nothing until it is asked, and answers each request with a line."""

import math
import re

import msgspec

from firmware_bridge.formats.decoder import Poll, ReadOptions
from firmware_bridge.formats.lines import LineSplitter
from firmware_bridge.formats.text.decoder import TextDecoder
from firmware_bridge.frames import Block

_STATUS_REST_TIMEOUTS = 30  # Waiting for a status that never comes would cost measurements.
_SEPARATORS = (b"\t", b";", b",", b"|")
_STATUS_WORD = re.compile(rb"-?\d{1,10}").fullmatch
_NO_STATUS = b"nan"
_SHOWN_BYTES = 60


class PolledDecoder(TextDecoder):
    """One request is out at a time. The replies, less errors and repeats, are the rows of a table."""

    def __init__(self, options: ReadOptions, poll: Poll) -> None:
        self._reply_columns = options.columns
        status_column = (poll.status_column,) if poll.status_request else ()
        super().__init__(msgspec.structs.replace(options, columns=(*options.columns, *status_column)))
        self._poll, self._replies = poll, LineSplitter()
        self._echoes = {b"", poll.request.strip().encode(), poll.status_request.strip().encode()}
        self._last_measurement = b""
        self._is_stamped = False
        self._start_dialogue()

    def _start_dialogue(self) -> None:
        self.next_request_s = self._asked_s = self._round_s = self._status_due_s = -math.inf
        self._awaited: str | None = None
        self._is_mid_round = False
        self._status = _NO_STATUS
        self._problem: str | None = None

    def request(self, now_s: float) -> bytes:
        poll = self._poll
        if self._awaited == poll.status_request:
            self._status, self._status_due_s = _NO_STATUS, now_s + _STATUS_REST_TIMEOUTS * poll.timeout_s
        elif self._awaited:
            self._problem = f"it does not answer `{poll.request.strip()}`. Check its cable, baud rate and settings"
        if not self._is_mid_round:
            self._round_s = now_s
        self._is_mid_round = bool(poll.status_request) and not self._is_mid_round and now_s >= self._status_due_s
        self._awaited = poll.status_request if self._is_mid_round else poll.request
        self._asked_s, self.next_request_s = now_s, now_s + poll.timeout_s
        return self._awaited.encode()

    def feed(self, data: bytes) -> list[Block]:
        lines = (line.strip() for line in self._replies.feed(data))
        return [block for line in lines if line not in self._echoes for block in self._take(line)]

    def reset(self) -> None:
        super().reset()
        self._replies.take_unfinished()
        self._start_dialogue()

    def why_no_frames(self) -> str:
        return self._problem or "it has not answered yet"

    def _take(self, line: bytes) -> list[Block]:
        poll, blocks = self._poll, []
        awaits_status = self._awaited == poll.status_request
        if poll.error_prefix and line.startswith(poll.error_prefix.encode()):
            if awaits_status:
                self._status = _NO_STATUS
            else:
                self._problem = self._explained(line)
        elif awaits_status and _STATUS_WORD(line):
            self._status = line
        elif poll.status_request and len(self._reply_columns) > 1 and _STATUS_WORD(line):
            return []  # A status that came late. The measurement's reply is still to come.
        else:
            blocks = self._measurement(line)
            if awaits_status:  # This line is a late reply to an earlier request.
                return blocks
        if self._awaited:
            # An instrument that stamps its replies may have a newer one already, and a repeat does no harm.
            at_once = awaits_status or (blocks and self._is_stamped)
            self._awaited, self.next_request_s = None, self._asked_s if at_once else self._round_s + poll.every_s
        return blocks

    def _measurement(self, line: bytes) -> list[Block]:
        if self._is_stamped and line == self._last_measurement:
            self.counts.repeated += 1
            self._problem = "it repeats its last measurement, and makes no new one"
            return []
        separator = next((mark for mark in _SEPARATORS if mark in line), b" ")
        cells = line.removesuffix(separator).split(separator if separator != b" " else None)
        if len(cells) != len(self._reply_columns):
            self.counts.corrupt += 1
            self._problem = (
                f"its replies have {len(cells)} values, and `columns` names {len(self._reply_columns)}. "
                "`roadwatch probe PORT --ask` shows them"
            )
            return []
        blocks = super().feed(separator.join([*cells, self._status] if self._poll.status_request else cells) + b"\n")
        blocks += self.flush()
        self._problem = None if blocks else super().why_no_frames()
        if blocks:
            self._last_measurement, self._is_stamped = line, blocks[-1].time_s[-1] is not None
        return blocks

    def _explained(self, line: bytes) -> str:
        said = line[:_SHOWN_BYTES].split(b"\t")[0].decode("ascii", "replace")
        code = said.removeprefix(self._poll.error_prefix).strip()
        meaning = next((f": {text}" for known, text in self._poll.errors.items() if code.startswith(known)), "")
        return f"it answers {said!r}{meaning}"
