"""A fair excerpt of a fleet's logs. A model holds a few thousand figures, which more rows do not improve."""

import logging

import numpy as np

from training.sensors.history import usual_period_s
from training.table import Table

_STRETCHES, _ROWS_A_STRETCH = 10, 24_000
"""Each stretch is long enough for a vehicle's baseline, and for some hours after it."""
_USEFUL_PERIOD_S = 1.0

log = logging.getLogger(__name__)


def excerpt(table: Table) -> Table:
    """Fast logs are thinned, and then whole stretches are taken from across the vehicles. All clips are kept."""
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
