"""Bytes of the `binary` protocol to blocks of frames."""

from collections import deque

import msgspec

from firmware_bridge.formats.decoder import Decoder, ReadOptions
from firmware_bridge.formats.wire.cells import ColumnReader
from firmware_bridge.formats.wire.packets import (
    ANNOUNCEMENT_HEADER,
    CRC_BYTES,
    DATA_HEADER,
    DELIMITER,
    MAX_ENCODED_BYTES,
    NO_TIME,
    SEQ_MASK,
    STARTING,
    VERSION,
    Kind,
    unseal_all,
)
from firmware_bridge.formats.wire.schema import Schema, split_descriptions
from firmware_bridge.frames import Block, Channel, Layout, LazyCells
from firmware_bridge.limits import MAX_COLUMNS

MAX_HELD_BYTES = 524_288
"""Intact frames that wait for their announcement may take this much room. Past it, the oldest are dropped."""
REPEAT_WINDOW = 64
"""A copy of any of this many latest frames counts as a repeat."""
MAX_GAP = 2**24
"""A counter that jumps further ahead than this has started again."""

_DATA_PREFIX = bytes([VERSION, Kind.DATA])
_HELD_OVERHEAD_BYTES = 48  # Python spends this on each packet, so counting it bounds tiny packets too.


class _PendingBlock(msgspec.Struct):
    packets: list[bytes] = []
    raw: list[bytes] = []
    seq: list[int] = []
    time_s: list[float | None] = []
    restarted: bool = False


class WireDecoder(Decoder):
    """The decoder can join a stream at any byte. It gives a frame only under the layout that the frame names."""

    delimiter = DELIMITER

    def __init__(self, options: ReadOptions | None = None) -> None:
        super().__init__(options)
        self._partial = b""
        self._pending = _PendingBlock()
        self._blocks: list[Block] = []
        self._problem: str | None = None

        self._layout_id: int | None = None
        self._packet_bytes = 0
        self._announced: tuple[Layout, ColumnReader] | None = None
        self._collecting: tuple[int, int] | None = None
        self._descriptions: dict[int, bytes] = {}
        self._held: deque[bytes] = deque()
        self._held_bytes = 0

        self._stream_id: int | None = None
        self._next_seq: int | None = None
        self._recent: deque[bytes] = deque(maxlen=REPEAT_WINDOW)

    def feed(self, data: bytes) -> list[Block]:
        chunks = (self._partial + data).split(DELIMITER)
        self._partial = chunks.pop()[: MAX_ENCODED_BYTES + 1]  # This is enough of an endless packet to refuse it.
        self._take(chunks)
        self._end_block()
        blocks, self._blocks = self._blocks, []
        return blocks

    def finish(self) -> list[Block]:
        blocks = self.feed(DELIMITER)
        self.counts.lost += len(self._release_held())
        return blocks

    def reset(self) -> None:
        self._partial = b""

    def why_no_frames(self) -> str:
        if self._collecting:
            return (
                f"The device has announced {len(self._descriptions)} of its {self._collecting[1]} channels so far, "
                "and its frames wait for the rest. Firmware can shorten that wait by calling rw_announce."
            )
        return self._problem or (
            "No intact binary packet has come. Check the baud rate and the wiring, and if the device sends text, "
            "choose a text format."
        )

    def _take(self, chunks: list[bytes]) -> None:
        """Every frame goes through this loop, so all that is unusual is left to other methods."""
        unpack_header = DATA_HEADER.unpack_from
        for raw, packet in zip(chunks, unseal_all(chunks), strict=True):
            if packet is None:
                self.counts.corrupt += bool(raw)
                continue
            if len(packet) != self._packet_bytes or packet[:2] != _DATA_PREFIX:
                self._take_other(raw, packet)
                continue
            _, _, layout_id, stream_id, seq, time_us = unpack_header(packet)
            if layout_id != self._layout_id:
                self._hold(raw)
                continue
            if (seq != self._next_seq or stream_id != self._stream_id) and not self._accept_jump(raw, stream_id, seq):
                continue
            self._next_seq = (seq + 1) & SEQ_MASK
            self._recent.append(raw)
            pending = self._pending
            pending.packets.append(packet)
            pending.raw.append(raw)
            pending.seq.append(seq)
            pending.time_s.append(None if time_us == NO_TIME else time_us / 1e6)

    def _accept_jump(self, raw: bytes, stream_id: int, seq: int) -> bool:
        """Account for a frame that is not the next one of its stream. Returns False for a repeat."""
        if raw in self._recent:
            self.counts.repeated += 1
            return False
        if self._next_seq is not None:
            gap = (seq - self._next_seq) & SEQ_MASK
            if stream_id == self._stream_id and gap <= MAX_GAP:
                self.counts.lost += gap
            else:
                self._end_block()
                self._pending.restarted = True
                self._recent.clear()
                self.counts.restarts += 1
        self._stream_id = stream_id
        return True

    def _take_other(self, raw: bytes, packet: bytes) -> None:
        """Handle an intact packet that is not data of the size in use. Kinds that mean nothing here are ignored."""
        version, kind = packet[:2]
        if version != VERSION:
            self._refuse(f"The device speaks version {version} of the binary protocol, and this reads {VERSION}.")
        elif kind == Kind.ANNOUNCEMENT:
            try:
                self._take_announcement(packet)
            except ValueError as error:
                self._refuse(f"The device's announcement cannot be used: {error}.")
        elif kind == Kind.DATA:
            if len(packet) < DATA_HEADER.size or DATA_HEADER.unpack_from(packet)[2] == self._layout_id:
                self._refuse("The device's frames are not the size that its announcement gives them.")
            else:
                self._hold(raw)

    def _refuse(self, problem: str) -> None:
        self.counts.corrupt += 1
        self._problem = f"{problem} Build its firmware with the encoder from `roadwatch firmware`."

    def _take_announcement(self, packet: bytes) -> None:
        if len(packet) < ANNOUNCEMENT_HEADER.size + CRC_BYTES:
            raise ValueError("it is too short")
        _, _, layout_id, flags, count, first = ANNOUNCEMENT_HEADER.unpack_from(packet)
        if layout_id != self._layout_id:
            self._collect(layout_id, count, first, packet[ANNOUNCEMENT_HEADER.size : -CRC_BYTES])
        if flags & STARTING:  # The next frame is then a restart, even from a device that always has one stream id.
            self._stream_id = None
            self._recent.clear()

    def _collect(self, layout_id: int, count: int, first: int, body: bytes) -> None:
        part = dict(enumerate(split_descriptions(body), first))
        if not first < first + len(part) <= count <= MAX_COLUMNS:
            raise ValueError(f"its channels must number 1 to {MAX_COLUMNS:,}, and no more than it states")
        if self._collecting != (layout_id, count):
            self._collecting, self._descriptions = (layout_id, count), {}
        self._descriptions |= part
        if len(self._descriptions) == count:
            schema = Schema([self._descriptions[index] for index in range(count)])
            self._collecting, self._descriptions = None, {}
            if schema.layout_id != layout_id:
                raise ValueError("its channels do not match its layout id")
            self._adopt(schema)

    def _adopt(self, schema: Schema) -> None:
        self._end_block()
        channels = tuple(Channel(field.name, field.unit) for field in schema.fields)
        self._announced = Layout("binary", channels, b"".join(schema.announcement())), ColumnReader(schema)
        self._layout_id, self._packet_bytes = schema.layout_id, schema.packet_bytes
        self._problem = "The device announces its channels, but sends no intact frame. Check that it is measuring."
        self._take(self._release_held())
        self._release_held()  # Frames that are still held have a layout that the device has given up.

    def _hold(self, raw: bytes) -> None:
        self._problem = self._problem or (
            "Frames are intact, but no announcement has named their channels. The firmware must repeat its "
            "announcement, as the encoder from `roadwatch firmware` does."
        )
        self._held.append(raw)
        self._held_bytes += len(raw) + _HELD_OVERHEAD_BYTES
        while self._held_bytes > MAX_HELD_BYTES:
            self._held_bytes -= len(self._held.popleft()) + _HELD_OVERHEAD_BYTES

    def _release_held(self) -> list[bytes]:
        held, self._held, self._held_bytes = list(self._held), deque(), 0
        return held

    def _end_block(self) -> None:
        pending = self._pending
        if pending.packets and self._announced:
            layout, reader = self._announced
            cells = LazyCells(reader, pending.packets)
            self._blocks.append(Block(layout, pending.seq, pending.time_s, cells, pending.raw, None, pending.restarted))
            self.counts.frames += len(pending.packets)
            self._pending = _PendingBlock()
