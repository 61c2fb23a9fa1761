"""Small line charts for the fleet page, as coordinates for an SVG. No I/O."""

from typing import NamedTuple

import msgspec
import numpy as np

from edge.recordings.clips import Clip
from firmware_bridge.channels import POSITION, ColumnError, conversion
from firmware_bridge.frames import Channel, Floats

WIDTH, HEIGHT = 300, 100
CHANNELS_DRAWN = 4
_LONGEST_STEP = 10
"""A gap is drawn as at most this many median steps, or a night's stop would take up the whole chart."""
_LARGEST = 1e30


class Chart(NamedTuple):
    title: str
    path: str
    low: float
    high: float
    alarm_x: float | None = None
    limit_y: float | None = None
    limit: float | None = None


class Figure(msgspec.Struct):
    """What an alarm's event says of the reading that raised it."""

    channel: str | None = None
    sensor: str | None = None
    circuit: str | None = None
    unit: str | None = None
    limit: float | None = None
    expected: float | None = None


def chart(title: str, x: Floats, y: Floats, *, alarm_x: float | None = None, limit: float | None = None) -> Chart:
    """Give `x` from 0 to 1. Each column of the picture spans the readings that fall in it, so no spike is lost."""
    low, high = float(y.min()), float(y.max())
    if limit is not None:
        low, high = min(low, limit, low if alarm_x is not None else 0.0), max(high, limit)

    def height_of(value: float) -> float:
        return round(HEIGHT * ((high - value) / (high - low) if high > low else 0.5), 1)

    columns, firsts = np.unique(np.round(x * WIDTH).astype(int), return_index=True)
    spans = zip(columns, np.minimum.reduceat(y, firsts), np.maximum.reduceat(y, firsts), strict=True)
    points = [f"{column},{height_of(value):g}" for column, *span in spans for value in dict.fromkeys(span)]
    marks = None if alarm_x is None else round(alarm_x * WIDTH, 1), None if limit is None else height_of(limit)
    return Chart(title, f"M{points[0]} {' '.join(points)}", low, high, *marks, limit)


def _in_alarms_unit(channel: Channel, y: Floats, figure: Figure) -> tuple[str, Floats, float | None]:
    """Return a title, the readings, and the line that they are judged by. A rate's limit is no such line."""
    unit, is_rate, _ = (figure.unit or channel.unit).partition("/min")
    line = figure.limit if figure.expected is None else figure.expected
    is_judged = channel.name in (figure.channel, figure.sensor, figure.circuit) and abs(line or 0) < _LARGEST
    try:
        scale, offset = conversion(channel, unit)
    except ColumnError:
        unit, scale, offset, is_judged = channel.unit, 1.0, 0.0, False
    title = f"{channel.name} {unit if channel.unit else ''}".strip()
    return title, y * scale + offset, line if is_judged and not is_rate else None


def clip_charts(clip: Clip, alarm_text: str, figure: Figure) -> tuple[list[Chart], float]:
    """Chart a clip, first the channels that its alarm names. Also returns the seconds drawn. Raises ValueError."""
    rows = clip.rows()
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    steps_s = np.diff(rows[:, 0])
    driven_s = np.append(0, np.minimum(steps_s, _LONGEST_STEP * np.median(steps_s) if len(steps_s) else 0).cumsum())
    x = driven_s / (driven_s[-1] or 1)
    alarm_x = float(np.interp(clip.time, rows[:, 0], x))
    places = {channel.name for channel in POSITION}
    columns = [(channel, y) for channel, y in zip(clip.channels, rows.T[1:], strict=True) if (abs(y) < _LARGEST).any()]
    columns.sort(key=lambda column: (column[0].name in places, column[0].name not in alarm_text))
    charts = []
    for channel, y in columns[:CHANNELS_DRAWN]:
        known = abs(y) < _LARGEST
        title, values, line = _in_alarms_unit(channel, y[known], figure)
        charts.append(chart(title, x[known], values, alarm_x=alarm_x, limit=line))
    return charts, float(driven_s[-1])
