"""A stream's channels: how they are announced, and where each stands in a data packet."""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import accumulate
from typing import Self
from zlib import crc32

import msgspec
import numpy as np

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.wire.packets import (
    ANNOUNCEMENT_HEADER,
    CRC_BYTES,
    DATA_HEADER,
    STARTING,
    VERSION,
    Kind,
    seal,
)
from firmware_bridge.limits import MAX_COLUMNS

MAX_TEXT_BYTES = 255
MAX_DECIMALS = 18
CHANNELS_PER_PART = 8
"""Short parts get through a noisy line, and a reader collects them over several repeats."""


class ValueType(IntEnum):
    U8 = 1
    I8 = 2
    U16 = 3
    I16 = 4
    U32 = 5
    I32 = 6
    F32 = 7
    F64 = 8

    @property
    def code(self) -> str:
        """This is its letter in `struct` and numpy."""
        return "BbHhIifd"[self - 1]

    @property
    def missing(self) -> int | None:
        """This integer stands for no reading. Floats have NaN instead."""
        if self in (ValueType.F32, ValueType.F64):
            return None
        limits = np.iinfo(np.dtype(self.code))
        return limits.min or limits.max


class Field(msgspec.Struct, frozen=True):
    """One channel on the wire. Its reading is the number sent, divided by `10**decimals`."""

    name: str
    unit: str = ""
    type: ValueType = ValueType.F64
    decimals: int = 0

    def describe(self) -> bytes:
        name, unit = self.name.encode(), self.unit.encode()
        if max(len(name), len(unit)) > MAX_TEXT_BYTES:
            raise FormatError(f"A name or unit in the binary format has at most {MAX_TEXT_BYTES} bytes: {self.name!r}")
        return bytes([self.type, self.decimals, len(name), *name, len(unit), *unit])

    @classmethod
    def from_description(cls, description: bytes) -> Self:
        name_end = 3 + description[2]
        name, unit = description[3:name_end], description[name_end + 1 :]
        return cls(
            name.decode(errors="replace"), unit.decode(errors="replace"), ValueType(description[0]), description[1]
        )


def split_descriptions(body: bytes) -> Iterator[bytes]:
    """Yield the channel descriptions in one part of an announcement. Raises ValueError if one is malformed."""
    start = 0
    while start < len(body):
        unit_at = start + 3 + int.from_bytes(body[start + 2 : start + 3])
        end = unit_at + 1 + int.from_bytes(body[unit_at : unit_at + 1])
        if end > len(body):
            raise ValueError("a channel's description is cut short")
        if not min(ValueType) <= body[start] <= max(ValueType) or body[start + 1] > MAX_DECIMALS:
            raise ValueError("a channel has an unknown type, or too many decimals")
        yield body[start:end]
        start = end


class Schema:
    """The channels of one layout. Its id is the CRC-32 of their descriptions, and every data packet carries it."""

    def __init__(self, descriptions: Sequence[bytes]) -> None:
        if not 0 < len(descriptions) <= MAX_COLUMNS:
            raise FormatError(f"The binary format carries 1 to {MAX_COLUMNS:,} channels, not {len(descriptions):,}.")
        self._descriptions = descriptions
        self.layout_id = crc32(b"".join(descriptions))
        self.fields = tuple(map(Field.from_description, descriptions))
        sizes = (struct.calcsize(f"<{field.type.code}") for field in self.fields)
        *self.offsets, end = accumulate(sizes, initial=DATA_HEADER.size)
        self.packet_bytes = end + CRC_BYTES

    def announcement(self, *, starting: bool = False) -> list[bytes]:
        """Return the announcement's parts, each ready for the line."""
        count = len(self._descriptions)
        return [
            seal(
                ANNOUNCEMENT_HEADER.pack(VERSION, Kind.ANNOUNCEMENT, self.layout_id, STARTING * starting, count, first)
                + b"".join(self._descriptions[first : first + CHANNELS_PER_PART])
            )
            for first in range(0, count, CHANNELS_PER_PART)
        ]
