"""Channels that a controller holds still: how long they take to settle, and how far they may wander in health.

Their spread in a few logs is tiny and says little about next week. Everything here is fitted from the logs or is a
share of the reading, so no constant carries a unit.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm

from edge.monitors.sensors.pace import Settling, WarmUp, gap_s
from firmware_bridge.frames import Floats

_REGULATED_SPREAD_SHARE = 1e-3
_SLOW_REGULATED_SPREAD_SHARE = 5e-3
_SLOW_STEP_SHARE_OF_SPREAD = 0.02
_STEADY_SHARE_OF_LEVEL = 0.05
_DRIFT_SHOWS_IN_S, _DRIFT_PARTS = 3600.0, 4
_WANDER_SDS = 0.75
_LEAST_WANDER_SHARE = 3e-4
_CONSTANT_WANDER_SHARE = 5e-3
_FEW_LEVELS = 3
_COLD_WANDERS = 5.0
_LEAST_WARM_UP_BANDS = 3.0
_SETTLING_PERCENTILE = 95  # This takes the longest warm-up, unless there are dozens.
_LEAST_USABLE_SHARE = 0.7
_ROWS_IN_A_MEDIAN = 15  # A median of this many rows keeps noise from passing for a transient.


def _robust_sd(values: Floats, tail_percent: float) -> Floats:
    """The sd of a normal distribution that has these columns' outer percentiles."""
    low, high = np.percentile(values, [tail_percent, 100 - tail_percent], axis=0)
    return np.asarray((high - low) / (2 * norm.isf(tail_percent / 100)))


def is_regulated(values: Floats) -> NDArray[np.bool_]:
    """Whether each column's spread is tiny beside its level. The rows must be complete."""
    spread = _robust_sd(values, 2.5)  # Quartiles would call a pedal regulated if it rests for half of the time.
    # The logs hold few independent readings of a slow channel, so it qualifies more easily.
    share = np.where(_is_slow(values, spread), _SLOW_REGULATED_SPREAD_SHARE, _REGULATED_SPREAD_SHARE)
    return np.asarray(spread < share * np.abs(np.median(values, axis=0)))


def is_steady(values: Floats) -> NDArray[np.bool_]:
    """Whether each column stays near its level, as in a machine that runs at one speed."""
    return np.asarray(values.std(axis=0) < _STEADY_SHARE_OF_LEVEL * np.abs(values.mean(axis=0)))


def unseen_drift(values: Floats, logged_s: float) -> Floats:
    """Return the sd by which each steady column may drift in health, beyond what short logs can show.

    Its slow part is taken for a random walk, which spreads with the root of time.
    """
    means = np.array([part.mean(axis=0) for part in np.array_split(values, _DRIFT_PARTS)])
    return np.asarray(is_steady(values) * means.std(axis=0) * np.sqrt(max(_DRIFT_SHOWS_IN_S / logged_s - 1, 0)))


def _is_slow(values: Floats, spread: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.abs(np.diff(values, axis=0)).mean(axis=0) < _SLOW_STEP_SHARE_OF_SPREAD * spread)


def fit_wander(values: Floats) -> Floats:
    """Return the sd of the offset that each column may take in health, usually 0. Rows must be settled and complete."""
    level, spread = np.median(values, axis=0), _robust_sd(values, 2.5)
    slow, regulated = _is_slow(values, spread), is_regulated(values)
    # A fast channel's rare extremes count too: a rough road shakes a cavity's pressure in bursts.
    usual = np.where(slow, spread, np.maximum(spread, _robust_sd(values, 0.1)))
    wander = np.where(regulated, np.maximum(_WANDER_SDS * usual, _LEAST_WANDER_SHARE * np.abs(level)), 0.0)
    for column, readings in enumerate(values.T):
        levels = np.unique(readings)
        if len(levels) == 1:
            wander[column] = _CONSTANT_WANDER_SHARE * (abs(levels[0]) or 1.0)
        elif len(levels) <= _FEW_LEVELS or not spread[column]:  # Only the last digit flickers.
            wander[column] = max(wander[column], np.diff(levels).min() / 2)
    return wander


def fit_settling(values: Floats, time_s: Floats, usable: NDArray[np.bool_], period_s: float) -> Settling:
    """How long the regulated columns take to reach their level after a power-on, if they do not start there."""
    steps_s = np.diff(time_s)
    starts = np.flatnonzero((steps_s < 0) | (steps_s > gap_s(period_s))) + 1
    runs = np.split(np.arange(len(values)), starts)
    # A warm-up during which the instrument complained is no guide to a normal one.
    runs = [run for run in runs if usable[run].sum() >= max(4 * _ROWS_IN_A_MEDIAN, _LEAST_USABLE_SHARE * len(run))]
    age_s = np.full(len(values), np.nan)
    for run in runs:
        age_s[run] = time_s[run] - time_s[run[0]]
    age_s[~usable] = np.nan
    if np.isnan(age_s).all():
        return Settling()
    settled = values[age_s >= np.nanmedian(age_s)]
    level, band = np.median(settled, axis=0), _COLD_WANDERS * fit_wander(settled)
    regulated = band > 0
    settled_after_s = []
    for run in runs:
        rows = run[usable[run]]
        chunks = rows[: len(rows) - len(rows) % _ROWS_IN_A_MEDIAN].reshape(-1, _ROWS_IN_A_MEDIAN)
        distance = np.abs(np.median(values[chunks], axis=1) - level)
        cold = regulated & (distance > band)
        # A warm engine's temperatures creep, and so start a little way off their level too.
        warming = cold[0] & ~cold[-1] & (distance[0] > _LEAST_WARM_UP_BANDS * band)
        if warming.any():
            last_cold = np.flatnonzero(cold[:, warming].any(axis=1))[-1]
            settled_after_s.append(age_s[chunks[last_cold, -1]])
    seconds = float(np.percentile(settled_after_s or [0], _SETTLING_PERCENTILE, method="higher"))
    if not 0 < seconds <= np.nanmax(age_s) / 5:  # A longer warm-up cannot be told from a drift.
        return Settling()
    columns = np.flatnonzero(regulated).tolist()
    return Settling(seconds, tuple(WarmUp(column, float(level[column]), float(band[column])) for column in columns))
