"""CAN logs other than candump's. Each has a reader, and their frames go on as lines of candump."""

import importlib
import io
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Any, BinaryIO

from firmware_bridge.can_lines import DAMAGED_LINE, candump_line, without_mf4
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.vehicle.asc import asc_lines
from firmware_bridge.formats.vehicle.candump import CandumpDecoder
from firmware_bridge.formats.vehicle.frame_tables import table_lines
from firmware_bridge.formats.vehicle.signs import kind_of_can_log
from firmware_bridge.formats.vehicle.tool_logs import busmaster_lines, restamped_candump_lines, trc_lines
from firmware_bridge.formats.vehicle.unpacking import blf_blocks, check_expansion, mf4_blocks
from firmware_bridge.frames import Block, Counts
from firmware_bridge.limits import MAX_LINE_BYTES

with without_mf4():
    import can

_FRAMES_AT_ONCE = 2048
_TEXT_READERS: dict[str, Callable[[Iterator[str], tzinfo], Iterator[bytes]]] = {
    "asc": asc_lines,
    "trc": trc_lines,
    "busmaster": busmaster_lines,
    "restamped candump": restamped_candump_lines,
    "table": table_lines,
}

logging.getLogger("asammdf").disabled = True  # asammdf prints a traceback for damage that we report.


def read_can_log(file: BinaryIO, options: ReadOptions, counts: Counts) -> Iterator[Block]:
    """Raises FormatError."""
    decoder = CandumpDecoder(options, counts=counts)
    lines = filter(None, candump_lines(file, options))
    return decoder.read_file(iter(lambda: b"".join(itertools.islice(lines, _FRAMES_AT_ONCE)), b""))


def candump_lines(file: BinaryIO, options: ReadOptions) -> Iterator[bytes]:
    """Raises FormatError."""
    kind = kind_of_can_log(file.read(MAX_LINE_BYTES))
    file.seek(0)
    if kind is None:  # The log is candump's own.
        return iter(partial(file.readline, MAX_LINE_BYTES), b"")
    if kind in ("blf", "mf4"):
        return _message_lines(kind, file, options)
    text = io.TextIOWrapper(file, "utf-8-sig", errors="replace")
    lines = (line.replace("\xa0", " ") for line in iter(partial(text.readline, MAX_LINE_BYTES), ""))
    return _TEXT_READERS[kind](lines, options.zone())


def _message_lines(kind: str, file: Any, options: ReadOptions) -> Iterator[bytes]:
    frames, shift_s = 0, None
    try:
        for message in _messages(kind, file):
            if shift_s is None:
                shift_s = 0.0 if kind == "mf4" else _zone_shift_s(message.timestamp, options)
            frames += 1
            yield candump_line(message, message.timestamp + shift_s, _bus_of(kind, message))
    except (FormatError, OSError):
        raise
    except Exception as error:  # The readers raise whatever their parsing runs into.
        if not frames or kind == "mf4" or file.read(1):  # An MF4 file is read whole, so its end shows nothing.
            cause = str(error) or type(error).__name__
            raise FormatError(f"it is damaged after {frames:,} CAN frames ({cause})") from error
        yield DAMAGED_LINE  # The logger lost its power in the last frame.


def _bus_of(kind: str, message: can.Message) -> int:
    """MF4 counts its buses from 1, and python-can has made BLF's count from 0."""
    return max(message.channel - (kind == "mf4"), 0) if isinstance(message.channel, int) else 0


def _messages(kind: str, file: Any) -> Iterable[can.Message]:
    if kind == "blf":
        reader = can.BLFReader(file)
        check_expansion(blf_blocks(file))
        return reader
    data = file.read()  # python-can would read the whole file too.
    try:
        check_expansion(mf4_blocks(data))
        importlib.reload(can.io.mf4)  # The first import hid asammdf from this module.
        return can.io.mf4.MF4Reader(io.BytesIO(data))
    except (NotImplementedError, ImportError) as error:
        raise FormatError('an MF4 file needs the workstation install: pip install ".[train]"') from error


def _zone_shift_s(first_s: float, options: ReadOptions) -> float:
    """BLF names no zone, and python-can takes its times as UTC."""
    return round(datetime.fromtimestamp(first_s, UTC).replace(tzinfo=options.zone()).timestamp() - first_s)
