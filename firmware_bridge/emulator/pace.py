"""The stream's own time, which faults go by, and when each part of the stream is due by the wall clock."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from firmware_bridge.emulator.line_faults import Outage, Piece

UNTIMED_RATE_HZ = 10.0
LONGEST_GAP_S = 5.0
"""A gap in a log is cut to this, or to the step before it if that is longer."""
LONGEST_WAIT_S = 10.0
BITS_A_BYTE = 10  # A byte has a start bit and a stop bit too.

_Piece = TypeVar("_Piece", bound=Piece)


def with_stream_time(pieces: Iterable[_Piece], untimed_period_s: float) -> Iterator[_Piece]:
    """Set each piece's `at_s` by the logs' time. A frame with no time, or an earlier one, comes a period later."""
    at_s, period_s, last_s = 0.0, 0.0, None
    for piece in pieces:
        time_s = piece.time_s
        if piece.is_frame or time_s is not None:
            step_s = period_s if time_s is None or last_s is None or time_s < last_s else round(time_s - last_s, 6)
            at_s, period_s, last_s = round(at_s + step_s, 6), untimed_period_s, time_s
        piece.at_s = at_s
        yield piece


@dataclass(frozen=True)
class Pace:
    """By default, frames go out by the stream's own time."""

    rate_hz: float | None = None
    """This many frames go out each second, whatever their times. With 0 they go as fast as the reader takes them."""
    speed: float = 1.0
    baud: int | None = None
    """Bytes never go out faster than on a line of this speed."""

    def sending_s(self, byte_count: int) -> float:
        return byte_count * BITS_A_BYTE / self.baud if self.baud else 0.0


class Pacer:
    """Outages pass in real time at any pace, since a reader can only notice them by its own clock."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._at_s = self._last_step_s = 0.0
        self._outages = 0
        self._after_frame = False

    def wait_before(self, item: Piece | Outage) -> float:
        """Return the seconds from the item before to this one."""
        step_s, self._at_s = item.at_s - self._at_s, item.at_s
        if self._outages:
            wait_s = step_s
        elif self._pace.rate_hz is None:
            wait_s = min(min(step_s, max(LONGEST_GAP_S, self._last_step_s)) / self._pace.speed, LONGEST_WAIT_S)
        else:
            is_due = self._pace.rate_hz and self._after_frame and isinstance(item, Piece) and item.is_frame
            wait_s = 1 / self._pace.rate_hz if is_due else 0.0
        self._last_step_s = step_s or self._last_step_s
        if isinstance(item, Outage):
            self._outages += 1 if item.begins else -1
        else:
            self._after_frame |= item.is_frame
        return wait_s
