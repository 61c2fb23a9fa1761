"""The adapters through which a gateway meets a vehicle: a serial CAN adapter (slcan), and an ELM327."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from firmware_bridge.can_lines import SLCAN_STAMPS_WRAP_MS
from firmware_bridge.channels import find_column
from firmware_bridge.emulator.instrument import Instrument, PolledInstrument
from firmware_bridge.emulator.line_faults import Piece
from firmware_bridge.emulator.pace import with_stream_time
from firmware_bridge.emulator.writers import FrameWriter, Writer, column_getter
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.vehicle import obd
from firmware_bridge.formats.vehicle.can_logs import candump_lines
from firmware_bridge.formats.vehicle.candump import LINES
from firmware_bridge.formats.vehicle.signs import is_can_log
from firmware_bridge.frames import Channel
from firmware_bridge.limits import MAX_LINE_BYTES
from firmware_bridge.logs import Log
from firmware_bridge.transports.file import open_unpacked

_CLASSIC_DIGITS = 16


class CanAdapter(Instrument):
    """The adapter stamps each frame of a CAN log with the log's time, so a reader finds the same at any speed."""

    scheme = "slcan"
    writes_rows = False

    def replay(self, logs: Iterable[Log], untimed_period_s: float) -> Iterator[Piece]:
        last_ms = stamp_ms = 0
        for piece in with_stream_time(chain.from_iterable(map(_unstamped_frames, logs)), untimed_period_s):
            # A longer gap would wrap, and could then pass for none.
            stamp_ms += min(round(1000 * piece.at_s) - last_ms, SLCAN_STAMPS_WRAP_MS - 1)
            last_ms = round(1000 * piece.at_s)
            piece.data += b"%04X\r" % (stamp_ms % SLCAN_STAMPS_WRAP_MS)
            yield piece


def _unstamped_frames(log: Log) -> Iterator[Piece]:
    with open_unpacked(log.path) as file:
        if not is_can_log(file.read(MAX_LINE_BYTES)):
            raise FormatError(f"{log.path} is not a CAN log, so an adapter cannot play it.")
        file.seek(0)
        for line in candump_lines(file, ReadOptions()):
            for stamp, place, spaced, _ in LINES.findall(line.rstrip().upper()):
                id_digits = place.rpartition(b" ")[2].rpartition(b"\t")[2]
                kind, digits = b"t" if len(id_digits) == 3 else b"T", spaced.replace(b" ", b"")
                if 0 < len(digits) <= _CLASSIC_DIGITS:
                    yield Piece(b"%s%s%d%s" % (kind, id_digits, len(digits) // 2, digits), True, float(stamp))


class Elm327(PolledInstrument):
    """The adapter is in a car with no trouble codes. It gives the latest values, and moves on a row a request."""

    error_reply = b"CAN ERROR\r"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._supported: set[int] = set()
        self._latest: dict[bytes, bytes] = {}

    def writer(self, channels: Sequence[Channel]) -> Writer:
        getters = {
            pid: column_getter(channels, column, parameter.channel.unit)
            for pid, parameter in obd.PARAMETERS.items()
            if (column := find_column(parameter.channel, channels)) is not None
        }
        if not getters:
            raise FormatError(
                "The log has none of a car's channels, such as engine_speed. Choose another device or log."
            )
        self._supported = {*getters, *obd.LISTS_OF_SUPPORTED}
        return FrameWriter([*getters.values()], lambda _, values: b"".join(map(_reading, getters, values)).decode())

    def measure(self, frame: Piece) -> None:
        self._latest |= {b"01" + line[10:12]: line for line in frame.data.splitlines(keepends=True)}

    def reply_to(self, command: bytes) -> Piece:
        command = command.replace(b" ", b"")
        listing = {b"01%02X" % pid: pid for pid in obd.LISTS_OF_SUPPORTED}.get(command)
        if command.startswith(b"AT"):
            reply = {b"ATZ": b"ELM327 v1.5\r", b"ATI": b"ELM327 v1.5\r", b"ATRV": b"?\r"}.get(command, b"OK\r")
        elif listing is not None:
            bits = sum(1 << 32 - place for place in range(1, 33) if listing + place in self._supported)
            reply = _answer(bytes([obd.CURRENT_DATA, listing]) + bits.to_bytes(4))
        elif command == b"03":
            reply = _answer(bytes([obd.STORED_CODES, 0]))
        else:
            row = self.collect()
            reply = row.data if row and row.data == self.error_reply else self._latest.get(command, b"NO DATA\r")
        return Piece(reply + b"\r>")


def _reading(pid: int, value: float) -> bytes:
    if math.isnan(value):
        return b""
    _, size_bytes, step, lowest = obd.PARAMETERS[pid]
    raw = round(min(max((value - lowest) / step, 0), 256**size_bytes - 1))
    return _answer(bytes([obd.CURRENT_DATA, pid]) + raw.to_bytes(size_bytes))


def _answer(message: bytes) -> bytes:
    return b"7E8 %02X %s\r" % (len(message), message.hex(" ").upper().encode())
