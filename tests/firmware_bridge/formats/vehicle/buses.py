"""Lines of candump, written by hand, and what a decoder makes of them."""

import math

from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.vehicle.candump import CandumpDecoder

START_S = 1_700_000_000
IDLING = "0CF00400#FF7D7D5014FFFFFF"  # 650 rpm


def lines(*frames, start_s=0.0, step_s=0.2):
    return "".join(f"({START_S + start_s + n * step_s:.6f}) can0 {frame}\n" for n, frame in enumerate(frames)).encode()


def dm1(*codes, lamps=0x04):
    """The message's bytes, for codes as (SPN, FMI). The amber lamp is lit by default."""
    fields = [bytes([spn & 0xFF, spn >> 8 & 0xFF, spn >> 16 << 5 | fmi, 1]) for spn, fmi in codes or [(0, 0)]]
    return bytes([lamps, 0xFF]) + b"".join(fields)


def broadcast(message, address=0, group=65226):
    """The frames that carry a message of any size."""
    if len(message) <= 8:
        return [f"18{group:04X}{address:02X}#{message.hex():F<16}"]
    packets = [message[start : start + 7] for start in range(0, len(message), 7)]
    start = b"\x20" + len(message).to_bytes(2, "little") + bytes([len(packets), 255]) + group.to_bytes(3, "little")
    return [
        f"1CECFF{address:02X}#{start.hex()}",
        *(f"1CEBFF{address:02X}#{number:02X}{packet.hex():F<14}" for number, packet in enumerate(packets, 1)),
    ]


def decoded(data, **options):
    decoder = CandumpDecoder(ReadOptions(**options))
    return decoder.feed(data) + decoder.finish(), decoder.counts


def rows_of(blocks):
    """Each row's readings, by name."""
    return [
        {
            channel.name: value
            for channel, value in zip(block.layout.channels, row, strict=True)
            if not math.isnan(value)
        }
        for block in blocks
        for row in block.cells.numbers(tuple(range(len(block.layout.channels)))).tolist()
    ]


def reports_of(blocks):
    return [report for block in blocks for of_row in block.reports for report in of_row]


def rows(*frames, **options):
    return rows_of(decoded(lines(*frames), **options)[0])
