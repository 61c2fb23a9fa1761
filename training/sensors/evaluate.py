"""`roadwatch evaluate` for a sensor model: false faults on healthy logs, and detection of faults injected into them."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from edge.monitors.sensors.monitor import SensorsSpec
from edge.recordings.recording import LogOptions
from edge.scoring.monitor import LoadedModel
from firmware_bridge.errors import RoadwatchError
from training.report import ModelReport
from training.sensors.history import MIN_ROWS, judged_rows
from training.sensors.logs import read_sensors
from training.sensors.measurement import Measurement
from training.sensors.report import add_measurement
from training.sensors.vehicles import each_vehicle, in_driving_order


def evaluate(model: LoadedModel, logs: Sequence[Path], options: LogOptions) -> ModelReport:
    """Report on logs that are taken to be healthy. Raises RoadwatchError and OSError."""
    spec = cast("SensorsSpec", model.spec)
    # Frames that alarmed on the vehicle are kept, since they are the false alarms that are to be counted.
    table = in_driving_order(read_sensors(logs, options, spec.channels, period_s=spec.period_s, is_whole=True))
    readable = 2 * np.isnan(table.values).sum(axis=1) <= len(spec.channels)
    usable = int((judged_rows(table, spec.period_s, spec.settling) & readable & ~table.flagged).sum())
    if usable < MIN_ROWS:
        raise RoadwatchError(
            f"Too few rows: {usable} are settled, healthy and have most sensors, and at least {MIN_ROWS} are "
            "needed. Give longer logs."
        )
    report = ModelReport(f"Sensor-fault model {spec.name!r} on {len(table):,} rows, taken to be healthy")
    add_measurement(report, Measurement.of([(model, vehicle) for vehicle in each_vehicle(table)]))
    return report
