"""The text logs of CAN tools that no library reads whole, each turned into lines of `candump -l`."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, tzinfo

from firmware_bridge.can_lines import DAMAGED_LINE, frame_line
from firmware_bridge.errors import FormatError

_DAY_S = 86_400
_BYTES = r"(?P<size>\d{1,2})(?P<data>(?:\s+[0-9A-F]{1,3})*)\s*"
# The columns of versions 1.0 to 2.1 differ only in which of these are there.
_TRC_FRAME = re.compile(
    r"\s*(?:\d+\)?\s+)?(?P<ms>\d+(?:\.\d+)?)\s+(?:(?:DT|FD|FB|FE|BI)\s+)?(?:(?P<bus>\d\d?)\s+)?(?:[RT]x\s+)?"
    rf"(?P<id>[0-9A-F]{{3,8}})\s+(?:[RT]x\s+)?(?:-\s+)?{_BYTES}",
    re.IGNORECASE,
).fullmatch
_TRC_OTHER_EVENT = re.compile(r"\s*(?:\d+\)?\s+)?[\d.]+\s+(?:ST|EC|ER|EV|RR)\s|.*\s(?:RTR|Warng|Error|F{8})\b").match
_TRC_DAYS = re.compile(r";\$STARTTIME=(\d{1,6}(?:[.,]\d+)?)").match
_TRC_START = re.compile(r";\s*Start time: *(\d+)([./-])(\d+)\2(\d+) +(\d+):(\d+):(\d+)(\.\d+)?\S* *([AP]M)?").match
_BUSMASTER_FRAME = re.compile(
    r"\s*(?P<clock>\d{1,4}:\d\d?:\d\d?:\d{1,4})\s+[RT]x\s+(?P<bus>\d\d?)\s+(?P<id>0x[0-9A-F]{1,8}|\d{1,10})\s+"
    rf"(?P<kind>[sx]\S*)\s+{_BYTES}",
    re.IGNORECASE,
).fullmatch
_BUSMASTER_START = re.compile(r"\*+START DATE AND TIME (\d+):(\d+):(\d+) (\d+):(\d+):(\d+):(\d+)").match
_CANDUMP_STAMP = re.compile(r"\s*\(([^)]{1,40})\)(.*)", re.DOTALL).match


def trc_lines(lines: Iterable[str], zone: tzinfo) -> Iterator[bytes]:
    """PEAK's traces. python-can loses the date of version 1.0, and stops at a damaged line. Raises FormatError."""
    start_s, has_exact_start = 0.0, False
    for line in lines:
        if days := _TRC_DAYS(line):
            local = datetime(1899, 12, 30, tzinfo=zone) + timedelta(float(days[1].replace(",", ".")))
            start_s, has_exact_start = local.timestamp(), True
        elif (start := _TRC_START(line)) and not has_exact_start:
            start_s = _trc_start_s(start, zone)
        elif line.lstrip().startswith(";") or not line.strip() or _TRC_OTHER_EVENT(line):
            continue
        elif frame := _TRC_FRAME(line):
            yield _line(start_s + float(frame["ms"]) / 1000, int(frame["id"], 16), len(frame["id"]) > 4, frame, 16)
        else:
            yield DAMAGED_LINE


def _trc_start_s(start: re.Match[str], zone: tzinfo) -> float:
    """It is written as the recording computer spells dates."""
    first, second, third, hour, minute, seconds = map(int, start.group(1, 3, 4, 5, 6, 7))
    is_month_first = start[2] == "/" and first <= 12
    day = (first, second, third) if first > 31 else (third, first, second) if is_month_first else (third, second, first)
    hour = hour % 12 + 12 * (start[9] == "PM") if start[9] else hour
    return _start_s(start[0], zone, *day, hour, minute, seconds) + float(start[8] or 0)


def busmaster_lines(lines: Iterable[str], zone: tzinfo) -> Iterator[bytes]:
    """Its stamps are the time of day, the time since the start, or gaps, as its header says. Raises FormatError."""
    base, mode = 16, "SYSTEM"
    start_s = start_of_day_s = last_s = 0.0
    for line in lines:
        if start := _BUSMASTER_START(line):
            day, month, year, hour, minute, second, milliseconds = map(int, start.groups())
            start_s = last_s = _start_s(line, zone, year, month, day, hour, minute, second) + milliseconds / 1000
            start_of_day_s = start_s - (3600 * hour + 60 * minute + second + milliseconds / 1000)
        elif line.startswith("*"):
            word = line.strip("* \r\n").removesuffix(" MODE")
            base = {"HEX": 16, "DEC": 10}.get(word, base)
            mode = word if word in ("SYSTEM", "ABSOLUTE", "RELATIVE") else mode
        elif (frame := _BUSMASTER_FRAME(line)) and "r" not in frame["kind"].lower():
            hour, minute, second, ticks = map(int, frame["clock"].split(":"))
            time_s = 3600 * hour + 60 * minute + second + ticks / 10_000
            time_s += {"SYSTEM": start_of_day_s, "ABSOLUTE": start_s, "RELATIVE": last_s}[mode]
            last_s = time_s + _DAY_S * max(round((last_s - time_s) / _DAY_S), 0)  # A time of day passes midnight.
            can_id = int(frame["id"], 16 if "x" in frame["id"].lower() else 10)
            yield _line(last_s, can_id, frame["kind"][0] in "xX", frame, base)
        elif line.strip() and not frame:
            yield DAMAGED_LINE


def restamped_candump_lines(lines: Iterable[str], zone: tzinfo) -> Iterator[bytes]:
    """For `candump -tA`, whose stamps are dates, and `candump -td`, whose stamps are gaps."""
    time_s = 0.0
    for line in filter(str.strip, lines):
        try:
            stamp, frame = found.groups() if (found := _CANDUMP_STAMP(line)) else ("", "")
            if ":" in stamp:
                time_s = datetime.fromisoformat(stamp).replace(tzinfo=zone).timestamp()
            else:
                time_s += float(stamp)
            yield f"({time_s:.6f}){frame.rstrip()}\n".encode()
        except (ValueError, OverflowError):
            yield DAMAGED_LINE


def _start_s(line: str, zone: tzinfo, *parts: int) -> float:
    try:
        return datetime(*parts, tzinfo=zone).timestamp()  # type: ignore[misc, arg-type]
    except (ValueError, OverflowError) as error:
        raise FormatError(f"its line {line.strip()[:60]!r} holds no date that can be read") from error


def _line(time_s: float, can_id: int, is_extended: bool, frame: re.Match[str], base: int) -> bytes:
    try:
        data = bytes(int(byte, base) for byte in frame["data"].split())
    except ValueError:
        return DAMAGED_LINE
    if len(data) < min(int(frame["size"]), 8):
        return DAMAGED_LINE
    return frame_line(time_s, can_id, is_extended, data, max(int(frame["bus"] or 1) - 1, 0))
