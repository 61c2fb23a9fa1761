"""How a table's time is written: its columns, form, unit and zone."""

import math
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from firmware_bridge.channels import heading_of
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.text.numbers import NumberReader, is_number
from firmware_bridge.formats.text.stamps import FIRST_DAY, LAST_DAY, NUMERIC_DATE, date_order_of
from firmware_bridge.formats.text.time_columns import TimeFinder
from firmware_bridge.formats.text.time_names import date_order_in_heading, origin_in_heading, zone_in_heading
from firmware_bridge.formats.text.times import PACKED_CLOCK, PACKED_STAMP, TimeReader
from firmware_bridge.frames import Channel
from firmware_bridge.plan import TimePlan, TimeUnit
from firmware_bridge.timing import FIRST_DATE_S, lower_median

_COUNTS_SEEN = 8
_MINUTES_A_DAY = 1440
_LEAST_STEP_MS = 5
_CLEAR_STEP_MS = 50
_SLOW_LOGGERS_S = (60, 90, 120, 180, 240, 300, 360, 600, 900, 1200, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)


def infer_time(
    headings: Sequence[Channel], finder: TimeFinder, numbers: NumberReader, options: ReadOptions
) -> tuple[TimePlan | None, str]:
    """Return the plan, or None with the problem that the user must settle, if there is one."""
    if not (choice := finder.find()):
        return None, f"it has no column {options.time_column!r}. Check --time-column" if options.time_column else ""
    found, rows = choice
    heading, cells = headings[found.time], [row[found.time].strip() for row in rows]
    orders = [options.date_order, *(date_order_in_heading(headings[at]) for at in sorted(finder.columns))]
    dates = (row[at] for row in rows for at in found.indices() if NUMERIC_DATE.search(rows[0][at]))
    zones = (zone_in_heading(headings[at]) for at in reversed(found.indices()))
    plan = TimePlan(
        found,
        "iso" if found.indices() == [found.time] and cells[0][4:5] == b"-" else "stamp",
        zone=next(filter(None, zones), options.timezone),
        date_order=next(filter(None, orders), None) or date_order_of([b" ".join(dates)]),
    )
    is_count = is_number(cells[0]) and not NUMERIC_DATE.fullmatch(cells[0]) and not PACKED_STAMP.fullmatch(cells[0])
    try:
        if is_count and not found.clock_parts:
            stated = options.time_unit or finder.names[found.time].unit
            plan = replace(plan, form="count", unit=stated or "s", unit_is_stated=bool(stated))
            plan = _with_origin(plan if stated else _with_unit(plan, heading, cells, numbers), heading)
        moment = TimeReader(plan, numbers, options).check(rows[0])
    except FormatError as doubt:
        return None, str(doubt)
    if plan.form == "count":
        return replace(plan, needs_zone=found.date is not None or plan.unit == "day" or bool(plan.origin)), ""
    return replace(plan, needs_zone=not (moment and moment.tzinfo)), ""


def _with_origin(plan: TimePlan, heading: Channel) -> TimePlan:
    origin = origin_in_heading(heading) if plan.form == "count" else None
    return replace(plan, origin=origin, zone=zone_in_heading(heading) or "UTC") if origin else plan


def _with_unit(plan: TimePlan, heading: Channel, cells: list[bytes], numbers: NumberReader) -> TimePlan:
    """Infer the unit of a plain number whose heading names none. Raises FormatError."""
    counts = list(filter(math.isfinite, numbers.floats(cells[:_COUNTS_SEEN])))
    if plan.columns.date is None:
        return replace(plan, unit=_unit_of(counts, is_date="date" in heading.name.lower()))
    # Beside a date, a number may be a clock without its colons, or a spreadsheet's share of the day.
    if "hhmm" in heading_of(heading).lower() or all(map(_is_packed_clock, cells)):
        return replace(plan, form="packed clock")
    is_share = max(counts, default=1) < 1 and any(map(_is_finer_than_a_clock, counts))
    return replace(plan, unit="day") if is_share else plan


def _unit_of(counts: list[float], *, is_date: bool) -> TimeUnit:
    """Raises FormatError."""
    if not counts or (usual := sorted(counts)[len(counts) // 2]) >= FIRST_DATE_S:
        return "s"
    step = lower_median([later - earlier for earlier, later in pairwise(counts) if later > earlier])
    if FIRST_DAY < usual < LAST_DAY and (is_date or (any(map(_is_finer_than_a_clock, counts)) and _fits_days(step))):
        return "day"
    if step < _LEAST_STEP_MS or not all(count.is_integer() for count in counts):
        return "s"
    # A slow logger keeps to a round period from a round start. A board's clock runs while the board boots.
    is_slow_period = any(abs(step - period_s) <= 1 for period_s in _SLOW_LOGGERS_S)
    if step >= _CLEAR_STEP_MS and not is_slow_period:
        return "ms"
    if not counts[0] or not any(count % step for count in counts):
        return "s"
    raise FormatError(
        f"its times rise by about {step:g} a row, which may be seconds or milliseconds. "
        "Say which with --time-unit s or --time-unit ms"
    )


def _fits_days(step: float) -> bool:
    """Whether a step, read as days, is up to about a minute or divides an hour. As seconds it would be too fast."""
    minutes = step * _MINUTES_A_DAY
    return minutes < 1.4 or (abs(minutes - round(minutes)) < 0.02 and 60 % round(minutes) == 0)


def _is_finer_than_a_clock(count: float) -> bool:
    return abs(round(count, 3) - count) > 1e-7


def _is_packed_clock(cell: bytes) -> bool:
    """As in 140300, or 90300 once a spreadsheet has dropped the zero."""
    return len(cell.partition(b".")[0]) >= 5 and PACKED_CLOCK.fullmatch(cell) is not None
