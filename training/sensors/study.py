"""The report of training. Each part of the logs is scored by a model that was fitted and calibrated without it."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from edge.monitors.sensors.monitor import SensorsSpec
from edge.monitors.sensors.paper import PaperRecipe
from edge.scoring.monitor import LoadedModel
from edge.system.progress import track
from training.report import ModelReport
from training.sensors.fit import Uncalibrated
from training.sensors.history import HealthyHistory
from training.sensors.measurement import Measurement
from training.sensors.partial import incidence_matrix
from training.sensors.report import add_measurement
from training.sensors.trials import FAULTS, LARGE_BIAS, already_settled
from training.sensors.vehicles import each_vehicle, folds
from training.table import Table

Method = Callable[[HealthyHistory], Uncalibrated]


def study(spec: SensorsSpec, history: HealthyHistory, methods: Mapping[str, Method]) -> ModelReport:
    """Report on the first method, which `spec` came from, and set any others beside it."""
    fold, unit = folds(history.rows, history.period_s)
    results = {
        name: Measurement.of(_unseen_drives(history, fold, method), lasting=not index)
        for index, (name, method) in enumerate(methods.items())
    }
    report = ModelReport(f"Sensor-fault model {spec.name!r}")
    report.paragraph(
        f"The logs were split by {unit} into {fold.max() + 1} parts. Each part was scored by a model that was fitted "
        "and calibrated on the others alone. The saved model uses them all."
    )
    add_measurement(report, next(iter(results.values())), f"split by {unit}")
    if len(results) > 1:
        _add_comparison(report, results)
    report.key_figures.append(
        f"Fitted on {len(history.training):,} rows and calibrated on {len(history.calibration):,}. "
        f"Recipe: {spec.describe()['recipe']}."
    )
    if len(results) > 1 or isinstance(spec.recipe, PaperRecipe):
        report.terms["The paper"] = (
            "The published method of partial reduced-rank interval kernel PCA, as `--recipe paper`."
        )
    _add_sensors(report, spec, history)
    if isinstance(spec.recipe, PaperRecipe):
        _add_signatures(report, spec)
    return report


def _unseen_drives(history: HealthyHistory, fold: NDArray[np.intp], method: Method) -> list[tuple[LoadedModel, Table]]:
    drives = []
    for index in track(range(fold.max() + 1), "Leaving out each part of the logs", fold.max() + 1):
        model = already_settled(method(history.of_rows(fold != index)).calibrate().load())
        drives += [(model, table) for table in each_vehicle(history.rows.rows(fold == index))]
    return drives


def _add_comparison(report: ModelReport, results: Mapping[str, Measurement]) -> None:
    columns = [
        [
            f"{result.false_faults():.1f}",
            f"{result.healthy.alarm_rate():.1%}",
            f"{result.trials.isolation(LARGE_BIAS):.0%}",
            *(f"{result.trials.detection(fault):.0%}" for fault in FAULTS),
        ]
        for result in results.values()
    ]
    labels = ["False faults in 100 hours", "False alarms", "Isolated: 25% bias"]
    labels += [f"Detected: {fault.label}" for fault in FAULTS]
    report.heading("The methods side by side")
    report.paragraph("The linear model has the default's rules and limits, without its kernel.")
    report.table(["On the same rows", *results], zip(labels, *columns, strict=True))
    for name, result in list(results.items())[1:]:
        report.key_figures.append(
            f"Beside it, {name}: {result.healthy.alarm_rate().value:.1%} false alarms, "
            f"{result.trials.detection(LARGE_BIAS).value:.0%} of the bias detected, "
            f"{result.trials.isolation(LARGE_BIAS).value:.0%} isolated."
        )


def _add_sensors(report: ModelReport, spec: SensorsSpec, history: HealthyHistory) -> None:
    has_rules = not isinstance(spec.recipe, PaperRecipe)
    report.heading("The sensors")
    report.paragraph(f"Period: {spec.describe()['period']}. Settling: {spec.describe()['settling']}.")
    report.table(
        ["Channel", "Unit", "Mean", "sd", "A fault outside", "Stuck after frames", "Regulated, may wander by"],
        [
            (
                channel.name,
                channel.unit,
                f"{profile.mean:.5g}",
                f"{profile.sd:.3g}",
                f"{profile.lowest:.5g} to {profile.highest:.5g}" if has_rules else "",
                f"{profile.stuck_frames:.0f}" if profile.stuck_frames else "not checked",
                f"{wander:.2g}" if wander else "",
            )
            for channel, profile, wander in zip(spec.channels, spec.profiles, history.wander, strict=True)
        ],
    )


def _add_signatures(report: ModelReport, spec: SensorsSpec) -> None:
    report.heading("The incidence matrix")
    report.paragraph(
        "A fault's signature has a digit for each partial model: 0 where that model leaves the sensor out."
    )
    signatures = ["".join(map(str, column)) for column in incidence_matrix(len(spec.sensors)).T.astype(np.intp)]
    report.table(["Sensor", "Signature"], zip(spec.sensors, signatures, strict=True))
