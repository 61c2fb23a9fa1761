"""Tables of raw CAN frames, as python-can and SavvyCAN write them, and as a spreadsheet then saves them."""

import base64
import csv
import itertools
from collections.abc import Callable, Iterator, Mapping
from datetime import tzinfo

from firmware_bridge.can_lines import DAMAGED_LINE, frame_line
from firmware_bridge.channels import name_key
from firmware_bridge.errors import FormatError

Row = Mapping[str, str]
"""Cells by the keys of their headings."""


def _python_can_line(row: Row) -> bytes:
    if _is_true(row["remote"]) or _is_true(row["error"]):
        return b""
    data = base64.b64decode(row["data"], validate=True)
    return frame_line(_number(row["timestamp"]), int(row["arbitrationid"], 16), _is_true(row["extended"]), data)


def _savvycan_line(row: Row) -> bytes:
    """Its stamps are microseconds."""
    data = bytes(int(row[f"d{number}"], 16) for number in range(1, 1 + min(int(_number(row["len"])), 64)))
    can_id, bus = int(row["id"], 16), int(_number(row.get("bus") or "0"))
    return frame_line(_number(row["timestamp"]) / 1e6, can_id, _is_true(row["extended"]), data, bus)


_READERS: dict[tuple[str, ...], Callable[[Row], bytes]] = {
    ("timestamp", "arbitrationid", "extended", "remote", "error", "data"): _python_can_line,
    ("timestamp", "id", "extended", "len", "d8"): _savvycan_line,
}


def table_lines(lines: Iterator[str], _zone: tzinfo) -> Iterator[bytes]:
    """python-can's own reader stops at an empty row, or at what else a spreadsheet does. Raises FormatError."""
    separator, keys, line_of = _header(itertools.islice(lines, 100))
    for line in lines:
        try:
            if any(cells := [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]):
                yield line_of(dict(zip(keys, cells, strict=False)))
        except (ValueError, LookupError, OverflowError, csv.Error):
            yield DAMAGED_LINE


def _header(lines: Iterator[str]) -> tuple[str, list[str], Callable[[Row], bytes]]:
    for line, separator in ((line, separator) for line in lines for separator in ",;\t|"):
        keys = list(map(name_key, line.split(separator)))
        for needed, line_of in _READERS.items():
            if set(needed) <= set(keys):
                return separator, keys, line_of
    raise FormatError(
        "it is a table of raw CAN frames, whose ids and bytes are no readings. "
        "Save it as a candump, ASC, BLF, TRC, BusMaster or MF4 log, or as python-can's or SavvyCAN's CSV"
    )


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_true(cell: str) -> bool:
    return cell.lower() == "true" or (cell.lower() != "false" and bool(_number(cell)))
