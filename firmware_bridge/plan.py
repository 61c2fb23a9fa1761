"""A read plan: all that was decided about what a table's cells mean. It is inferred once, and then only followed."""

from typing import Literal

import msgspec

DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "day"]
SECONDS_PER_UNIT: dict[TimeUnit, float] = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "min": 60,
    "h": 3600,
    "day": 86400,
}


class _Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """The journal stores plans, so a field that is added to any part needs a default."""


class Angle(_Part, frozen=True):
    """How a latitude or a longitude is written."""

    letters: str
    """The letters of its two hemispheres: NS or EW."""
    side_column: int | None = None
    heading_letter: str = ""
    """Its hemisphere may be in each cell, in a column of its own, or in the heading."""
    is_packed: bool = False
    """Degrees and minutes are one number, as in NMEA's ddmm.mmmm."""


class Column(_Part, frozen=True):
    name: str
    unit: str = ""
    is_channel: bool = True
    """This is False for a column that only gives the row's time, or another column's hemisphere or unit."""
    least_fill: float | None = None
    """From this value up, a run of nines stands for no reading."""
    angle: Angle | None = None


class TimeColumns(_Part, frozen=True):
    """Where the time is. Each field is a column's index."""

    time: int
    date: int | None = None
    nanoseconds: int | None = None
    zone: int | None = None
    day_parts: tuple[int, ...] = ()
    """A year, a month and a day; a year and its day; or a date."""
    clock_parts: tuple[int, ...] = ()
    """The hour, and as many of the minute, second and millisecond as have columns."""

    def indices(self) -> list[int]:
        whole = [at for at in (self.date, self.time, self.nanoseconds, self.zone) if at is not None]
        return [*self.day_parts, *self.clock_parts] or whole


class TimePlan(_Part, frozen=True):
    columns: TimeColumns
    form: Literal["count", "iso", "packed clock", "stamp"]
    """How most of its cells are written. An odd one is still read for what it is."""
    unit: TimeUnit = "s"
    unit_is_stated: bool = False
    """Unless the heading or the user named the unit, a count that is large enough is a time since 1970."""
    origin: str | None = None
    """The stamp that a count starts from."""
    zone: str | None = None
    """The zone of stamps that name none. With None, they are taken as UTC."""
    date_order: DateOrder | None = None
    needs_zone: bool = False
    """Whether its times are a wall clock's, as against numbers since 1970 or stamps that name their zone."""


class ReadPlan(_Part, frozen=True):
    separator: str
    """A space stands for any run of spaces."""
    columns: tuple[Column, ...]
    decimal: DecimalMark | None = None
    time: TimePlan | None = None
    missing: tuple[float, ...] = ()
    sparse: bool = False
    """Each row fills only some of the columns."""
    headings: tuple[bytes, ...] = ()
    """Each column's name as the lines spell it, where each reading carries its own."""
    vehicle_column: str | None = None
    wind_column: str | None = None
    """A column that is named like the vehicle's speed, and holds the wind's."""
    problem: str = ""
    """What is left in doubt, and the option that settles it."""
