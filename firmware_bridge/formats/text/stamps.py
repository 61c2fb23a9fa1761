"""Dates and times that are written as text."""

import functools
import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta, tzinfo

from firmware_bridge.errors import say_once
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.zones import OFFSET, zone_abbreviated, zone_named
from firmware_bridge.plan import DateOrder

EPOCH = datetime(1970, 1, 1)
FIRST_DAY, LAST_DAY = 25_569, 73_051  # 1970 to 2100, counted as spreadsheets count dates.
NUMERIC_DATE = re.compile(rb"(?<![\d./-])(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?![\d./-])")
CLOCK = re.compile(r"(?<![\d+:])(\d\d?):([0-5]\d)(?::([0-6]\d(?:[.,:]\d+)?))?(?!\d)")
_LOOKS_LIKE_TIME = re.compile(
    rb"\s*(?:[A-Za-z]{3,9},? ){0,2}\d+(?:[-/.: ](?:\d+|[A-Za-z]{3,9})|, \d+|T\d{4,6}Z?)[-/.:, ]?\d*\b.{0,48}"
)
# What follows the clock. JavaScript adds the zone's long name in brackets, and Java its id.
_ZONE = re.compile(
    rf"(?P<offset>{OFFSET.pattern})(?![\d/.-])(?: ?[(\[].*[)\]])?"
    rf"|\(?(?P<name>\b[A-Z]\w+/[\w/-]+|\b(?i:[A-Z]{{2,4}}T|UTC|Z|MES?Z|MSK)\b)\)?"
)
_MONTHS_LIKE_ZONES = ("OCT", "SEPT", "SAT")


def is_time(cell: bytes) -> bool:
    return _LOOKS_LIKE_TIME.fullmatch(cell) is not None


def spreadsheet_moment(days: float) -> datetime:
    return EPOCH + timedelta(0, round((days - FIRST_DAY) * 86_400, 3))


def date_order_of(chunks: Iterable[bytes]) -> DateOrder | None:
    """The order that a whole file's dates show: by a day past the 12th, else by one day that follows another."""
    pairs: set[tuple[int, int]] = set()
    for chunk in chunks:
        pairs |= {(int(first), int(second)) for first, _, second, _ in set(NUMERIC_DATE.findall(chunk))}
        if any(first > 12 >= second for first, second in pairs):
            return "dmy"
        if any(second > 12 >= first for first, second in pairs):
            return "mdy"
    first_counts = any((first + 1, second) in pairs for first, second in pairs)
    second_counts = any((first, second + 1) in pairs for first, second in pairs)
    return None if first_counts == second_counts else "dmy" if first_counts else "mdy"


class StampReader:
    """Reads one stream's stamps. A time of day alone falls on 1 January 1970."""

    def __init__(self, options: ReadOptions, order: DateOrder | None) -> None:
        self._options, self._order = options, order
        self._given_zone = options.zone() if options.timezone else None
        # The slow parser sees only the date and the hour, which repeat from row to row.
        self._hour = functools.lru_cache(maxsize=8)(self._parse_hour)

    def moment(self, stamp: str) -> datetime | None:
        """With a zone if the stamp names one. Raises FormatError if that zone is unclear."""
        try:
            return datetime.fromisoformat(stamp)
        except ValueError:
            if len(stamp) > 80 or not is_time(stamp.encode()):
                return None
        clock = CLOCK.search(stamp)
        if not clock:
            return self._hour(stamp, "")
        hour = self._hour(f"{stamp[: clock.start()]}{clock[1]}:00", stamp[clock.end() :])
        seconds = float((clock[3] or "0").replace(",", ".").replace(":", "."))
        return hour + timedelta(0, int(clock[2]) * 60 + seconds) if hour and hour.year < 9999 else None

    def day(self, cell: bytes) -> str:
        """The date in a column of its own, which may be bare digits: 44362, 20210615, or 210615."""
        day = cell.strip().decode(errors="replace")
        if not (day.isascii() and day.isdigit()):
            return day
        if len(day) == 5 and FIRST_DAY < int(day) < LAST_DAY:
            return spreadsheet_moment(int(day)).date().isoformat()
        if len(day) == 6 and self._order:
            return f"{day[:2]}/{day[2:4]}/{day[4:]}"
        if len(day) == 6:
            say_once("Dates of six digits were taken as year, month, day. For another order, use --date-order.")
        return f"{('20' + day[:-4])[-4:]}-{day[-4:-2]}-{day[-2:]}"

    def _parse_hour(self, start: str, rest: str) -> datetime | None:
        from dateutil import parser  # Most streams have ISO times, and never need dateutil.

        zone = None
        if (named := _ZONE.search(rest)) and (named["name"] or "").upper() not in _MONTHS_LIKE_ZONES:
            rest = f"{rest[: named.start()]} {rest[named.end() :]}"
            zone = self.zone_of(named["offset"] or named["name"])
        text = start + rest
        numeric = None if self._order else NUMERIC_DATE.search(text.encode())
        day_first = (self._is_day_first(numeric) if numeric else self._order == "dmy") and not text[:4].isdigit()
        try:
            return parser.parse(text, default=EPOCH, dayfirst=day_first, ignoretz=True).replace(tzinfo=zone)
        except (ValueError, ArithmeticError):
            return None

    def zone_of(self, name: str) -> tzinfo:
        """Raises FormatError for a zone that is unclear."""
        is_abbreviation = name.isalpha() and name.upper() not in ("UTC", "GMT", "Z")
        return (None if is_abbreviation else zone_named(name)) or zone_abbreviated(name, self._given_zone)

    def _is_day_first(self, numeric: re.Match[bytes]) -> bool:
        """Guess the order where the plan has none. A live device's date is today's, if it can be."""
        first, second, year = int(numeric[1]), int(numeric[3]), int(numeric[4]) % 100
        days = (date.today() + timedelta(shift) for shift in (-1, 0, 1))
        today = next((day for day in days if {day.day, day.month} == {first, second} and day.year % 100 == year), None)
        if today or max(first, second) > 12 or first == second:
            return first == today.day if today else first > 12
        is_day_first = numeric[2] != b"/" or self._options.decimal == ","
        if numeric[2] != b"." and min(first, second) > 0 and not self._hour.cache_info().currsize:
            day, month = (first, second) if is_day_first else (second, first)
            say_once(
                f"The date {numeric[0].decode()} was taken as {day} {date(2000, month, 1):%B} {numeric[4].decode()}. "
                f"To swap, use --date-order {'mdy' if is_day_first else 'dmy'}."
            )
        return is_day_first
