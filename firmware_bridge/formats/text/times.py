"""A row's own time, read as its table's plan says."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from operator import mul
from typing import cast

from firmware_bridge.errors import FormatError, say_once
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.text.header import Row
from firmware_bridge.formats.text.numbers import NumberReader
from firmware_bridge.formats.text.stamps import EPOCH, FIRST_DAY, LAST_DAY, StampReader, spreadsheet_moment
from firmware_bridge.plan import SECONDS_PER_UNIT, TimePlan
from firmware_bridge.timing import FIRST_DATE_S, LAST_DATE_S

PACKED_CLOCK = re.compile(rb"([01]?\d|2[0-3])([0-5]\d)([0-5]\d(?:[.,]\d+)?)")
PACKED_STAMP = re.compile(rb"20\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d(?:\.\d+)?")
"""As in 20210615140300. As a count of milliseconds, that would be centuries away."""

_DAY_S = 86_400.0
_YEAR_2100_S = (LAST_DAY - FIRST_DAY) * _DAY_S
_SECONDS_PER_CLOCK_PART = 3600, 60, 1, 1e-3


class TimeReader:
    """Each stamp is read for itself, so that one odd stamp never decides how the others are read."""

    def __init__(self, plan: TimePlan, numbers: NumberReader, options: ReadOptions) -> None:
        """Raises FormatError if the plan's zone is unclear."""
        self.plan, self._columns, self._numbers = plan, plan.columns, numbers
        self._stamps = StampReader(options, plan.date_order)
        self._zone = options.zone() if plan.zone == options.timezone else self._stamps.zone_of(plan.zone or "UTC")
        self._are_plain_counts = plan.unit == "s" and plan.columns.date is None and not plan.origin
        self._last_local: datetime | None = None
        self._midnights = self._fold = 0

    def check(self, row: Row) -> datetime | None:
        """A row's stamp, with its zone if it names one. Raises FormatError if that zone is unclear."""
        return None if self.plan.form == "count" else self._stamps.moment(self._stamp(row))

    def read(self, rows: Sequence[Row]) -> list[float | None]:
        if self.plan.form != "count":
            return self._of_iso_stamps(rows) or [self._of_stamp(row) for row in rows]
        counts = self._numbers.floats([row[self._columns.time] for row in rows])
        if self._columns.nanoseconds is not None:
            fractions = self._numbers.floats([row[self._columns.nanoseconds] for row in rows])
            counts = [count + fraction * 1e-9 for count, fraction in zip(counts, fractions, strict=True)]
        if (
            self._are_plain_counts
            and math.isfinite(sum(counts))
            and -LAST_DATE_S < min(counts) <= max(counts) < LAST_DATE_S
        ):
            return cast("list[float | None]", counts)
        return [self._of_count(count, row) for count, row in zip(counts, rows, strict=True)]

    def _moment(self, stamp: str) -> datetime | None:
        try:
            return self._stamps.moment(stamp)
        except FormatError as error:
            say_once(f"Some frames have no time: {error}.")
            return None

    def _of_count(self, count: float, row: Row) -> float | None:
        if not abs(count) < 1e20:
            return self._seconds(self._moment(self._stamp(row))) if math.isnan(count) else None
        plan, date = self.plan, self._columns.date
        unit = plan.unit if plan.unit_is_stated or count < FIRST_DATE_S else "s"
        scale = SECONDS_PER_UNIT[unit]
        origin = plan.origin if date is None or count >= FIRST_DATE_S else self._stamps.day(row[date])
        if origin is not None:
            start_s = self._seconds(self._moment(origin))
            return None if start_s is None else round(start_s + count * scale, 3 if unit == "day" else 6)
        if unit == "day" and FIRST_DAY < count < LAST_DAY:
            return self._seconds(spreadsheet_moment(count))
        if unit == "s" and count >= LAST_DATE_S:  # Seconds since 1970 have ten digits, and each finer unit three more.
            return next((count / per_s for per_s in (1e3, 1e6, 1e9) if 1e8 <= count / per_s < _YEAR_2100_S), None)
        return count * scale if scale >= 1 else count / round(1 / scale)

    def _of_iso_stamps(self, rows: Sequence[Row]) -> list[float | None] | None:
        """Read plain ISO stamps in one pass, or return None if any row has another kind."""
        if self.plan.form != "iso":
            return None
        at = self._columns.time
        try:
            moments = [datetime.fromisoformat(row[at].decode()) for row in rows if not row[at].isdigit()]
        except ValueError:
            return None
        return list(map(self._seconds, moments)) if len(moments) == len(rows) else None

    def _of_stamp(self, row: Row) -> float | None:
        stamp = self._stamp(row)
        if ":" not in stamp and stamp.replace(".", "", 1).isdecimal():  # A packed date and time, or else a count.
            if not PACKED_STAMP.fullmatch(stamp.encode()):
                return self._of_count(float(stamp), row)
            stamp = f"{stamp[:8]}T{stamp[8:]}"
        return self._seconds(self._moment(stamp))

    def _stamp(self, row: Row) -> str:
        columns = self._columns
        if columns.clock_parts:
            return self._stamp_of_parts(row)
        cell = row[columns.time].strip()
        if self.plan.form == "packed clock" and (clock := PACKED_CLOCK.fullmatch(cell.zfill(6))):
            cell = b":".join(clock.groups())
        stamp = cell.decode(errors="replace")
        if columns.date is not None:
            stamp = f"{self._stamps.day(row[columns.date])} {stamp}" if b":" in cell else ""
        return stamp if columns.zone is None else f"{stamp} {row[columns.zone].decode(errors='replace')}".strip()

    def _stamp_of_parts(self, row: Row) -> str:
        clock = self._numbers.floats([row[at] for at in self._columns.clock_parts])
        midnight: datetime | None
        year, *month_and_day = self._numbers.floats([row[at] for at in self._columns.day_parts])
        try:
            if month_and_day:
                month, day = map(int, [1, *month_and_day][-2:])
                midnight = datetime(int(year if year > 99 else year + 2000), month, 1) + timedelta(day - 1)
            else:
                midnight = self._moment(self._stamps.day(row[self._columns.day_parts[0]]))
            since_midnight = timedelta(0, sum(map(mul, clock, _SECONDS_PER_CLOCK_PART)))
            return (midnight + since_midnight).isoformat() if midnight else ""
        except (ValueError, ArithmeticError):
            return ""

    def _seconds(self, moment: datetime | None) -> float | None:
        if moment is None:
            return None
        if moment.tzinfo:
            return moment.timestamp()
        if self._zone is UTC and moment.year > 1970:
            return (moment - EPOCH).total_seconds()
        return self._local_seconds(moment) if 1 < moment.year < 9999 else None

    def _local_seconds(self, moment: datetime) -> float:
        """A wall clock steps back at midnight if it has no date, and when summer time ends. Time does neither."""
        last, self._last_local = self._last_local or moment, moment
        local = moment.replace(tzinfo=self._zone)
        if moment.date() == EPOCH.date():
            self._midnights += last - moment > timedelta(hours=23) and last.date() == moment.date()
            return local.timestamp() + self._midnights * _DAY_S
        repeated = local.replace(fold=1)
        is_in_repeated_hour = local.utcoffset() != repeated.utcoffset()
        self._fold = is_in_repeated_hour and (self._fold or last - moment > timedelta(minutes=20))
        return (repeated if self._fold else local).timestamp()
