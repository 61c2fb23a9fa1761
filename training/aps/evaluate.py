"""An exported flag on labelled tables, scored by the gateway's own pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from edge.monitors.aps import ApsSpec
from edge.recordings.recording import LogOptions
from edge.scoring.monitor import LoadedModel
from training.aps.costs import FlaggedRows
from training.aps.examples import Examples
from training.aps.report import add_outcome, add_unknown_rows
from training.report import ModelReport
from training.table import read_table


def evaluate(model: LoadedModel, logs: Sequence[Path], options: LogOptions) -> ModelReport:
    """The tables must be labelled as the training table was. Raises RoadwatchError."""
    spec = cast("ApsSpec", model.spec)
    examples = Examples.of(read_table(logs, options, channels=spec.channels, label=spec.label), spec.positive)
    examples.check_labels(spec.label, spec.positive)
    outcome, unknown = flag_examples(model, examples)

    report = ModelReport(f"Air-pressure fault flag {spec.name!r}", [examples.describe()])
    add_outcome(report, outcome, spec.costs, spec.threshold, "On these tables")
    add_unknown_rows(report, unknown)
    report.key_figures.append("All of this holds only if the model was not trained on these rows.")
    return report


def flag_examples(model: LoadedModel, examples: Examples) -> tuple[FlaggedRows, int]:
    """The gateway's flags, and how many of its verdicts were unknown."""
    verdicts, _ = examples.table.scored_by(model)
    probability = np.array([verdict.probability or 0.0 for verdict in verdicts])
    flagged = np.array([verdict.fault is True for verdict in verdicts])
    unknown = sum(verdict.fault is None for verdict in verdicts)
    return FlaggedRows(examples.faulty, probability, flagged, examples.trucks), unknown
