"""All that is measured of a model on drives that it has not seen. `train` and `evaluate` both report this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.stats import chi2

from edge.monitors.sensors.monitor import SensorsSpec
from edge.scoring.monitor import LoadedModel
from training.intervals import Estimate
from training.sensors.history import driven_s, judged_rows
from training.sensors.lasting import Smallest, smallest_faults
from training.sensors.trials import Run, Trials, inject, run, spread_sensors, spread_windows
from training.table import Table

_MOST_SENSORS_TRIED = 24
_MOST_WINDOWS = 12
_WINDOWS_TIMES_SENSORS = 96  # This cap limits the time that the trials take.


@dataclass(frozen=True)
class Measurement:
    spec: SensorsSpec
    healthy: Run
    hours: float
    """The hours count driving alone, without the gaps in the logs."""
    frame_s: float
    """The mean time between judged frames."""
    vehicles: int
    trials: Trials
    smallest: Sequence[Smallest]

    @classmethod
    def of(cls, drives: Sequence[tuple[LoadedModel, Table]], *, lasting: bool = True) -> "Measurement":
        """Measure each model on its drive, which is one vehicle's with its own baseline. Flagged rows do not count."""
        runs = [run(model, table).without(table.flagged) for model, table in drives]
        usable = [(model, _usable(model, table, healthy)) for (model, table), healthy in zip(drives, runs, strict=True)]
        usable.sort(key=lambda drive: len(drive[1]))
        model, longest = usable[-1]
        spec = cast("SensorsSpec", model.spec)
        sensors = spread_sensors(spec, _MOST_SENSORS_TRIED)
        starts, length = spread_windows(len(longest), min(_MOST_WINDOWS, _WINDOWS_TIMES_SENSORS // len(sensors)))
        long_enough = [drive for drive in usable if 4 * len(drive[1]) >= len(longest)]
        return cls(
            spec,
            Run.joined(runs),
            sum(driven_s(table, spec.period_s) for _, table in drives) / 3600,
            driven_s(longest, spec.period_s) / len(longest),
            len({table.labels[0] for _, table in drives}),
            inject(model, longest, starts, length, most_sensors=len(sensors)),
            smallest_faults(long_enough, sensors) if lasting and spec.relations else (),
        )

    def false_faults(self) -> Estimate:
        """The false faults in each 100 hours, with the exact interval of a Poisson count."""
        count = self.healthy.faults_raised
        low, high = chi2.ppf(0.025, 2 * count) / 2 if count else 0.0, chi2.ppf(0.975, 2 * count + 2) / 2
        return Estimate(*(100 * faults / self.hours for faults in (count, low, high)))


def _usable(model: LoadedModel, table: Table, healthy: Run) -> Table:
    spec = cast("SensorsSpec", model.spec)
    judged = judged_rows(table, spec.period_s, spec.settling) & ~np.isnan(healthy.q)
    return table.rows(judged) if judged.sum() > 1 else table
