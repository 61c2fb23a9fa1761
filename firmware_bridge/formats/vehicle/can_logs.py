"""CAN logs other than candump's. python-can reads them, and their frames go on as lines of candump."""

import base64
import csv
import importlib
import io
import itertools
import logging
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any, BinaryIO

from firmware_bridge.can_lines import DAMAGED_LINE, candump_line, without_mf4
from firmware_bridge.channels import name_key
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.vehicle.asc import asc_lines
from firmware_bridge.formats.vehicle.candump import CandumpDecoder
from firmware_bridge.formats.vehicle.signs import kind_of_can_log
from firmware_bridge.formats.vehicle.unpacking import blf_blocks, check_expansion, mf4_blocks
from firmware_bridge.frames import Block, Counts
from firmware_bridge.limits import MAX_LINE_BYTES

with without_mf4():
    import can

_FRAMES_AT_ONCE = 2048
_TABLE_COLUMNS = ("timestamp", "arbitrationid", "extended", "remote", "error", "data")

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
    if kind in ("blf", "mf4"):
        yield from _message_lines(kind, file, options)
        return
    text = io.TextIOWrapper(file, "utf-8-sig", errors="replace")
    lines = iter(partial(text.readline, MAX_LINE_BYTES), "")
    if kind == "asc":
        yield from asc_lines(lines, options.zone())
    elif kind == "trc":
        yield from _message_lines(kind, text, options)
    else:
        yield from _table_lines(lines)


def _message_lines(kind: str, file: Any, options: ReadOptions) -> Iterator[bytes]:
    frames, shift_s = 0, None
    try:
        for message in _messages(kind, file):
            if shift_s is None:
                shift_s = 0.0 if kind == "mf4" else _zone_shift_s(message.timestamp, options)
            frames += 1
            yield candump_line(message, message.timestamp + shift_s)
    except (FormatError, OSError):
        raise
    except Exception as error:  # The readers raise whatever their parsing runs into.
        if not frames or kind == "mf4" or file.read(1):  # An MF4 file is read whole, so its end shows nothing.
            cause = str(error) or type(error).__name__
            raise FormatError(f"it is damaged after {frames:,} CAN frames ({cause})") from error
        yield DAMAGED_LINE  # The logger lost its power in the last frame.


def _messages(kind: str, file: Any) -> Iterable[can.Message]:
    if kind == "trc":
        return can.TRCReader(file)
    if kind == "blf":
        reader = can.BLFReader(file)
        check_expansion(blf_blocks(file))
        return reader
    data = file.read()  # python-can would read the whole file too.
    check_expansion(mf4_blocks(data))
    try:
        importlib.reload(can.io.mf4)  # The first import hid asammdf from this module.
        return can.io.mf4.MF4Reader(io.BytesIO(data))
    except NotImplementedError as error:
        raise FormatError('an MF4 file needs the workstation install: pip install ".[train]"') from error


def _zone_shift_s(first_s: float, options: ReadOptions) -> float:
    """BLF and TRC name no zone, and python-can takes their times as UTC."""
    return round(datetime.fromtimestamp(first_s, UTC).replace(tzinfo=options.zone()).timestamp() - first_s)


def _table_lines(lines: Iterator[str]) -> Iterator[bytes]:
    """python-can's own reader stops at an empty row, or at what else a spreadsheet does to its table."""
    separator, columns = _table_header(itertools.islice(lines, 100))
    for line in lines:
        try:
            if any(cells := [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]):
                yield _row_line(*(cells[column].replace(",", ".") for column in columns))
        except (ValueError, IndexError, csv.Error):
            yield DAMAGED_LINE


def _table_header(lines: Iterable[str]) -> tuple[str, list[int]]:
    for line in lines:
        for separator in ",;\t|":
            headings = list(map(name_key, line.split(separator)))
            if set(_TABLE_COLUMNS) <= set(headings):
                return separator, list(map(headings.index, _TABLE_COLUMNS))
    raise FormatError(
        "it is a table of raw CAN frames, whose ids and bytes are no readings. "
        "Save it as a candump, ASC, BLF, TRC or MF4 log, or as python-can's CSV"
    )


def _row_line(time_s: str, can_id: str, extended: str, remote: str, error: str, data: str) -> bytes:
    message = can.Message(
        arbitration_id=int(can_id, 16),
        is_extended_id=bool(float(extended)),
        is_remote_frame=bool(float(remote)),
        is_error_frame=bool(float(error)),
        data=base64.b64decode(data, validate=True),
    )
    return candump_line(message, float(time_s))
