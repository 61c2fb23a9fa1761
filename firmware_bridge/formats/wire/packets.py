"""The envelope of every packet, and the fixed fields of each kind."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from zlib import crc32

from firmware_bridge.formats.wire.stuffing import stuff, unstuff_all
from firmware_bridge.limits import MAX_COLUMNS

VERSION = 1
DELIMITER = b"\0"


class Kind(IntEnum):
    DATA = 1
    ANNOUNCEMENT = 2
    ALARM = 3


class AlarmState(IntEnum):
    UNKNOWN = 0
    OK = 1
    ALARM = 2


DATA_HEADER = struct.Struct("<BBIIIq")
"""The fields are version, kind, layout id, stream id, sequence number, device time in microseconds."""
ANNOUNCEMENT_HEADER = struct.Struct("<BBIBHH")
"""The fields are version, kind, layout id, flags, number of channels, and the index of this part's first channel."""
ALARM_HEADER = struct.Struct("<BBBH")
"""The fields are version, kind, state, and the milliseconds for which the state holds."""

STARTING = 0x01
"""This flag of an announcement says that the device has sent no data since it started."""
NO_TIME = -(2**63)
SEQ_MASK = 0xFFFF_FFFF

CRC_BYTES = 4
MAX_PACKET_BYTES = DATA_HEADER.size + 8 * MAX_COLUMNS + CRC_BYTES
MAX_ENCODED_BYTES = MAX_PACKET_BYTES + MAX_PACKET_BYTES // 254 + 2  # COBS adds a byte, and one more for each 254.

_MIN_PACKET_BYTES = 2 + CRC_BYTES
_CRC_RESIDUE = 0x2144DF1C  # This is the CRC-32 of any bytes followed by their own CRC-32.


def seal(content: bytes) -> bytes:
    """Return a packet as it goes on the line: checksummed, free of zeros, and delimited."""
    return stuff(content + crc32(content).to_bytes(CRC_BYTES, "little")) + DELIMITER


def unseal_all(chunks: Sequence[bytes]) -> list[bytes | None]:
    """Return the packet in each chunk between delimiters, with its checksum still on, or None for a damaged one."""
    if max(map(len, chunks), default=0) > MAX_ENCODED_BYTES:
        chunks = [chunk if len(chunk) <= MAX_ENCODED_BYTES else b"" for chunk in chunks]
    return [
        packet if packet and crc32(packet) == _CRC_RESIDUE and len(packet) >= _MIN_PACKET_BYTES else None
        for packet in unstuff_all(chunks)
    ]


def unseal(chunk: bytes) -> bytes | None:
    return unseal_all([chunk])[0]
