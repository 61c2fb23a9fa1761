"""ICARTT 1001, from field campaigns. Its header gives the day, and each column's unit, scale and fill value."""

import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import BinaryIO

from fastnumbers import try_float

from firmware_bridge.channels import heading_of
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.documents.rewriting import as_csv, read_table
from firmware_bridge.frames import Block, Channel, Counts
from firmware_bridge.limits import MAX_BYTES_BEFORE_HEADER, MAX_LINE_BYTES

_DAY_LINE, _COUNT_LINE, _SCALES_LINE, _FILLS_LINE, _FIRST_COLUMN_LINE = 6, 9, 10, 11, 12
_DETECTION_FLAG = re.compile(r"-(7{4,}|8{4,})(\.\1*0*)?")  # These mark readings outside the instrument's range.


def read_icartt(file: BinaryIO, options: ReadOptions, counts: Counts) -> Iterator[Block]:
    text = io.TextIOWrapper(file, "utf-8-sig", errors="replace")
    return read_table(as_csv(_rows(iter(partial(text.readline, MAX_LINE_BYTES), ""))), options, counts)


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().rstrip(",").split(",")]


def _rows(lines: Iterator[str]) -> Iterator[list[object]]:
    try:
        length, kind = map(int, _cells(next(lines, ""))[:2])
        if kind != 1001:
            raise FormatError(f"it is ICARTT {kind}, which holds profiles. Only time series, ICARTT 1001, are read")
        header, size = [[""]], 0
        for line in islice(lines, length - 1):
            header.append(_cells(line))
            if (size := size + len(line)) > MAX_BYTES_BEFORE_HEADER:
                raise ValueError("it is too long")
        year, month, day = map(int, header[_DAY_LINE][:3])
        midnight_s = datetime(year, month, day, tzinfo=UTC).timestamp()
        variables = header[_FIRST_COLUMN_LINE:][: int(header[_COUNT_LINE][0])]
        scales, fills = (list(map(float, header[line])) for line in (_SCALES_LINE, _FILLS_LINE))
        if not len(variables) == len(scales) == len(fills):
            raise ValueError("its columns, scales and fill values differ in number")
    except (ValueError, IndexError, OverflowError) as error:
        raise FormatError(f"its ICARTT header is damaged ({error})") from error
    yield ["epoch_time", *(heading_of(Channel(*variable[:2])) for variable in variables)]
    for line in filter(str.strip, lines):
        seconds, *cells = _cells(line)
        time_s = try_float(seconds, on_fail=None)
        if time_s is None or len(cells) != len(scales):
            yield ["damaged"]
        else:
            yield [midnight_s + time_s, *map(_value, cells, scales, fills)]


def _value(cell: str, scale: float, fill: float) -> float | None:
    value = try_float(cell, on_fail=fill)
    return None if value == fill or (value < 0 and _DETECTION_FLAG.fullmatch(cell)) else value * scale
