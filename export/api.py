"""The workstation's public Python API: bring a model of your own. It needs the `train` extra."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge.monitors.aps import Costs
from edge.recordings.recording import LogOptions
from export.graphs.classifiers.estimators import Estimator
from export.models.aps.own_model import import_classifier
from export.models.folder import check_replaceable
from export.models.train import checked_name
from firmware_bridge.errors import RoadwatchError
from training.aps.costs import MAX_COST
from training.aps.examples import ColumnRoles, read_examples

__all__ = ["Imported", "RoadwatchError", "import_aps"]


@dataclass(frozen=True)
class Imported:
    threshold: float
    columns: tuple[str, ...]
    """The columns are in the order in which the model reads them."""
    summary: str
    """The summary says whether to deploy the model and why, as the command prints it."""


def import_aps(
    model: Any,
    table: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    label: str = "class",
    positive: str | int = "pos",
    check_cost: float = 10,
    miss_cost: float = 500,
    fault_rate: float | None = None,
    exclude: Sequence[str] = (),
    group: str | None = None,
    name: str = "aps",
) -> Imported:
    """`roadwatch import aps`, for a fitted scikit-learn classifier or pipeline, or a LightGBM or XGBoost model.

    Raises RoadwatchError and OSError, and then writes nothing.
    """
    folder, name = Path(output), checked_name(name)
    check_replaceable(folder)
    costs = _checked_costs(float(check_cost), float(miss_cost), None if fault_rate is None else float(fault_rate))
    excluded = [exclude] if isinstance(exclude, str) else exclude
    roles = ColumnRoles(label=label, positive=str(positive), exclude=excluded, group=group)
    classifier = Estimator(model)
    examples = read_examples([Path(table)], LogOptions(), **roles)
    spec, report = import_classifier(classifier, examples, folder, name=name, costs=costs, roles=roles)
    return Imported(spec.threshold, tuple(channel.name for channel in spec.channels), report.summary())


def _checked_costs(check: float, miss: float, fault_rate: float | None) -> Costs:
    if not (0 < check <= MAX_COST and 0 < miss <= MAX_COST):
        raise RoadwatchError(f"Costs must be over 0 and at most {MAX_COST:g}. They are {check:g} and {miss:g}.")
    if fault_rate is not None and not 0 < fault_rate < 1:
        raise RoadwatchError(f"A fault rate must be between 0 and 1. It is {fault_rate:g}.")
    return Costs(check, miss, fault_rate)
