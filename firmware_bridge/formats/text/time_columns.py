"""Which of a table's columns tell the time, by their headings and by what they hold."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from firmware_bridge.channels import channel_of, find_column, name_key
from firmware_bridge.formats.text.header import Row
from firmware_bridge.formats.text.numbers import is_number
from firmware_bridge.formats.text.stamps import CLOCK, NUMERIC_DATE, is_time
from firmware_bridge.formats.text.time_names import TimeName, count_name, time_name, zone_in_heading
from firmware_bridge.frames import Channel
from firmware_bridge.plan import TimeColumns

_BEST_FIRST = ("epochtime", "epoch", "time", "timestamp", "datetime", "timestamps", "", "seconds", "millis", "micros")
_DAY_PARTS = ("year|yr|yyyy", "month|mon|mo", "day|dy|dd"), ("year|yr|yyyy", "doy|dayofyear|julianday"), ("date",)
_CLOCK_PARTS = ("hours?|hr|hh", "minutes?|min|mn", "seconds?|sec|ss", "milliseconds?|msec|ms")
_ROUNDED_EPOCH = re.compile(rb"1[.,]\d{1,7}E\+0?9")
_HAS_DAY = re.compile(rb"\d[-/.]\d\d?[-/.]\d|[A-Za-z]{3}[- ,]+\d|\d{8}T")


class TimeFinder:
    def __init__(self, columns: Sequence[Channel], sample: Sequence[Row], stated: str | None) -> None:
        self._sample = sample
        self._index_of = {name_key(column.name): index for index, column in reversed(list(enumerate(columns)))}
        self.names = {index: name for index, column in enumerate(columns) if (name := time_name(column))}
        self._in_utc = {index for index in self.names if (zone_in_heading(columns[index]) or "").upper() == "UTC"}
        first = [cell.strip() for cell in sample[0]]
        self._is_stated, self._stated = bool(stated), find_column(channel_of(stated), columns) if stated else None
        if self._stated is not None:
            self.names.setdefault(self._stated, count_name(columns[self._stated]) or TimeName("time"))
        self._split = None if stated else self._split_time(first)
        if not self._split:
            self._add_unnamed(columns, first)
        self._nanoseconds = self._index_of.get("nanoseconds")
        self.columns = {*self.names, *(self._split.indices() if self._split else ())}
        """Every column that tells the time, even if another is used. None of them is a measurement."""
        if self._nanoseconds is not None:
            self.columns.add(self._nanoseconds)

    def _split_time(self, first: Row) -> TimeColumns | None:
        """Columns for the day's parts and the clock's, unless one column has the whole time."""

        def found(patterns: Sequence[str]) -> tuple[int, ...]:
            matches = (next(filter(re.compile(pattern).fullmatch, self._index_of), "") for pattern in patterns)
            return tuple(self._index_of[key] for key in takewhile(bool, matches))

        if not (clock := found(_CLOCK_PARTS)) or any(b":" in first[at] or _is_epoch(first[at]) for at in self.names):
            return None
        day = next((parts for patterns in _DAY_PARTS if len(parts := found(patterns)) == len(patterns)), None)
        if not day or len(day) == len(clock) == 1:  # A lone `hours` beside a date is engine hours.
            return None
        return TimeColumns(clock[0], day_parts=day, clock_parts=clock)

    def _add_unnamed(self, columns: Sequence[Channel], first: Row) -> None:
        """Go by the cells where no heading names a time, or where the named times lack a date."""
        times = [at for at, name in self.names.items() if name.what != "date"]
        lacks_day = len(times) == len(self.names) and all(CLOCK.fullmatch(first[at].decode("latin-1")) for at in times)
        if not times or lacks_day:
            unnamed = [at for at, column in enumerate(columns) if at not in self.names and _is_stamp(column, first[at])]
            self.names |= {at: TimeName("time") for at in unnamed if not times or _HAS_DAY.search(first[at])}
        if not self.names and columns and (name := count_name(columns[0])):
            self.names[0] = name

    def find(self) -> tuple[TimeColumns, list[Row]] | None:
        """The best columns for the time, and the rows in which they hold one."""
        if not (self.names or self._split) or (self._is_stated and self._stated is None):
            return None
        rows = list(self._sample)
        if self._split:
            return self._split, rows
        holding = {at: next(self._holding_a_time(at), None) for at in self.names}
        # A spreadsheet rounds seconds to 1.49E+09 unless told not to. Another column may still be whole.
        first = {at: row[at].strip() for at, row in holding.items() if row}
        first = {at: cell for at, cell in first.items() if not _ROUNDED_EPOCH.fullmatch(cell)}
        if not first and any(holding.values()):
            return None
        if not first:  # A device may start before its clock does, and then only the headings can tell.
            first = dict.fromkeys(self.names, b"")
        if self._nanoseconds is not None and (seconds := self._index_of.get("seconds", -1)) in first:
            return TimeColumns(seconds, nanoseconds=self._nanoseconds), list(self._holding_a_time(seconds)) or rows
        days = [at for at, cell in first.items() if self._is_day(at, cell)]
        times = [at for at in first if at not in days]
        time = min(times or days, key=lambda at: (at != self._stated, self._rank(at, first[at], has_day=bool(days))))
        date = None
        if times and days and not _HAS_DAY.search(first[time]) and not _is_epoch(first[time]):
            date = min(days, key=lambda at: ((at in self._in_utc) != (time in self._in_utc), abs(at - time)))
        zone = next((self._index_of[key] for key in ("timezone", "tz", "utcoffset") if key in self._index_of), None)
        return TimeColumns(time, date, zone=zone), list(self._holding_a_time(time)) or rows

    def _is_day(self, column: int, cell: bytes) -> bool:
        is_dated = self.names[column].what == "date" or _HAS_DAY.search(cell)
        return bool(is_dated) and b":" not in cell and not _is_epoch(cell) and not re.search(rb"\dT\d", cell)

    def _rank(self, column: int, cell: bytes, *, has_day: bool) -> tuple[object, ...]:
        """A time that tells the day comes before a count from the start, and one in UTC before one with no zone."""
        what, whose, _ = self.names[column]
        tells_day = _is_epoch(cell) or _HAS_DAY.search(cell) or (has_day and b":" in cell)
        order = _BEST_FIRST.index(what) if what in _BEST_FIRST else len(_BEST_FIRST)
        return not tells_day, "epoch" not in what and whose != "unix", column not in self._in_utc, bool(whose), order

    def _holding_a_time(self, column: int) -> Iterator[Row]:
        return (row for row in self._sample if is_number(row[column]) or is_time(row[column]))


def _is_epoch(cell: bytes) -> bool:
    return re.fullmatch(rb"1\d{9}(?:\d{3})*(?:[.,]\d*)?|1[.,]\d+[eE]\+?0*9", cell) is not None


def _is_stamp(column: Channel, cell: bytes) -> bool:
    """A date or a time of day under any heading, or seconds since 1970 under one that hints at a time."""
    if _is_epoch(cell):
        return re.search("^ts?$|time|stamp|_at$", column.name.lower()) is not None
    if not is_time(cell) or (is_number(cell) and not NUMERIC_DATE.fullmatch(cell)):
        return False
    return bool(_HAS_DAY.search(cell) or CLOCK.search(cell.decode(errors="replace")))
