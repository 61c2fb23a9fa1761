"""J1939's transport protocol, overheard: messages of over eight bytes, put together from their packets."""

from collections.abc import Callable
from dataclasses import dataclass, field

from firmware_bridge.formats.vehicle.j1939 import group_of, id_of
from firmware_bridge.frames import Counts

ANNOUNCEMENT, PACKET = 60416, 60160
"""These are the parameter groups TP.CM and TP.DT."""
MAX_OPEN_TRANSFERS = 64
"""Each transfer holds at most 255 packets of 7 bytes."""

_STARTS = (16, 32)  # A transfer starts with a request to one receiver, or with an announcement to all.
_PACKET_BYTES = 7
_MAX_PAUSE_S = 1.25  # This is the standard's longest timeout.


@dataclass(slots=True)
class _Transfer:
    can_id: int
    size: int
    heard_s: float
    data: bytearray = field(default_factory=bytearray)


class Transfers:
    """A transfer that breaks off is counted as lost, and gives nothing."""

    def __init__(self, is_wanted: Callable[[int], object], counts: Counts) -> None:
        """`is_wanted` is asked with the id that the whole message would have."""
        self._is_wanted, self._counts = is_wanted, counts
        self._open: dict[int, _Transfer] = {}

    def take(self, can_id: int, payload: bytes, time_s: float) -> tuple[int, bytes] | None:
        """Return the id and the bytes of the message that this frame completes, if it does."""
        ends = can_id & 0xFFFF  # A sender has one transfer at a time to each receiver.
        if len(payload) == 1 + _PACKET_BYTES and group_of(can_id) == ANNOUNCEMENT:
            if payload[0] in _STARTS:
                self._start(ends, payload, time_s)
            return None
        transfer = self._open.pop(ends, None)
        if transfer is None:
            return None
        start = (payload[0] - 1) * _PACKET_BYTES if len(payload) == 1 + _PACKET_BYTES else -1
        if not 0 <= start <= len(transfer.data) or abs(time_s - transfer.heard_s) > _MAX_PAUSE_S:
            self._counts.lost += 1
            return None
        transfer.data[start:], transfer.heard_s = payload[1:], time_s  # A receiver may ask for packets again.
        if len(transfer.data) >= transfer.size:
            return transfer.can_id, bytes(transfer.data[: transfer.size])
        self._open[ends] = transfer
        return None

    def clear(self) -> None:
        self._open.clear()

    def _start(self, ends: int, payload: bytes, time_s: float) -> None:
        self._counts.lost += self._open.pop(ends, None) is not None
        size, packets = int.from_bytes(payload[1:3], "little"), payload[3]
        can_id = id_of(int.from_bytes(payload[5:], "little"), ends & 0xFF)
        if size and packets == -(-size // _PACKET_BYTES) and self._is_wanted(can_id):
            if len(self._open) >= MAX_OPEN_TRANSFERS:
                del self._open[next(iter(self._open))]
                self._counts.lost += 1
            self._open[ends] = _Transfer(can_id, size, time_s)
