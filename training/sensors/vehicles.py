"""Which vehicle each row came from, and splits of the rows that keep a vehicle, or else a trip, whole."""

import numpy as np
from numpy.typing import NDArray

from edge.monitors.sensors.pace import gap_s
from edge.recordings.vehicles import Vehicles
from training.table import Table

_FOLDS, _MOST_FOLDS = 4, 5
_LARGEST_FOLD_SHARE = 0.7


def vehicle_labels(table: Table) -> NDArray[np.str_]:
    """The logs' own ids, and numbers for logs that have none. Clips keep their label, and count as no vehicle."""
    labels, vehicles = table.labels.astype(object), Vehicles()
    unnamed = np.flatnonzero(table.labels == "")
    logs = np.split(unnamed, np.flatnonzero(np.diff(table.log_index[unnamed])) + 1) if len(unnamed) else []
    for rows in sorted(logs, key=lambda rows: np.nan_to_num(table.time_s[rows[0]])):
        first_s, last_s = table.time_s[rows[[0, -1]]].tolist()
        labels[rows] = f"no id {vehicles.start(table.channels, first_s)}"
        vehicles.extend(table.channels, first_s, last_s)
    return labels.astype(str)


def in_driving_order(table: Table) -> Table:
    """Each vehicle's rows together, and its logs by their first times. Clips come last."""
    _, first_rows, log = np.unique(table.log_index, return_index=True, return_inverse=True)
    return table.rows(np.lexsort((table.time_s[first_rows][log], table.labels, table.in_clip)))


def each_vehicle(table: Table) -> list[Table]:
    return [table.rows(table.labels == label) for label in np.unique(table.labels)]


def folds(table: Table, period_s: float | None) -> tuple[NDArray[np.intp], str]:
    """Each row's fold, and what the folds keep whole: "vehicle", "trip" or "stretch".

    Clips of false alarms are in fold -1, which is never left out: a model that has not seen one is sure to alarm on it.
    """
    fold, is_log = np.full(len(table), -1), ~table.in_clip
    if 2 * is_log.sum() < len(table):
        return _folds(table, period_s)
    fold[is_log], unit = _folds(table.rows(is_log), period_s)
    return fold, unit


def _folds(table: Table, period_s: float | None) -> tuple[NDArray[np.intp], str]:
    rows = len(table)
    _, vehicle, sizes = np.unique(table.labels, return_inverse=True, return_counts=True)
    loads, fold_of = np.zeros(min(len(sizes), _MOST_FOLDS)), np.zeros(len(sizes), np.intp)
    for index in np.argsort(-sizes, kind="stable"):
        fold_of[index] = loads.argmin()
        loads[fold_of[index]] += sizes[index]
    if loads.max() <= _LARGEST_FOLD_SHARE * rows:
        return fold_of[vehicle], "vehicle"
    cuts = np.arange(1, _FOLDS) * rows // _FOLDS
    gaps = np.abs(np.diff(table.time_s)) > gap_s(period_s or 0)
    starts = np.flatnonzero(gaps | (np.diff(table.log_index) != 0)) + 1
    nearest = starts[np.abs(starts[:, None] - cuts).argmin(axis=0)] if len(starts) else 0 * cuts
    by_trip = (np.abs(nearest - cuts) < rows / (3 * _FOLDS)).all()
    return (nearest if by_trip else cuts).searchsorted(np.arange(rows), side="right"), "trip" if by_trip else "stretch"
