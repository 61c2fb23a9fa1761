"""Survey logs, cleaned and labelled as the paper does it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from edge.monitors.methane.level import LevelRule
from edge.monitors.methane.verdict import FOE_LEVELS
from edge.recordings.recording import LogOptions
from firmware_bridge.channels import CH4, LATITUDE, SPEED, find_column, name_key
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Channel, Floats
from training.table import Table, read_table
from training.threads import repeatable_fit

Indices = NDArray[np.intp]

PAPER_ENVIRONMENT = (
    *map(Channel, ("CavityPressure", "CavityTemp", "DasTemp", "EtalonTemp", "WarmBoxTemp", "OutletValve")),
    LATITUDE,
    *map(Channel, ("WS_WIND_LON", "WS_WIND_LAT", "WS_COS_HEADING", "WS_SIN_HEADING")),
    *map(Channel, ("WIND_N", "WIND_E", "WIND_DIR_SDEV")),
    SPEED,
)
MIN_ROWS = 100
_MIN_PAPER_COLUMNS = 3
_MIN_SHARE_OF_ROWS_KEPT = 0.7
_LABEL_DECIMALS = 3  # CH4 is rounded to 1 ppb before it is labelled.
_DAY_S = 86_400
_STRETCHES_OF_ONE_DAY = 9


@dataclass(frozen=True)
class LabelledSurvey:
    table: Table
    """Every row that was read, with CH4 first and then the environment columns."""
    values: Floats
    """These are the table's complete rows with plausible CH4. `labels` and `periods` have an entry for each."""
    labels: Indices
    class_cuts_ppm: tuple[float, float]
    periods: Indices
    """Each row's day, or its stretch of time where there is one day only."""
    spans_days: bool

    @property
    def period_name(self) -> str:
        return "days" if self.spans_days else "stretches"


def read_methane(logs: Sequence[Path], options: LogOptions, channels: Sequence[Channel] | None) -> Table:
    """Read these channels from the logs that hold CH4. Raises RoadwatchError and OSError."""

    def why_unusable(found: Sequence[Channel]) -> str | None:
        return "it has no CH4 column. Name one with --channel CH4=COLUMN" if find_column(CH4, found) is None else None

    return read_table(logs, options, channels=channels, why_unusable=why_unusable)


def read_survey(logs: Sequence[Path], options: LogOptions, seed: int) -> LabelledSurvey:
    """Take the paper's columns, or the logs' own if they have too few of those. Raises RoadwatchError and OSError."""
    table = _with_usable_columns(read_methane(logs, options, (CH4, *PAPER_ENVIRONMENT)))
    if len(table.channels) <= _MIN_PAPER_COLUMNS:
        own = _own_environment(read_methane(logs, options, None))
        table = _with_usable_columns(read_methane(logs, options, (CH4, *own)))
    complete = table.rows(_has_plausible_ch4(table) & np.isfinite(table.values).all(axis=1))
    class_cuts_ppm = fit_class_cuts(complete.values[:, 0], seed)
    labels = label(complete.values[:, 0], class_cuts_ppm)
    return LabelledSurvey(table, complete.values, labels, class_cuts_ppm, *periods_of(complete.time_s))


def fit_class_cuts(ch4_ppm: Floats, seed: int) -> tuple[float, float]:
    """Run k-means on log10 of CH4's ordinal code. Clusters on one axis are bands, so two cuts describe them."""
    seen_ppm, counts = np.unique(ch4_ppm.round(_LABEL_DECIMALS), return_counts=True)
    if len(seen_ppm) < len(FOE_LEVELS):
        raise RoadwatchError(
            "CH4 hardly varies in these logs, so it cannot be parted into low, medium and high. "
            "Train on a real survey, or go without a model: `score` and `run` give the methane level untrained."
        )
    log_codes = np.log10(np.arange(len(seen_ppm)) + 1.0)[:, None]
    with repeatable_fit():
        clusters = KMeans(len(FOE_LEVELS), n_init=10, random_state=seed).fit_predict(log_codes, sample_weight=counts)
    medium_ppm, high_ppm = seen_ppm[np.flatnonzero(np.diff(clusters)) + 1].tolist()
    return medium_ppm, high_ppm


def label(ch4_ppm: Floats, class_cuts_ppm: tuple[float, float]) -> Indices:
    return np.searchsorted(class_cuts_ppm, ch4_ppm.round(_LABEL_DECIMALS), side="right")


def periods_of(time_s: Floats) -> tuple[Indices, bool]:
    """Number each row's day, or its stretch if the logs span about one day or have no times. True means days."""
    if np.isfinite(time_s).all() and np.ptp(time_s) > _DAY_S / 2:  # One drive across midnight is not two days.
        _, periods, rows = np.unique(time_s // _DAY_S, return_inverse=True, return_counts=True)
        if len(time_s) - rows.max() >= MIN_ROWS:
            return periods, True
    return np.arange(len(time_s)) * _STRETCHES_OF_ONE_DAY // len(time_s), False


def _has_plausible_ch4(table: Table) -> NDArray[np.bool_]:
    return table.values[:, 0] >= LevelRule().min_plausible_ppm


def _own_environment(table: Table) -> list[Channel]:
    """Take every column except other methane readings, such as the dry one, and counters, which only tell the time."""
    steps = np.diff(table.values, axis=0)[np.diff(table.log_index) == 0]
    return [
        channel
        for channel, column_steps in zip(table.channels, steps.T, strict=True)
        if not (column_steps > 0).all() and not any(word in name_key(channel.name) for word in ("ch4", "methane"))
    ]


def _with_usable_columns(table: Table) -> Table:
    """Keep CH4, and the columns that vary and leave most rows complete, up to as many as the paper has."""
    values = table.values[_has_plausible_ch4(table)]
    if len(values) < MIN_ROWS:
        raise RoadwatchError(
            f"Too few rows: {len(values)} have a plausible CH4 reading, and training needs {MIN_ROWS}. Give more logs."
        )
    present = np.isfinite(values)
    rows_needed = max(MIN_ROWS, _MIN_SHARE_OF_ROWS_KEPT * len(values))
    kept, complete = [0], present[:, 0]
    for column in (np.argsort(-present[:, 1:].sum(axis=0), kind="stable") + 1).tolist():
        with_column = complete & present[:, column]
        if with_column.sum() >= rows_needed and np.ptp(values[with_column, column]) > 0:
            kept.append(column)
            complete = with_column
        if len(kept) > len(PAPER_ENVIRONMENT):
            break
    return table.columns(sorted(kept))
