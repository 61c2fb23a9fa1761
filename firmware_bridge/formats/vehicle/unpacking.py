"""How far a BLF or MF4 log unpacks. Their readers unpack each block whole, whatever its size, so this comes first."""

import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from firmware_bridge.can_lines import without_mf4
from firmware_bridge.errors import FormatError
from firmware_bridge.limits import MAX_EXPANSION, expands_too_far

with without_mf4():
    from can.io import blf

_MAX_BLOCK_BYTES = 32 * 2**20  # Loggers write 128 KiB to 4 MiB.
_MF4_PACKED_BLOCK = re.compile(rb"##DZ(?=.{44})", re.DOTALL)
_MF4_PACKED_HEADER = struct.Struct("<26xB5x2Q")  # The fields are the method and the two sizes, unpacked first.
_MF4_DEFLATE = (0, 1)


def check_expansion(blocks: Iterable[tuple[int, int]]) -> None:
    """Each block is given as its unpacked size, and where it ends in the file. Raises FormatError."""
    total_bytes = 0
    for block_bytes, end in blocks:
        total_bytes += block_bytes
        if block_bytes >= _MAX_BLOCK_BYTES or expands_too_far(end, total_bytes):
            raise FormatError(
                f"it unpacks past the limit of {MAX_EXPANSION} times its size, or {_MAX_BLOCK_BYTES >> 20} MiB a block"
            )


def blf_blocks(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """The file must stand at its first block, and is put back there at the end."""
    header, container, start = blf.OBJ_HEADER_BASE_STRUCT, blf.LOG_CONTAINER_STRUCT, file.tell()
    with suppress(struct.error):
        while True:
            signature, _, _, size, kind = header.unpack(file.read(header.size))
            if signature != b"LOBJ" or size < header.size:
                break
            block = file.read(size - header.size + size % 4)
            if kind == blf.LOG_CONTAINER and container.unpack_from(block)[0] == blf.ZLIB_DEFLATE:
                yield _inflated_bytes(block[container.size :]), file.tell()
    file.seek(start)


def mf4_blocks(data: bytes) -> Iterator[tuple[int, int]]:
    """Find blocks by their mark, since asammdf unpacks some while it follows the links to them."""
    for mark in _MF4_PACKED_BLOCK.finditer(data):
        method, stated_bytes, packed_bytes = _MF4_PACKED_HEADER.unpack_from(data, mark.start())
        start = mark.start() + _MF4_PACKED_HEADER.size
        end = start + packed_bytes
        if method in _MF4_DEFLATE:
            yield _inflated_bytes(memoryview(data)[start:end]), min(end, len(data))
        elif start < end <= len(data):  # Otherwise the mark is only some frame's bytes.
            yield stated_bytes, end


def _inflated_bytes(packed: bytes | memoryview) -> int:
    try:
        return len(zlib.decompressobj().decompress(packed, _MAX_BLOCK_BYTES))
    except zlib.error:  # The log's reader finds the damage, and says where it is.
        return 0
