"""Splitting labelled rows into folds, so that no truck is on both sides of one."""

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from firmware_bridge.errors import RoadwatchError

Flags = NDArray[np.bool_]
Trucks = NDArray[np.intp] | None
"""A number for each row's truck, or None if every row is a different truck."""

FOLDS = 5
_LEAST_ROWS_A_CLASS = 2


def trucks_of(trucks: Trucks, rows: Flags) -> Trucks:
    return None if trucks is None else trucks[rows]


def split_into_folds(faulty: Flags, trucks: Trucks, seed: int, count: int = FOLDS) -> list[Flags]:
    """Return a mask of each fold's training rows. Raises RoadwatchError if one holds too few rows of a class."""
    if trucks is None:
        splits = StratifiedKFold(count, shuffle=True, random_state=seed).split(faulty, faulty)
    else:
        count = int(np.clip(len(np.unique(trucks)), 2, count))
        splits = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(faulty, faulty, trucks)
    folds = [np.isin(np.arange(len(faulty)), seen) for seen, unseen in splits if len(unseen)]
    if any(np.bincount(faulty[seen], minlength=2).min() < _LEAST_ROWS_A_CLASS for seen in folds):
        raise RoadwatchError(
            "Too few trucks to test on one that training did not see: nearly all rows of one class are from a single "
            "truck. Add visits of other trucks."
        )
    return folds
