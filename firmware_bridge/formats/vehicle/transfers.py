"""The transport protocols of J1939 and of OBD-II, overheard: long messages, put together from their packets."""

from collections.abc import Callable
from dataclasses import dataclass, field

from firmware_bridge.formats.vehicle import obd
from firmware_bridge.formats.vehicle.j1939 import group_of, id_of
from firmware_bridge.formats.vehicle.senders import Sender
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
    sender: Sender
    size: int
    heard_s: float
    data: bytearray = field(default_factory=bytearray)


class Transfers:
    """A transfer that breaks off is counted as lost, and gives nothing."""

    def __init__(self, sender_on: Callable[[str, int], Sender | None], counts: Counts) -> None:
        """`sender_on` is given a bus and the id that a whole message would have. It gives None if that is not read."""
        self._sender_on, self._counts = sender_on, counts
        self._open: dict[tuple[str, int], _Transfer] = {}
        self._answers: dict[Sender, tuple[int, bytes]] = {}

    def take(self, sender: Sender, payload: bytes, time_s: float) -> tuple[Sender, bytes] | None:
        """Return the sender and the bytes of the message that this frame is or completes, if it does."""
        if obd.is_answer(sender.can_id):
            return self._take_answer(sender, payload)
        if group_of(sender.can_id) not in (ANNOUNCEMENT, PACKET):
            return sender, payload
        can_id, ends = sender.can_id, (sender.bus, sender.can_id & 0xFFFF)  # One transfer at a time runs between two.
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
            return transfer.sender, bytes(transfer.data[: transfer.size])
        self._open[ends] = transfer
        return None

    def clear(self) -> None:
        self._open.clear()
        self._answers.clear()

    def _take_answer(self, sender: Sender, frame: bytes) -> tuple[Sender, bytes] | None:
        """A long answer is given as the one frame that CAN FD would carry it in."""
        if not frame or frame[0] >> 4 not in (obd.FIRST, obd.CONSECUTIVE):
            return sender, frame
        size, data = obd.with_frame(self._answers.pop(sender, None), frame)
        if len(data) < size < 256 and len(self._answers) < MAX_OPEN_TRANSFERS:
            self._answers[sender] = size, data
        return (sender, bytes([0, size]) + data[:size]) if 0 < size <= min(len(data), 255) else None

    def _start(self, ends: tuple[str, int], payload: bytes, time_s: float) -> None:
        self._counts.lost += self._open.pop(ends, None) is not None
        size, packets = int.from_bytes(payload[1:3], "little"), payload[3]
        sender = self._sender_on(ends[0], id_of(int.from_bytes(payload[5:], "little"), ends[1] & 0xFF))
        if size and packets == -(-size // _PACKET_BYTES) and sender and (sender.readers or sender.report_in):
            if len(self._open) >= MAX_OPEN_TRANSFERS:
                del self._open[next(iter(self._open))]
                self._counts.lost += 1
            self._open[ends] = _Transfer(sender, size, time_s)
