"""Which columns of a log are sensors: first by name, then by how each behaves, then by what the others say of it."""

import logging
import re

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

from firmware_bridge.channels import POSITION, SPEED, find_columns
from firmware_bridge.frames import Channel, Floats
from training.columns import log_columns
from training.ids import names_an_id, spellings_in_words
from training.rows import blocks_of, subsample
from training.sensors.history import MAX_SENSORS, usual_period_s
from training.sensors.regulation import is_regulated, is_steady
from training.table import Table
from training.threads import repeatable_fit

ANALYSER_HEALTH = tuple(map(Channel, ("CavityPressure", "CavityTemp", "EtalonTemp", "WarmBoxTemp")))
"""What a Picarro analyser says about itself. Its other columns follow the air and the road."""

_COUNTERS, _CODES, _POSITION = "time, ids or counters", "status codes and labels", "position"
_SLOW = "slow readings of the weather or of warming up"
_NOT_SENSORS = {
    _COUNTERS: (
        r"\b(nanoseconds|frac days|frac hrs|julian|epoch|timestamp|ndx|idx|seq|sequence)\b"
        r"|\b(counter|count|odometer|odo|mileage|uptime|run ?time|elapsed|since|hours|warm ?ups|number of)\b"
        r"|^(unit|run|lap|cycle|day|week) ?(id|no|nr|num|number|index)?$|^(trip|total) (distance|time|fuel)"
        r"|^(sys ?time|time|date|year|month|weekday|hour|minute|seconds?|index|frame|sample|no|distance)$"
    ),
    _CODES: (
        r"\b(status|flags?|diag|chk|crc|checksum|species|mpv ?position|label|class|fault|failure|dtcs?|codes?|mil)\b"
        r"|^(solenoid valves|miu valve|mode|state|pid)$|\bgear$"
    ),
    "the spread of another column": r" (sd|sdev|std)$",
    _POSITION: r"^gps|^(heading|bearing|course|hdop|satellites)$|\b(latitude|longt?itude|altitude|elevation)\b",
    _SLOW: r"\b(ambient|outside|oat|baro|barometric|atmospheric|fuel level|tank level)\b",
    "a controller's corrections, which differ from one healthy vehicle to the next": r"\b(trim|[sl]tft\d?)\b",
}
"""Each reason has a pattern, which is matched against a column's name in lower-case words."""

_COUNTER_STEP_SPREAD = 0.01
_ONE_WAY_SHARE = 0.97
_MOST_CODES = 8
_LEAST_RELATED = 3
_SLOW_LAG_S = 30.0
_SLOW_SHARE_OF_VARIANCE = 0.05
_MANY_LEVELS = 20
_LEAST_EXPLAINED_SHARE = 0.35
_SMOOTHING_S = 5.0
_LEAST_ROWS, _MOST_ROWS = 200, 3000

log = logging.getLogger(__name__)


def choose_sensors(table: Table) -> Table:
    """Choose the columns to model when the user names none, and log why the others are left out."""
    health = [column for column in find_columns(ANALYSER_HEALTH, table.channels) if column is not None]
    if len(health) == len(ANALYSER_HEALTH):
        log.info("This is an analyser's log, so the model watches its own health. Name other columns with --columns.")
        log_columns(ANALYSER_HEALTH, {})
        return table.columns(health)
    positions = find_columns([channel for channel in POSITION if channel != SPEED], table.channels)
    reasons = [
        _POSITION if column in positions else _why_not_by_name(channel) or _why_not_by_values(table, column)
        for column, channel in enumerate(table.channels)
    ]
    for reason, find in ((_SLOW, _slow_columns), ("what the other columns cannot predict", _unrelated_columns)):
        kept = [column for column, why in enumerate(reasons) if not why]
        if _LEAST_RELATED < len(kept) <= MAX_SENSORS:
            doubtful = find(table.columns(kept))
            if len(kept) - len(doubtful) >= _LEAST_RELATED:  # If too few would remain, all are kept.
                for index in doubtful:
                    reasons[kept[index]] = reason
    sensors = table.columns([column for column, why in enumerate(reasons) if not why])
    log_columns(sensors.channels, {channel: why for channel, why in zip(table.channels, reasons, strict=True) if why})
    return sensors


def _why_not_by_name(channel: Channel) -> str | None:
    if names_an_id(channel):
        return _COUNTERS
    for words in spellings_in_words(channel.name):
        for reason, pattern in _NOT_SENSORS.items():
            if re.search(pattern, words):
                return reason
    return None


def _why_not_by_values(table: Table, column: int) -> str | None:
    present = ~np.isnan(table.values[:, column])
    if 2 * present.sum() <= len(table):
        return "text or mostly empty"
    values, time_s = table.values[present, column], table.time_s[present]
    levels = np.unique(values)
    if len(levels) == 1:
        return "never changing"
    if _is_counter(values, time_s):
        return "hardly ever falling, like counters"
    if len(levels) <= _MOST_CODES and (levels == levels.round()).all():
        return "codes, switches or readings of very few values"
    return None


def _is_counter(values: Floats, time_s: Floats) -> bool:
    """Whether a column hardly ever falls, or nearly always rises by the same amount for each row or each second."""
    steps, steps_s = np.diff(values), np.diff(time_s)
    if (steps > 0).sum() >= _ONE_WAY_SHARE * np.count_nonzero(steps):
        return True
    for rises in (steps, steps[steps_s > 0] / steps_s[steps_s > 0]):
        usual = np.median(rises) if len(rises) else 0
        if usual > 0 and np.mean(np.abs(rises - usual) <= _COUNTER_STEP_SPREAD * usual) > 0.9:
            return True
    return False


def _slow_columns(table: Table) -> list[int]:
    """Find slow columns. Logs hold few independent readings of them, so another season would look like a fault."""
    lag = max(round(_SLOW_LAG_S / (usual_period_s(table.time_s) or np.inf)), 1)
    slow = []
    for column, values in enumerate(_present(table)):
        steps = values[lag:] - values[:-lag]
        if len(steps) > lag > 1 and not (len(np.unique(values)) >= _MANY_LEVELS and is_regulated(values[:, None])[0]):
            usual = np.sort(steps**2)[: round(0.95 * len(steps))].mean()  # The top 5% are jumps between trips.
            slow += [column] if usual < _SLOW_SHARE_OF_VARIANCE * values.var() else []
    return slow


def _unrelated_columns(table: Table) -> list[int]:
    """Find the columns that the others cannot predict. A steady reading is kept, as its own level predicts it."""
    values = np.where(np.isnan(table.values), np.nanmedian(table.values, axis=0), table.values)
    frames = max(min(round(_SMOOTHING_S / (usual_period_s(table.time_s) or np.inf)), len(values) // _LEAST_ROWS), 1)
    means = subsample(blocks_of(values, frames).mean(axis=1), _MOST_ROWS)
    means = (means - means.mean(axis=0)) / (means.std(axis=0) + np.finfo(float).tiny)
    return [
        column
        for column, readings in enumerate(_present(table))
        if not is_steady(readings) and not _is_predictable(np.delete(means, column, axis=1), means[:, column])
    ]


def _is_predictable(others: Floats, target: Floats) -> bool:
    """Whether the other columns predict the target on stretches of the logs that the predictor was not fitted on."""
    trees = HistGradientBoostingRegressor(learning_rate=0.2, max_iter=25, max_leaf_nodes=12, max_bins=63)
    with repeatable_fit():
        errors = (cross_val_predict(model, others, target, cv=KFold(3)) - target for model in (Ridge(10), trees))
        return any(np.mean(error**2) < 1 - _LEAST_EXPLAINED_SHARE for error in errors)


def _present(table: Table) -> list[Floats]:
    return [values[~np.isnan(values)] for values in table.values.T]
