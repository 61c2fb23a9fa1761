"""Consistent Overhead Byte Stuffing (COBS). The libraries for it have no compiled wheels for both x86-64 and ARM.

Each zero of a packet is replaced by a code, which is the distance to the next code. One more code stands in front.
After 254 bytes with no zero comes a code that replaces nothing, and the code before it is therefore 255.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

_FULL_BLOCK_CODE = 255
_FULL_BLOCK = re.compile(rb"[^\0]{254}(?=.)", re.DOTALL)
_ZERO_OR_ONE, _NO_ZEROS = bytes([0, *[1] * 255]), bytes([1] * 254)
_BULK_FROM_BYTES = 1024  # For fewer bytes, numpy's cost for each call outweighs its speed.
_BULK_FROM_CHAINS = 32
_MOST_BULK_STEPS = 32  # Chains that have met are followed twice in bulk, so odd bytes must not keep that going.


def stuff(packet: bytes) -> bytes:
    if _NO_ZEROS in packet.translate(_ZERO_OR_ONE):  # Searching for a full block is slow, and few packets have one.
        packet = _FULL_BLOCK.sub(b"\\g<0>\0", packet)
    framed = np.frombuffer(bytearray(b"\0%s\0" % packet), np.uint8)
    zeros = (framed == 0).nonzero()[0]
    framed[zeros[:-1]] = zeros[1:] - zeros[:-1]
    return framed[:-1].tobytes()


def unstuff(encoded: bytes) -> bytes | None:
    """Return the packet, or None if its codes do not lead to its end."""
    if 0 in encoded:
        return None
    packet, at, end = bytearray(encoded), 0, len(encoded)
    extra_codes = [0]
    while at < end:
        code = packet[at]
        packet[at] = 0
        at += code
        if code == _FULL_BLOCK_CODE:
            extra_codes.append(at)
    for extra in reversed(extra_codes):
        del packet[extra : extra + 1]
    return bytes(packet) if at == end else None


def unstuff_all(chunks: Sequence[bytes]) -> Sequence[bytes | None]:
    """Unstuff the chunks between a stream's zeros. Many at once take a tenth of the time that each takes alone."""
    stream = b"\0".join([*chunks, b""])
    if len(stream) < _BULK_FROM_BYTES or (cleared := _with_codes_cleared(stream)) is None:
        return list(map(unstuff, chunks))
    starts = accumulate([len(chunk) + 1 for chunk in chunks], initial=1)
    return [cleared[start : following - 2] for start, following in pairwise(starts)]


def _with_codes_cleared(stream: bytes) -> bytes | None:
    """Set every code of these delimited packets to zero, or return None if any is damaged or has a full block.

    A code can only be found from the one before, so one chain is slow. But zeros in a row become a run of ones, which
    data hardly ever holds. Such runs are taken for codes, and the short chains from each to the next are followed
    side by side. The steps of the true codes add up to the stream's length, so any wrong guess shows in the sum.
    """
    data, size = np.frombuffer(stream, np.uint8), len(stream)
    is_delimiter, is_one = data == 0, data == 1
    is_code = np.ones(size + _FULL_BLOCK_CODE, bool)  # A chain that passes the end stops in the spare part.
    is_code[1:size] = is_delimiter[1:] | is_delimiter[:-1]
    starts_run = is_one[:-2] & is_one[1:-1] & is_one[2:]
    starts_run[1:] &= ~is_code[: size - 3]  # Two ones begin a data packet, and a third may follow them by chance.
    for offset in (1, 2, 3):  # A run's first byte may still be data, and the byte after the run is a code.
        is_code[offset : size - 2 + offset] |= starts_run
    chains = (is_code[:size] & ~(is_delimiter | is_one & is_code[1 : size + 1])).nonzero()[0]
    for _ in range(_MOST_BULK_STEPS):
        if len(chains) < _BULK_FROM_CHAINS:
            break
        chains += data.take(chains)
        chains = chains[~is_code.take(chains)]
        is_code[chains] = True
    found = is_code.data
    for at in chains.tolist():
        while not found[at := at + stream[at]]:
            found[at] = True
    codes = data * is_code[:size]
    if codes.sum(dtype=np.uint32) + np.count_nonzero(is_delimiter) != size or codes.max() == _FULL_BLOCK_CODE:
        return None
    return (data - codes).tobytes()
