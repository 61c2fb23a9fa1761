"""From logs to the healthy rows that a model is fitted and calibrated on."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edge.monitors.sensors.pace import FrameGate, Settling, gap_s
from edge.recordings.replay import MAX_GAP_BETWEEN_FILES_S
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Floats
from training.sensors.regulation import fit_settling, fit_wander, unseen_drift
from training.sensors.vehicles import in_driving_order
from training.table import Table, stack

MIN_ROWS = 40
MAX_SENSORS = 256
CALIBRATION_SHARE = 0.3
_MIN_SETTLED_CALIBRATION_ROWS = 1000

log = logging.getLogger(__name__)


@dataclass
class HealthyHistory:
    """Complete, healthy, settled rows, at the rate at which the gateway will judge them."""

    training: Table
    calibration: Table
    moved_rows: int
    """How many of the first calibration rows came from the end of the training logs."""
    period_s: float | None
    settling: Settling
    wander: Floats
    """The sd of the offset that each channel may take in health. It is 0 unless the channel is regulated or steady."""

    def __post_init__(self) -> None:
        # A channel may move only in the calibration rows, and the fit needs a spread.
        still = (np.ptp(self.training.values, axis=0) == 0) & (self.wander == 0)
        if still.any():
            self.wander = np.where(still, fit_wander(self.training.values), self.wander)

    @cached_property
    def rows(self) -> Table:
        """The training and calibration rows together, in the order in which they were driven."""
        return in_driving_order(stack([self.training, self.calibration]))

    def of_rows(self, which: NDArray[np.bool_]) -> "HealthyHistory":
        """Return the history that the logs would have given if they had held only the chosen ones of `rows`."""
        training, calibration = _split(self.rows.rows(which))
        return HealthyHistory(training, calibration, len(calibration), self.period_s, self.settling, self.wander)


def judged_rows(table: Table, period_s: float | None, settling: Settling) -> NDArray[np.bool_]:
    """The rows that a gateway would neither thin away nor spend settling."""
    steps_s = np.diff(table.time_s, prepend=np.nan)
    new_log = np.diff(table.log_index, prepend=table.log_index[:1]) != 0
    # `score` starts afresh at a log that does not carry on from the one before.
    fresh_starts = new_log & ~((steps_s > 0) & (steps_s <= MAX_GAP_BETWEEN_FILES_S))
    pace, judged = FrameGate(period_s, settling), []
    for now_s, frame, is_fresh_start in zip(table.time_s.tolist(), table.values, fresh_starts.tolist(), strict=True):
        if is_fresh_start:
            pace = FrameGate(period_s, settling)
        judged.append(pace.is_due(None if math.isnan(now_s) else now_s, frame.tolist()) and not pace.settling)
    return np.array(judged, dtype=np.bool_)


def prepare(training: Table, calibration: Table | None) -> HealthyHistory:
    """Leave out incomplete, flagged and unsettled rows, and say how many. Raises RoadwatchError."""
    _check_columns(training)
    if calibration is not None:  # Each set of logs was numbered from 0.
        calibration = replace(calibration, log_index=calibration.log_index + training.log_index.max() + 1)
    tables = [in_driving_order(table) for table in (training, calibration) if table is not None]
    period_s = usual_period_s(tables[0].time_s)
    usable = [_usable_rows(table) for table in tables]
    settling = Settling()
    if period_s:
        values, time_s = (np.concatenate([getattr(table, name) for table in tables]) for name in ("values", "time_s"))
        settling = fit_settling(values, time_s, np.concatenate(usable), period_s)
    given, *others = (
        table.rows(rows & judged_rows(table, period_s, settling)) for table, rows in zip(tables, usable, strict=True)
    )
    if settling.seconds:
        log.info(f"Regulated channels take {settling.seconds:.0f} s to settle after power-on. Those rows are left out.")
    check_rows(len(given), MIN_ROWS, "training")
    wander = fit_wander(given.values)
    if period_s:
        wander = np.hypot(wander, unseen_drift(given.values, period_s * sum(map(len, tables))))
    if others and not (settling.seconds and len(others[0]) < _MIN_SETTLED_CALIBRATION_ROWS):
        check_rows(len(others[0]), round(CALIBRATION_SHARE * MIN_ROWS), "calibration")
        return HealthyHistory(given, others[0], 0, period_s, settling, wander)

    head, tail = _split(given)
    if others:
        log.info(f"Only {len(others[0]):,} calibration rows are settled, so the last training rows join them.")
    return HealthyHistory(head, stack([tail, *others]), len(tail), period_s, settling, wander)


def _split(table: Table) -> tuple[Table, Table]:
    cut = len(table) - round(CALIBRATION_SHARE * len(table))
    return table.rows(slice(cut)), table.rows(slice(cut, None))


def _check_columns(table: Table) -> None:
    names = ", ".join(channel.name for channel in table.channels) or "none"
    if len(table.channels) < 2:
        raise RoadwatchError(
            f"A sensor model compares two or more sensors, and the logs give {names}. Name them with --columns."
        )
    if len(table.channels) > MAX_SENSORS:
        raise RoadwatchError(
            f"{len(table.channels)} columns are too many for one sensor model. Name at most {MAX_SENSORS} with "
            "--columns, and train a model for each group, with its own --name."
        )
    if empty := [c.name for c, values in zip(table.channels, table.values.T, strict=True) if np.isnan(values).all()]:
        raise RoadwatchError(f"The logs hold no numbers under {', '.join(empty)}. Check the names in --columns.")


def check_rows(rows: int, needed: int, purpose: str) -> None:
    if rows < needed:
        raise RoadwatchError(
            f"Too few rows: the {purpose} logs hold {rows} usable rows, and at least {needed} are needed. "
            "A row counts if it is healthy and has every sensor. Give longer logs: thousands of rows are best."
        )


def usual_period_s(time_s: Floats) -> float | None:
    """The median step in time, or None if most rows have no time or repeat the one before."""
    steps_s = np.diff(time_s)
    steps_s = steps_s[steps_s >= 0]
    return (float(np.median(steps_s)) or None) if 2 * len(steps_s) > len(time_s) else None


def driven_s(table: Table, period_s: float | None) -> float:
    """The time that the rows cover, without the gaps. Rows with no times count a second each."""
    steps_s, period_s = np.diff(table.time_s, prepend=np.nan), period_s or 1.0
    return float(np.where((steps_s >= 0) & (steps_s <= gap_s(period_s)), steps_s, period_s).sum())


def _usable_rows(table: Table) -> NDArray[np.bool_]:
    complete = ~np.isnan(table.values).any(axis=1)
    if incomplete := int((~complete & ~table.flagged).sum()):
        log.info(f"Rows left out for a missing sensor: {incomplete:,}.")
    return np.asarray(complete & ~table.flagged)
