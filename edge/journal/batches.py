"""A few seconds of frames from every source, as the journal stores them. Each batch can be read without any other."""

import zlib
from collections.abc import Mapping
from operator import attrgetter

import msgspec

from edge.scoring.facts import SourceFacts
from edge.scoring.pipeline import Scored
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.frames import Block, Layout
from firmware_bridge.plan import ReadPlan

FULL_BATCH_BYTES = 196_608
MAX_BATCH_BYTES = 16 * 2**20
"""Far above what a daemon writes. It stops a damaged file from filling a reader's memory."""
_FRAME_OVERHEAD_BYTES = 128  # What Python spends on each, so that a batch of tiny frames is bounded as well.
_ZLIB_HEADER = b"\x78"  # A batch's MessagePack map never starts with this.

_alarm_of = attrgetter("alarm")


class SourceSetup(msgspec.Struct, frozen=True):
    """How a source was read when it was live."""

    facts: SourceFacts
    options: ReadOptions | None = None
    """Version 1 kept these apart from the facts."""


class Part(msgspec.Struct):
    """An unbroken run of one source's frames, all of one layout and plan, and read by the same monitors."""

    source: str
    format: str
    preamble: bytes
    after_break: bool
    """The device restarted just before."""
    alarms: dict[str, list[bool | None]]
    raw: list[bytes] = []
    seq: list[int] = []
    time_s: list[float | None] = []
    arrival_s: list[float] = []
    kinds: dict[str, str] = {}
    """Of the monitors in `alarms`. One that is not listed is named after its kind."""
    plan: ReadPlan | None = None


class Batch(msgspec.Struct):
    setups: dict[str, SourceSetup]
    parts: list[Part] = []
    turns: list[int] = []
    """The order of arrival, in pairs: the index of a part, and how many of its frames came next."""


class BatchBuilder:
    """Gathers scored blocks. It keeps only what is stored, so that a block's parsed cells are freed at once."""

    def __init__(self, setups: Mapping[str, SourceSetup]) -> None:
        self._setups = dict(setups)
        self._begin()

    def add(self, block: Block, scored: Scored) -> None:
        batch, rows, source, verdicts = self._batch, len(block.seq), scored.frames[0].source, scored.verdicts
        index, layout = self._open_parts.get(source, (0, None))
        is_alike = layout is block.layout and batch.parts[index].plan is block.plan
        if not is_alike or block.restarted or batch.parts[index].kinds != scored.kinds:
            index = self._start_part(source, block, dict(scored.kinds))
        part = batch.parts[index]
        part.raw += block.raw
        part.seq += block.seq
        part.time_s += block.time_s
        part.arrival_s += block.arrival_s or ()
        for monitor, alarms in part.alarms.items():
            alarms += map(_alarm_of, verdicts[monitor])
        if batch.turns and batch.turns[-2] == index:
            batch.turns[-1] += rows
        else:
            batch.turns += index, rows
        self.frames += rows
        self.size_bytes += sum(map(len, block.raw), rows * _FRAME_OVERHEAD_BYTES)

    def take(self) -> bytes:
        """The batch so far, encoded. The next one starts empty."""
        encoded = msgspec.msgpack.encode(self._batch)
        self._begin()
        return encoded

    def _begin(self) -> None:
        self.frames = self.size_bytes = 0
        self._batch = Batch(self._setups)
        self._open_parts: dict[str, tuple[int, Layout | None]] = {}

    def _start_part(self, source: str, block: Block, kinds: dict[str, str]) -> int:
        layout, parts = block.layout, self._batch.parts
        self._open_parts[source] = len(parts), layout
        alarms: dict[str, list[bool | None]] = {name: [] for name in kinds}
        parts.append(
            Part(source, layout.format, layout.preamble, block.restarted, alarms, kinds=kinds, plan=block.plan)
        )
        self.size_bytes += len(layout.preamble)
        return len(parts) - 1


def compress(encoded: bytes) -> bytes:
    return zlib.compress(encoded)


def decode_batch(stored: bytes) -> Batch:
    """Read a batch, compressed or not. Raises ValueError if it is damaged."""
    if not isinstance(stored, bytes):
        raise ValueError("it is not binary data")
    try:
        encoded = zlib.decompressobj().decompress(stored, MAX_BATCH_BYTES) if stored[:1] == _ZLIB_HEADER else stored
    except zlib.error as error:
        raise ValueError(error) from error
    batch = msgspec.msgpack.decode(encoded, type=Batch)
    indices, counts = batch.turns[::2], batch.turns[1::2]
    rows_of = dict.fromkeys(range(len(batch.parts)), 0)
    for index, rows in zip(indices, counts, strict=True):
        if index not in rows_of or rows < 1:
            raise ValueError("its order of arrival is impossible")
        rows_of[index] += rows
    for index, part in enumerate(batch.parts):
        lengths = {len(part.raw), len(part.seq), len(part.time_s), len(part.arrival_s), *map(len, part.alarms.values())}
        if lengths != {rows_of[index]} or part.source not in batch.setups:
            raise ValueError("its parts disagree")
    return batch
