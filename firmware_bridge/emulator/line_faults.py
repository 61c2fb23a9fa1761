"""What a bad line does to the bytes of a stream."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import msgspec
from numpy.random import Generator

from firmware_bridge.emulator.faults import DAMAGE, DEFAULT_SHARE, OUTAGES, REPLY_FAULTS, FaultKind, InjectedFault

_MOST_FLIPPED_BITS = 3
BANNER = b"CH4 logger ready\r\nfirmware 2 14\r\nERROR; sensor 3; retry 1\r\n"
"""The banner has words that could pass for a header, and numbers that could pass for its row."""


class Piece(msgspec.Struct, gc=False):
    """Bytes that a device sends at one moment of its stream."""

    data: bytes
    is_frame: bool = False
    """A frame includes its delimiter. Other pieces are headers, announcements and whatever else is between frames."""
    time_s: float | None = None
    """This is the log's time for this frame, or for the frame that this piece leads up to."""
    at_s: float = 0.0
    """This is the stream's time, in seconds since its first frame."""
    preamble: bytes = b""
    """A reader that joins here must be sent these bytes first."""
    status: bytes = b""
    """A device that keeps its status apart from its frames gives this one when it is asked."""
    delay_s: float = 0.0
    """A polled device takes this long to send the piece, in real time."""


class Outage(msgspec.Struct):
    """The moment at which a line goes dead, or comes back."""

    at_s: float
    begins: bool
    unplugged: bool


def damage(frame: bytes, kind: FaultKind, rng: Generator) -> bytes:
    """Return what arrives of a frame. A cut one keeps its delimiter's last byte, so the next frame is unharmed."""
    match kind:
        case "noise":
            noisy = bytearray(frame)
            for bit in rng.choice(8 * len(frame), rng.integers(_MOST_FLIPPED_BITS) + 1, replace=False).tolist():
                noisy[bit // 8] ^= 1 << bit % 8
            return bytes(noisy)
        case "cut":
            return frame[: rng.integers(1, max(len(frame) - 2, 2))] + frame[-1:]
        case "repeat":
            return frame + frame
        case _:
            return b""


def with_frame_faults(
    pieces: Iterable[Piece], faults: Sequence[InjectedFault], error: bytes, rng: Generator
) -> Iterator[Piece]:
    """Apply the faults that strike single frames: a polled device's slow replies and errors, then the line's damage."""
    faults = [fault for kinds in (REPLY_FAULTS, DAMAGE) for fault in faults if fault.kind in kinds and not fault.column]
    for piece in pieces:
        for fault in faults:
            share = fault.share or (DEFAULT_SHARE if fault.kind in DAMAGE else 1.0)
            if piece.is_frame and fault.covers(piece.at_s) and rng.random() < share:
                if fault.kind == "slow":
                    piece.delay_s = fault.size or 0.0
                else:
                    piece.data = error if fault.kind == "error" else piece.data and damage(piece.data, fault.kind, rng)
        yield piece


def with_odd_text(pieces: Iterable[Piece], faults: Sequence[InjectedFault]) -> Iterator[Piece]:
    """Put banners between frames, and leave out all but the frames while the device is headerless."""
    banners_s = sorted((fault.at_s for fault in faults if fault.kind == "banner"), reverse=True)
    headerless = [fault for fault in faults if fault.kind == "headerless"]
    is_missed = False
    for piece in pieces:
        while banners_s and banners_s[-1] <= piece.at_s:
            banners_s.pop()
            yield Piece(BANNER, at_s=piece.at_s)
        if any(fault.covers(piece.at_s) for fault in headerless):
            is_missed |= not piece.is_frame
            piece.data, piece.preamble = piece.data if piece.is_frame else b"", b""
        elif is_missed and piece.is_frame:
            is_missed = False
            yield Piece(piece.preamble, at_s=piece.at_s)
        yield piece


def with_outages(pieces: Iterable[Piece], faults: Sequence[InjectedFault]) -> Iterator[Piece | Outage]:
    """Apply silences, unplugs and pauses between bursts. What is due during one is lost."""
    edges = [
        Outage(at_s, begins, fault.kind == "unplug")
        for fault in faults
        if fault.kind in OUTAGES
        for at_s, begins in ((fault.at_s, True), (fault.end_s, False))
    ]
    coming = deque(sorted(edges, key=attrgetter("at_s", "begins")))
    bursts = [fault for fault in faults if fault.kind == "burst"]
    under_way, header_missed = 0, False
    for piece in pieces:
        if burst := next((fault for fault in bursts if fault.covers(piece.at_s)), None):
            piece.at_s = burst.end_s  # A logger keeps what it measures during a pause, and sends it all at the end.
        # A burst goes out before the next pause begins, even at the same moment.
        while coming and coming[0].at_s <= piece.at_s:
            if burst and coming[0].begins and coming[0].at_s == piece.at_s:
                break
            under_way += 1 if coming[0].begins else -1
            yield coming.popleft()
        if under_way:
            header_missed |= not piece.is_frame
            piece.data, piece.is_frame = b"", False  # The piece's time still passes, in case the stream ends here.
        elif header_missed and piece.is_frame:
            header_missed = False
            yield Piece(piece.preamble, at_s=piece.at_s)
        yield piece
