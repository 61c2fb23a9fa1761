"""What a heading says about a time: that it is one, and its unit, zone and order of day and month."""

import re
from typing import NamedTuple

from firmware_bridge.channels import heading_of, name_key
from firmware_bridge.formats.zones import OFFSET, world_offsets
from firmware_bridge.frames import Channel
from firmware_bridge.plan import DateOrder, TimeUnit

_SPELLINGS: dict[TimeUnit, str] = {
    "s": "s sec secs second seconds",
    "ms": "ms msec msecs milli millis millisec millisecond milliseconds",
    "us": "us μs usec μsec usecs μsecs micros microsecond microseconds",
    "ns": "ns nsec nsecs nanos nanosecond nanoseconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours",
    "day": "day days",
}
_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_WHOSE = "utc|gmt|local|system|sys|gps|device|pc|log|logger|sample|elapsed|unix|posix|iso|rtc"
_TIME_NAME = re.compile(
    rf"(?P<whose>(?:{_WHOSE}){{0,2}})(?P<what>epochtime|epoch|timestamps?|datetime|time|date|seconds|millis|micros|)"
    rf"(?:{_WHOSE}|epoch){{0,2}}(?:in)?(?P<unit>{'|'.join(_UNITS)})?"
)
# These names are trusted only in a first column, since engines report such times as measurements.
_COUNT_NAME = re.compile(
    rf"(?:t|uptime|zeit|temps|tiempo|timesince(?:start|boot)|reltime)(?P<unit>{'|'.join(_UNITS)})?"
)
_ZONE = re.compile(
    rf"(?i:(?=UTC|GMT){OFFSET.pattern}|(?:UTC|GMT)(?:[ _]?(?:minus|plus)?[ _]?\d[\d:_]*)?)"
    r"|[-+−]\d\d:?\d\d(?![\d-])|[A-Z][a-z]{2,12}/[A-Z][\w/]+|MES?Z|MSK|Eastern|Central|Mountain|Pacific"
)
_ABBREVIATION = re.compile(r"(?<![a-z])[a-z]{2,3}t(?![a-z])", re.I)


class TimeName(NamedTuple):
    what: str
    whose: str = ""
    unit: TimeUnit | None = None


def time_name(column: Channel) -> TimeName | None:
    """`GPS Time`, `time_ms` and `Date Time, GMT-05:00` name a time. `Engine run time` is a measurement."""
    bare = _ZONE.sub("", column.name)
    match = _TIME_NAME.fullmatch(name_key(column.name)) or _TIME_NAME.fullmatch(name_key(bare))
    if not match and (key := name_key(_ABBREVIATION.sub("", bare))) and (zoned := _TIME_NAME.fullmatch(key)):
        match = zoned if zoned["what"] and zone_in_heading(column) else None  # `time_edt`, and not `Wait time`.
    if not match or not (match["what"] or match["whose"] in ("utc", "unix", "elapsed")):
        return None
    return TimeName(match["what"], match["whose"], _unit(match["unit"] or match["what"], column))


def count_name(first_column: Channel) -> TimeName | None:
    """`t (ms)` and `uptime_s` name a time only with their unit."""
    match = _COUNT_NAME.fullmatch(name_key(first_column.name))
    unit = _unit(match["unit"], first_column) if match else None
    return TimeName("time", "", unit) if unit else None


def _unit(in_name: str, column: Channel) -> TimeUnit | None:
    in_brackets = re.match(r"\w+(?![\w:/-])", column.unit.lower())
    return _UNITS.get(in_brackets[0] if in_brackets else "", _UNITS.get(in_name))


def origin_in_heading(column: Channel) -> str | None:
    """The stamp in `seconds since 2021-06-15 00:00`."""
    match = re.search(r"since (\d{4}-.+)", column.unit)
    return match[1] if match else None


def zone_in_heading(column: Channel) -> str | None:
    text = f"{column.name} {column.unit}"
    if named := _ZONE.search(text):
        return named[0]
    return next((word for word in map(str.upper, _ABBREVIATION.findall(text)) if word in world_offsets()), None)


def date_order_in_heading(column: Channel) -> DateOrder | None:
    match = re.search(r"(?:(d)d\W?mm|mm\W?dd)\W?yy", heading_of(column).lower())
    return None if not match else "dmy" if match[1] else "mdy"
