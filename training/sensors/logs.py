"""Reading sensor columns from logs, with the rows that are known to be unhealthy marked."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge.recordings.recording import LogOptions
from edge.scoring.facts import USUAL_NORMAL_STATUS
from firmware_bridge.channels import find_columns
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Channel
from training.sensors.columns import choose_sensors
from training.sensors.history import MIN_ROWS, check_rows, usual_period_s
from training.sensors.vehicles import vehicle_labels
from training.table import Table, read_table

_STRETCHES, _ROWS_A_STRETCH = 10, 24_000
"""Each stretch is long enough for a vehicle's baseline, and for some hours after it."""
_USEFUL_PERIOD_S = 1.0

log = logging.getLogger(__name__)


def read_sensors(
    paths: Sequence[Path],
    options: LogOptions,
    channels: Sequence[Channel] | None,
    *,
    period_s: float | None = None,
    is_whole: bool = False,
) -> Table:
    """Read `channels`, or the columns that look like sensors. Each row's label is its vehicle.

    `flagged` marks an abnormal instrument status and a journal's frames that alarmed, and vast logs give only an
    excerpt. With `is_whole`, as for an evaluation, those frames count and every row is read.
    Raises RoadwatchError and OSError.
    """
    normal_status = USUAL_NORMAL_STATUS | options.facts.normal_status
    status_channels = list(map(Channel, normal_status))

    def why_unusable(found: Sequence[Channel]) -> str | None:
        located = find_columns(channels or (), found)
        absent = [channel.name for channel, at in zip(channels or (), located, strict=True) if at is None]
        return f"it has no column {', '.join(absent[:5])}" if 2 * len(absent) >= len(located) else None

    if channels is None:
        table = excerpt(read_table(paths, options, label_by_vehicle=True))
        check_rows(len(table), MIN_ROWS, "training")
        sensors = choose_sensors(table)
    else:
        if len(set(channels)) < len(channels):
            raise RoadwatchError("--columns names a column twice. Name each once.")
        table = read_table(
            paths,
            options,
            channels=[*channels, *status_channels],
            label_by_vehicle=True,
            why_unusable=why_unusable,
            period_s=period_s,
        )
        table = table if is_whole else excerpt(table)
        sensors = table.columns(range(len(channels)))

    unhealthy = table.flagged & (not is_whole)
    if alarmed := int(unhealthy.sum()):
        log.info(f"Left out {alarmed:,} frames on which a monitor raised an alarm, so the report understates alarms.")
    status_columns = find_columns(status_channels, table.channels)
    for (name, normal), column in zip(normal_status.items(), status_columns, strict=True):
        if column is None:
            continue
        rows = ~np.isnan(table.values[:, column]) & ~np.isin(table.values[:, column], normal)
        if 2 * rows.sum() > len(rows) and name not in options.facts.normal_status:
            log.info(f"{name} is seldom {normal[0]}, so it is not used. Give its healthy values with --normal-status.")
        elif rows.any():
            log.info(f"Left out {rows.sum():,} rows on which {name} is not {' or '.join(map(str, normal))}.")
            unhealthy |= rows
    return replace(sensors, flagged=unhealthy, labels=vehicle_labels(table))


def excerpt(table: Table) -> Table:
    """Thin fast logs, and then take whole stretches from across the vehicles. All clips are kept.

    A model holds a few thousand figures, which more rows do not improve.
    """
    if len(table) <= (most_rows := _STRETCHES * _ROWS_A_STRETCH):
        return table
    stride = int(np.clip(_USEFUL_PERIOD_S / (usual_period_s(table.time_s) or np.inf), 1, -(-len(table) // most_rows)))
    rows = np.arange(0, len(table), stride)
    logs = rows[~table.in_clip[rows]]
    if len(logs) > most_rows:
        logs = logs[np.argsort(table.labels[logs], kind="stable")]
        starts = np.linspace(0, len(logs) - _ROWS_A_STRETCH, _STRETCHES).astype(int)
        rows = np.union1d(logs[starts[:, None] + np.arange(_ROWS_A_STRETCH)], rows[table.in_clip[rows]])
    log.info(f"Took {len(rows):,} of the {len(table):,} rows, from across the vehicles and their logs.")
    return table.rows(rows)


def pair_bounds(table: Table, low_suffix: str, high_suffix: str) -> tuple[Table, tuple[str, ...]]:
    """Put each variable's lower and upper bound side by side, and name the variables. Raises RoadwatchError."""
    columns = {channel.name: column for column, channel in enumerate(table.channels)}
    stems = (name.removesuffix(low_suffix) for name in columns if name.endswith(low_suffix))
    variables = tuple(stem for stem in stems if stem + high_suffix in columns)
    if not variables:
        raise RoadwatchError(
            f"No two columns are named like A{low_suffix} and A{high_suffix}. Give their endings with --bounds."
        )
    paired = table.columns([columns[name + suffix] for name in variables for suffix in (low_suffix, high_suffix)])
    crossed = (paired.values[:, 0::2] > paired.values[:, 1::2]).any(axis=0)
    if crossed.any():
        name = variables[crossed.argmax()]
        raise RoadwatchError(f"{name}{low_suffix} is above {name}{high_suffix}. Give --bounds the lower ending first.")
    return paired, variables
