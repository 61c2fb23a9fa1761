"""Channels that a controller holds still: how long they take to settle, and how far they may wander in health.

Their spread in a few logs is tiny and says little about next week. Everything here is fitted from the logs or is a
share of the reading, so no constant carries a unit.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import median_abs_deviation

from edge.monitors.sensors.pace import power_off_gap_s
from firmware_bridge.frames import Floats

_REGULATED_SPREAD_SHARE = 1e-3
_WANDER_SDS = 0.5
_LEAST_WANDER_SHARE = 2e-4
_CONSTANT_WANDER_SHARE = 5e-3
_FEW_LEVELS = 3
_SETTLED_WANDERS = 8
_SETTLING_MARGIN = 1.25
_ROWS_IN_A_MEDIAN = 15  # Enough that noise does not pass for a transient.


def _level_and_spread(values: Floats) -> tuple[Floats, Floats]:
    return np.median(values, axis=0), median_abs_deviation(values, axis=0, scale="normal")


def _is_regulated(level: Floats, spread: Floats) -> NDArray[np.bool_]:
    return spread < _REGULATED_SPREAD_SHARE * np.abs(level)


def fit_wander(values: Floats) -> Floats:
    """For each column of settled, complete rows, the sd of the offset that it may take on its own. Usually 0."""
    level = np.median(values, axis=0)
    # By the outer percentiles, since a pedal that rests for half of the time is not regulated.
    low, high = np.percentile(values, [2.5, 97.5], axis=0)
    spread = (high - low) / 4
    wander = np.maximum(_WANDER_SDS * spread, _LEAST_WANDER_SHARE * np.abs(level)) * _is_regulated(level, spread)
    for column, readings in enumerate(values.T):
        levels = np.unique(readings)
        if len(levels) == 1:
            wander[column] = _CONSTANT_WANDER_SHARE * (abs(levels[0]) or 1.0)
        elif len(levels) <= _FEW_LEVELS or not spread[column]:  # Its last digit flickers.
            wander[column] = max(wander[column], np.diff(levels).min() / 2)
    return wander


def fit_settling_s(values: Floats, time_s: Floats, usable: NDArray[np.bool_], period_s: float) -> float:
    """How long the regulated columns take to reach their level after a power-on, or 0 if they start there."""
    steps_s = np.diff(time_s)
    starts = np.flatnonzero((steps_s < 0) | (steps_s > power_off_gap_s(period_s))) + 1
    runs = [run for run in np.split(np.arange(len(values)), starts) if usable[run].sum() >= 4 * _ROWS_IN_A_MEDIAN]
    if not runs:
        return 0.0
    late = np.concatenate([run[len(run) // 2 :] for run in runs])
    if not usable[late].any():
        return 0.0
    level, spread = _level_and_spread(values[late[usable[late]]])
    regulated = _is_regulated(level, spread) & (spread > 0)
    band = _SETTLED_WANDERS * np.maximum(_WANDER_SDS * spread, _LEAST_WANDER_SHARE * np.abs(level))
    settled_after_s = []
    for run in runs:
        rows = run[usable[run]]
        chunks = rows[: len(rows) - len(rows) % _ROWS_IN_A_MEDIAN].reshape(-1, _ROWS_IN_A_MEDIAN)
        outside = (np.abs(np.median(values[chunks], axis=1) - level) > band) & regulated
        cold = outside[0] & ~outside[-1]
        if cold.any():
            last_outside = np.flatnonzero(outside[:, cold].any(axis=1))[-1]
            settled_after_s.append(time_s[chunks[last_outside, -1]] - time_s[run[0]])
    return _SETTLING_MARGIN * float(np.median(settled_after_s)) if settled_after_s else 0.0
