"""The base of transports for a CAN bus. They give its frames as lines of `candump -l`, and can send none."""

import time
from abc import abstractmethod
from collections.abc import Sequence

from firmware_bridge.can_lines import PAUSE_LINE
from firmware_bridge.transports.transport import PortAbsentError, Transport

READ_EVERY_S = 0.025
"""Waking for each frame would cost more than reading it. The kernel holds a full bus for far longer than this."""
_BACKLOG_BYTES = 8192
_PAUSE_S = 0.1


def why_no_frames_at(bitrates: Sequence[int]) -> str:
    return (
        f"No CAN frame comes at {' or '.join(map(str, sorted(bitrates)))} bit/s. If the key is on, the bus may have "
        "another bitrate, which --bitrate sets. Otherwise check the wires to the bus."
    )


class BusPort(Transport):
    next_read_s = 0.0
    _pause_at_s: float | None = None

    @abstractmethod
    def _receive(self, now_s: float) -> bytes:
        """Return the lines for all that has arrived. Raises PortAbsentError."""

    def read(self) -> bytes:
        now_s = time.monotonic()
        try:
            lines = self._receive(now_s)
        except PortAbsentError:
            if self._pause_at_s is None:
                raise
            lines, self._pause_at_s = b"", now_s  # The last row is ended first, and the next read raises.
        self.next_read_s = now_s if len(lines) > _BACKLOG_BYTES else now_s + READ_EVERY_S
        if lines:
            self._pause_at_s = now_s + _PAUSE_S
        elif self._pause_at_s and now_s >= self._pause_at_s:
            self._pause_at_s = None
            return PAUSE_LINE
        return lines

    def offer(self, data: bytes) -> None:
        """Nothing is ever sent to a vehicle's bus."""
