"""What a column's cells mean beyond their digits: fill values, units, and positions with a hemisphere."""

import math
import re
from collections.abc import Sequence
from operator import ge, itemgetter, le

import numpy as np

from firmware_bridge.channels import CH4, ColumnError, conversion, find_column, is_unit
from firmware_bridge.formats.text.header import Row
from firmware_bridge.formats.text.numbers import NEEDS_ITS_COLUMN, NumberReader, split_unit
from firmware_bridge.frames import Channel, Floats
from firmware_bridge.plan import Angle, ReadPlan

_NINES = [float("9" * digits + tail) for digits in range(3, 10) for tail in ("", ".9", ".99", ".999", ".9999")]
_LOW_FILLS = [-99.9, -99.99, -6999.0, -7777.0, -8888.0, -32767.0, -32768.0, *(-nines for nines in _NINES)]
HIGH_FILLS = [nines for nines in _NINES if nines > 1000]
FILLS = frozenset(_LOW_FILLS + HIGH_FILLS)
HUGE = 1e30  # netCDF's fill is 9.97e36, and others use the largest float.
_ANGLE = re.compile(
    r"([NSEW]?)\s*(-?)(\d+(?:\.\d+)?)(?:[^\dNSEW.]+(\d+(?:\.\d+)?)(?:[^\dNSEW.]+(\d+(?:\.\d+)?))?)?[^\dNSEW]*([NSEW]?)"
)


class ValueReader:
    """Reads some of a table's columns as numbers. Only a value outside its column's bounds gets a second look."""

    def __init__(self, indices: Sequence[int], plan: ReadPlan, numbers: NumberReader) -> None:
        start, self._width = indices[0] if indices else 0, len(indices)
        in_a_run = list(indices) == list(range(start, start + self._width))
        self._pick = itemgetter(slice(start, start + self._width)) if in_a_run else itemgetter(*indices)
        self._indices, self._plan, self._numbers, self._missing = indices, plan, numbers, plan.missing
        self._methane = find_column(CH4, [Channel(column.name, column.unit) for column in plan.columns])
        columns = [plan.columns[at] for at in indices]
        self._floors = [_floor(column.angle) for column in columns]
        self._ceilings = [column.least_fill or HUGE for column in columns]
        self._bounds = np.array(self._floors), np.array(self._ceilings)

    def read(self, rows: Sequence[Row]) -> Floats:
        """Raises FormatError for a number that can be read in two ways."""
        if len(rows) == 1 and not self._missing:  # A port's usual block is one row, and numpy is slow on that.
            row_values = self._numbers.floats(list(self._pick(rows[0])))
            if not any(map(le, row_values, self._floors)) and not any(map(ge, row_values, self._ceilings)):
                return np.array([row_values])
        cells: list[bytes] = []
        for picked in map(self._pick, rows):
            cells += picked
        values = self._numbers.array(cells, (len(rows), self._width))
        if self._missing:
            values[np.isin(values, self._missing)] = np.nan
        odd = (values <= self._bounds[0]) | (values >= self._bounds[1])
        if np.count_nonzero(odd):
            places = zip(np.argwhere(odd).tolist(), values[odd].tolist(), strict=True)
            values[odd] = [self._second_look(rows[row], self._indices[slot], value) for (row, slot), value in places]
        return values

    def _second_look(self, row: Row, at: int, value: float) -> float:
        column = self._plan.columns[at]
        number = value if abs(value) < HUGE and value not in FILLS else math.nan
        if column.angle:
            return _degrees(column.angle, row, at, number)
        digits, unit = split_unit(row[at]) if value == NEEDS_ITS_COLUMN else (b"", "")
        if not unit:
            return number
        wanted = column.unit or (CH4.unit if at == self._methane else "")
        if not is_unit(wanted) and unit not in ("%", wanted):
            return math.nan  # Nothing says what the column's other cells are in.
        try:
            scale, offset = conversion(Channel(column.name, unit), wanted) if is_unit(wanted) else (1.0, 0.0)
        except ColumnError:
            return math.nan
        [number] = self._numbers.floats([digits])
        return math.nan if number in _LOW_FILLS or number in self._missing else number * scale + offset


def _is_signed(angle: Angle) -> bool:
    return angle.side_column is None and angle.heading_letter not in ("S", "W")


def _floor(angle: Angle | None) -> float:
    """A position that is not a plain signed number always needs its second look."""
    if angle is None:
        return max(_LOW_FILLS)
    return -180.001 if _is_signed(angle) and not angle.is_packed else math.inf


def _degrees(angle: Angle, row: Row, at: int, number: float) -> float:
    """`number` is the cell's value, if it is a number in any spelling. Its leading zeros still tell its form."""
    text, limit = row[at].decode("latin-1").strip(), 90 if angle.letters == "NS" else 360
    text = f"{number:.10f}" if math.isfinite(number) and not text.startswith("00") else text
    match = _ANGLE.fullmatch(re.sub("ORTH|OUTH|AST|EST|DEG", "", text.upper()).replace(",", "."))
    if not match:
        return math.nan
    before, minus, whole, minutes, seconds, after = match.groups("")
    beside = "" if angle.side_column is None else row[angle.side_column].decode("latin-1").strip()[:1].upper()
    letter = before or after or beside or angle.heading_letter
    degrees = float(whole) + float(minutes or 0) / 60 + float(seconds or 0) / 3600
    looks_packed = letter and not minus and (degrees > limit or len(whole.partition(".")[0]) > 3)
    if angle.is_packed or looks_packed:
        degrees = degrees // 100 + degrees % 100 / 60 if degrees % 100 < 60 else math.nan
    if letter not in angle.letters or not degrees <= limit or not (letter or _is_signed(angle) or minus):
        return math.nan
    return -degrees if minus or letter in ("S", "W") else degrees
