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
_MF4_DEFLATE, _ZSTANDARD_MARK, _LZ4_MARK = (0, 1), b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18"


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
        packed = memoryview(data)[start:end]
        # Either size may be false, and the mark itself may only be some frame's bytes.
        if true_bytes := _inflated_bytes(packed) if method in _MF4_DEFLATE else _unpacked_bytes(packed):
            yield max(true_bytes, stated_bytes), min(end, len(data))
        elif method not in _MF4_DEFLATE and start < end <= len(data):
            yield stated_bytes, end


def _unpacked_bytes(packed: memoryview) -> int:
    """Its own header may state a size too, which the library would set aside in full."""
    import lz4.frame  # These two come with the workstation install, as the reader of MF4 does.
    import zstandard

    size = 0
    with suppress(RuntimeError, zstandard.ZstdError):
        if packed[:4] == _LZ4_MARK:
            size = lz4.frame.get_frame_info(packed)["content_size"]
            size = max(size, len(lz4.frame.LZ4FrameDecompressor().decompress(packed, _MAX_BLOCK_BYTES)))
        elif packed:
            size = max(zstandard.frame_content_size(packed), 0) if packed[:4] == _ZSTANDARD_MARK else 0
            reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
            for count in range(1, 1 + _MAX_BLOCK_BYTES // 2**16):
                if not reader.read(2**16):
                    break
                size = max(size, count * 2**16 if count > 1 else 1)
    return size


def _inflated_bytes(packed: bytes | memoryview) -> int:
    try:
        return len(zlib.decompressobj().decompress(packed, _MAX_BLOCK_BYTES))
    except zlib.error:  # The log's reader finds the damage, and says where it is.
        return 0
