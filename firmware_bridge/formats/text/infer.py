"""From a table's header, a sample of its rows and what the user stated, to a read plan. All guessing is here."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, filterfalse, pairwise

import numpy as np
from msgspec.structs import replace

from firmware_bridge.channels import (
    CH4,
    LATITUDE,
    LONGITUDE,
    SPEED,
    ColumnError,
    conversion,
    find_column,
    find_columns,
    is_unit,
    name_key,
    vehicle_column,
)
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.text.header import Header, Row, is_missing, is_value, texts_of
from firmware_bridge.formats.text.infer_time import infer_time
from firmware_bridge.formats.text.numbers import (
    NEEDS_ITS_COLUMN,
    NumberReader,
    decimal_mark,
    doubt_about_points,
    split_unit,
)
from firmware_bridge.formats.text.reader import PlanReader
from firmware_bridge.formats.text.time_columns import TimeFinder
from firmware_bridge.formats.text.values import FILLS, HIGH_FILLS, HUGE
from firmware_bridge.frames import Channel, Floats
from firmware_bridge.places import distance_m
from firmware_bridge.plan import Angle, Column, ReadPlan

ROWS_TO_SHOW_GAPS = 64
_LEAST_SLOW_READINGS = 4
_ROWS_TO_SHOW_VALUES = 64
_ROWS_TO_BE_SURE = 8
_WIDEST_NOTES = 8  # The tables in titles and boot text have few columns.
_SIDES = {LATITUDE: ("north", "south"), LONGITUDE: ("east", "west")}
_WIND = tuple(map(Channel, ("U", "V", "Dir")))
_SPEEDS_AGREE_WITHIN = 0.25


def infer_plan(header: Header, sample: Sequence[Row], options: ReadOptions) -> ReadPlan:
    mark = options.decimal or decimal_mark(chain.from_iterable(sample))
    numbers = NumberReader(mark, comma_may_group=False)
    finder = TimeFinder(header.columns, sample, options.time_column)
    time, problem = infer_time(header.columns, finder, numbers, replace(options, decimal=mark))
    if mark is None and header.separator == b";":
        problem = problem or doubt_about_points(zip(*sample, strict=False))
    columns = _columns(header.columns, sample[:_ROWS_TO_SHOW_VALUES], numbers, finder.columns)
    vehicle = vehicle_column(header.columns, options.vehicle_column)
    if options.vehicle_column and vehicle is None:
        problem = problem or f"it has no column {options.vehicle_column!r}. Check --vehicle-column"
    seems_sparse = bool(finder.columns) and has_slow_column(columns, sample[: 8 * ROWS_TO_SHOW_GAPS])
    plan = ReadPlan(
        separator=(header.separator or b" ").decode(),
        columns=tuple(columns),
        decimal=mark,
        time=time,
        missing=options.missing,
        sparse=seems_sparse if options.sparse is None else options.sparse,
        vehicle_column=None if vehicle is None else header.columns[vehicle].name,
        problem=problem,
    )
    return replace(plan, wind_column=_wind_column(plan, sample, options))


def rows_to_be_sure(plan: ReadPlan, sample: Sequence[Row]) -> int:
    """A single row is enough for a table whose header is clearly one, and whose time and numbers are plain."""
    measured = [row[at] for row in sample for at, column in enumerate(plan.columns) if column.is_channel]
    if plan.time and not plan.sparse and not all(map(bytes.strip, measured)):
        return ROWS_TO_SHOW_GAPS
    channels = [Channel(column.name, column.unit) for column in plan.columns]
    may_be_notes = not (plan.time or len(channels) > _WIDEST_NOTES or find_column(CH4, channels) is not None)
    time_cell = sample[0][plan.time.columns.time].strip() if plan.time else b""
    is_short_count = plan.time and not plan.time.unit_is_stated and re.fullmatch(rb"\d{1,9}(?:[.,]\d*)?", time_cell)
    is_time_unclear = plan.time and (is_short_count or not is_value(time_cell))
    has_odd_number = any(b"9999" in cell[:6] or (b"," in cell and not plan.decimal) for cell in measured)
    return _ROWS_TO_BE_SURE if may_be_notes or is_time_unclear or has_odd_number or plan.wind_column else 1


def has_slow_column(columns: Sequence[Column], rows: Sequence[Row]) -> bool:
    """Whether some column has a number only every few rows, and regularly, as a slower sensor's has."""
    first_rows = rows[:ROWS_TO_SHOW_GAPS]
    for at, (column, cells) in enumerate(zip(columns, zip(*first_rows, strict=False), strict=False)):
        if not column.is_channel or not 0 < cells.count(b"") + cells.count(b" ") < len(cells):
            continue
        filled = [position for position, row in enumerate(rows) if row[at].strip()]
        if (
            _LEAST_SLOW_READINGS < len(filled) < 0.7 * len(rows)
            and split_unit(rows[filled[0]][at])[0].strip()[-1:].isdigit()
        ):
            gaps = sorted(later - earlier for earlier, later in pairwise(filled))
            if gaps[len(gaps) // 4] > 1 and gaps[len(gaps) * 9 // 10] <= 2 * gaps[len(gaps) // 2]:
                return True
    return False


def _columns(
    headings: Sequence[Channel], sample: Sequence[Row], numbers: NumberReader, times: set[int]
) -> list[Column]:
    methane, *coordinates = find_columns([CH4, LATITUDE, LONGITUDE], headings)
    columns = []
    for at, (heading, cells) in enumerate(zip(headings, zip(*sample, strict=False), strict=False)):
        values = [] if at in times else numbers.floats(list(cells))
        unit = heading.unit or (_unit_in_cells(cells) if NEEDS_ITS_COLUMN in values and at not in coordinates else "")
        least_fill = None if at == methane or at in times else _least_fill(values)
        columns.append(Column(heading.name, unit, bool(heading.name) and at not in times, least_fill))
    for kind, index in zip(_SIDES, coordinates, strict=True):
        if index is not None:
            angle, unit = _angle(kind, index, headings, sample)
            columns[index] = replace(columns[index], angle=angle, unit=unit)
            if angle.side_column is not None:
                columns[angle.side_column] = replace(columns[angle.side_column], is_channel=False)
    for at, (key, next_key) in enumerate(pairwise(name_key(heading.name) for heading in headings)):
        if next_key.removeprefix(key) in ("unit", "units") and columns[at].is_channel and key != "value":
            units = set(texts_of([row[at + 1] for row in sample])) - {""}
            if len(units) == 1 and is_unit(*units):
                columns[at : at + 2] = replace(columns[at], unit=min(units)), replace(columns[at + 1], is_channel=False)
    return columns


def _unit_in_cells(cells: Sequence[bytes]) -> str:
    """The unit that most of a column's cells end in."""
    return Counter(split_unit(cell)[1] for cell in cells if is_value(cell) or not is_missing(cell)).most_common(1)[0][0]


def _least_fill(values: list[float]) -> float | None:
    """9999 is a fill only far above a column's other values. A counter or a large leak may truly read 9999."""
    values = list(filterfalse(FILLS.__contains__, filter(HUGE.__gt__, values))) or [0.0]
    if values == sorted(values) and len(set(values)) >= _ROWS_TO_BE_SURE:
        return None
    return next(filter((2 * max(values)).__le__, HIGH_FILLS), None)


def _angle(kind: Channel, index: int, headings: Sequence[Channel], sample: Sequence[Row]) -> tuple[Angle, str]:
    """Return how a coordinate is written, and its unit. A heading's brackets may hold the form in place of a unit."""
    (plus, minus), heading = _SIDES[kind], headings[index]
    unit = re.sub(r"^(?:decimal)?(?:deg(?:rees?)?|o)?", "", name_key(heading.unit))
    side = unit or re.sub(r"^(?:lat(?:itude)?|lon(?:g|gitude)?)", "", name_key(heading.name))
    letter = side[0].upper() if side in (plus, plus[0], minus, minus[0], plus[0] + minus[0]) else ""
    names = re.compile(rf"{plus[0]}{minus[0]}(?:ind\w*)?|{plus}{minus}|{kind.name[:3]}\w*(?:hemi?\w*|dir\w*|ref)")
    words = {word.encode() for word in (plus, plus[0], minus, minus[0])}

    def holds_sides(at: int) -> bool:
        key, cells = name_key(headings[at].name), (row[at].strip().lower() for row in sample)
        is_beside = abs(at - index) == 1 and "wind" not in key
        return bool(names.fullmatch(key)) or (is_beside and set() < set(filter(None, cells)) <= words)

    side_column = next((at for at in range(len(headings)) if at != index and holds_sides(at)), None)
    angle = Angle((plus[0] + minus[0]).upper(), side_column, letter, is_packed="ddmm" in unit)
    return angle, kind.unit if angle.is_packed or (unit and letter) else heading.unit


def _wind_column(plan: ReadPlan, sample: Sequence[Row], options: ReadOptions) -> str | None:
    """A plain `Speed` beside an anemometer's `U`, `V` and `Dir` is the wind's, unless the track bears it out."""
    channels = [Channel(column.name, column.unit) for column in plan.columns if column.is_channel]
    speed, *wind = find_columns([Channel(SPEED.name), *_WIND], channels)
    if speed is None or None in wind:
        return None
    found = [at for at in (speed, *wind[:2], *find_columns([LATITUDE, LONGITUDE], channels)) if at is not None]
    if len(found) == 5:
        block = PlanReader("", b"", options, plan).block(range(len(sample)), list(sample), ())
        rows = np.column_stack([block.cells.numbers(tuple(found)), np.array(block.time_s, dtype=float)])
        if _is_ground_speed(channels[speed], rows):
            return None
    return channels[speed].name


def _is_ground_speed(speed: Channel, rows: Floats) -> bool:
    """Each row holds the speed, the wind's two components, the latitude, the longitude and the time."""
    rows = rows[~np.isnan(rows[:, [0, 3, 4, 5]]).any(axis=1)]
    speeds, east, north, *_ = rows.T
    # A second between fixes hides a receiver's wander, and a logger's repeats.
    fixes = rows[np.unique(rows[:, 5].round(), return_index=True)[1], 3:].tolist()
    track = [distance_m(*a[:2], *b[:2]) / (b[2] - a[2]) for a, b in pairwise(fixes)]
    if not track or np.allclose(speeds, np.hypot(east, north), rtol=0.05, atol=0.05):
        return False
    try:
        reported = speeds.mean() * conversion(speed, SPEED.unit)[0]
    except ColumnError:
        return False
    return math.isclose(reported, sum(track) / len(track), rel_tol=_SPEEDS_AGREE_WITHIN, abs_tol=0.3)
