"""An exported methane model on new logs, through the gateway's own pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from edge.monitors.methane.monitor import FoeClassifier, MethaneSpec
from edge.monitors.methane.verdict import FOE_LEVELS
from edge.recordings.recording import LogOptions
from edge.scoring.monitor import LoadedModel
from training.methane import plots
from training.methane.level import ScoredTable
from training.methane.report import add_level, decide_on_foe_level
from training.methane.scoring import MEASURES, Predictions
from training.methane.survey import label, periods_of, read_methane
from training.report import ModelReport
from training.table import Table


def evaluate(model: LoadedModel, logs: Sequence[Path], options: LogOptions) -> ModelReport:
    """Report on `level`, and on `foe_level` if the model has a classifier. Raises RoadwatchError and OSError."""
    spec = cast("MethaneSpec", model.spec)
    table = read_methane(logs, options, spec.channels)
    as_logged = ScoredTable.by_model(model, table)
    report = ModelReport(f"Methane model {spec.name!r}")
    add_level(report, spec.level, table, as_logged)
    if spec.classifier:
        _add_classifier(report, spec.classifier, table, as_logged)
    return report


def _add_classifier(report: ModelReport, classifier: FoeClassifier, table: Table, as_logged: ScoredTable) -> None:
    given = np.array([[verdict.foe_level == level for level in FOE_LEVELS] for verdict in as_logged.verdicts], float)
    answered = given.any(axis=1)
    if not answered.any():
        report.key_figures.append("`foe_level` was not measured: no row holds all of its inputs.")
        return
    labels = label(table.values[answered, 0], classifier.class_cuts_ppm)
    outcome = Predictions(labels, given[answered], periods_of(table.time_s[answered])[0])
    decide_on_foe_level(report, outcome, "On these logs")
    medium_ppm, high_ppm = classifier.class_cuts_ppm
    report.key_figures.append(
        f"`foe_level` is right on {outcome.accuracy:.1%} of {len(labels):,} rows; always giving the commonest class "
        f"scores {outcome.majority_share:.1%}."
    )
    report.heading("foe_level, the paper's classifier")
    report.paragraph(
        f"Rows are model-labelled as in training: medium from {medium_ppm:.3f} ppm of CH4, high from {high_ppm:.3f}."
    )
    report.table(MEASURES[:-1], [outcome.measures()[:-1]])  # Records hold no probabilities, so there is no AUC.
    plots.plot_confusion(report, {"these logs": outcome})
