"""Fitting and calibrating a sensor model under either recipe."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edge.monitors.sensors.decisions import ResidualRecipe
from edge.monitors.sensors.monitor import GRAPH_NAME, SensorsSpec
from edge.monitors.sensors.paper import PaperRecipe
from edge.monitors.sensors.relations import RELATIONS_GRAPH
from edge.scoring.monitor import LoadedModel
from edge.scoring.runtime import Array, Graph
from firmware_bridge.frames import Floats
from training.sensors.history import HealthyHistory
from training.sensors.kpca import KernelModel, LinearModel, Residuals
from training.sensors.mixture import Mixture
from training.sensors.partial import Intervals, PartialModels, PartialScorer
from training.sensors.profiles import fit_profiles
from training.sensors.residual import ResidualScorer, alarm_share, calibrate_residuals
from training.sensors.tolerances import fit_relations

_FILL_RIDGE = 0.01
_MAX_TRAINING_ALARMS = 0.015
_ROWS_AT_ONE_OFFSET = 100
_LEAST_OFFSETS = 200


class _Unconverted(Graph):
    """A trained model in the place of its graph, so that the gateway's monitor can run it."""

    def __init__(self, outputs: Callable[[Floats], Floats]) -> None:
        self._outputs = outputs

    def run(self, rows: Array) -> Array:
        return self._outputs(rows)


@dataclass(frozen=True)
class Calibrated:
    spec: SensorsSpec
    scorer: ResidualScorer | PartialScorer
    mixture: Mixture | None

    def load(self) -> LoadedModel:
        graphs = {GRAPH_NAME: _Unconverted(self.scorer.outputs)}
        if self.mixture:
            graphs[RELATIONS_GRAPH] = _Unconverted(self.mixture.outputs)
        return LoadedModel(self.spec, graphs)


@dataclass(frozen=True)
class Uncalibrated:
    """A model without its limits."""

    history: HealthyHistory
    model: Residuals | PartialModels
    seed: int
    variables: tuple[str, ...] = ()

    def calibrate(self, name: str = "sensors") -> Calibrated:
        """Set the limits from the calibration rows. The paper's recipe sets its limits from the training rows."""
        history, healthy = self.history, self.history.calibration.values
        fitted = _training_values(history, self.seed)
        scorer: ResidualScorer | PartialScorer
        recipe: ResidualRecipe | PaperRecipe
        if isinstance(self.model, PartialModels):
            scorer = PartialScorer.calibrate(self.model, fitted)
            recipe = PaperRecipe(self.variables, str(self.model.intervals), len(self.model.basis))
            q_limit = float(scorer.limits[-1])
        else:
            scorer, recipe, q_limit = self._calibrated_on(self.model, healthy)
            # The training rows are healthy too. If they alarm, the calibration rows cover too little normal use.
            if alarm_share(scorer, recipe, history.training.values) > _MAX_TRAINING_ALARMS:
                scorer, recipe, q_limit = self._calibrated_on(self.model, np.vstack([history.training.values, healthy]))

        training = np.vstack([history.training.values, healthy[: history.moved_rows]])
        with_rules = isinstance(recipe, ResidualRecipe)
        precision = np.linalg.inv(np.corrcoef(fitted.T) + _FILL_RIDGE * np.eye(len(history.wander)))
        mixture, relations = fit_relations(history, self.seed) if with_rules else (None, None)
        spec = SensorsSpec(
            name=name,
            channels=history.training.channels,
            recipe=recipe,
            q_limit=q_limit,
            profiles=fit_profiles(training, healthy[history.moved_rows :], history.wander, with_rules=with_rules),
            precision=tuple(map(tuple, precision.tolist())),
            period_s=history.period_s,
            settling=history.settling,
            relations=relations,
        )
        return Calibrated(spec, scorer, mixture)

    def _calibrated_on(self, model: Residuals, healthy: Floats) -> tuple[ResidualScorer, ResidualRecipe, float]:
        own, whole = (
            _with_lasting_offsets(rows, self.history.wander, self.seed) for rows in (healthy, self.history.rows.values)
        )
        return calibrate_residuals(model, own, len(healthy), whole)


def fit_default(history: HealthyHistory, seed: int) -> Uncalibrated:
    return Uncalibrated(history, KernelModel.fit(_training_values(history, seed), seed), seed)


def fit_linear(history: HealthyHistory, seed: int) -> Uncalibrated:
    return Uncalibrated(history, LinearModel.fit(_training_values(history, seed)), seed)


def fit_paper(
    history: HealthyHistory, seed: int, intervals: Intervals, variables: tuple[str, ...] = ()
) -> Uncalibrated:
    """`variables` names the pairs of channels, where they are bounds. Raises RoadwatchError."""
    variables = variables or tuple(channel.name for channel in history.training.channels)
    return Uncalibrated(history, PartialModels.fit(_training_values(history, seed), intervals), seed, variables)


def _training_values(history: HealthyHistory, seed: int) -> Floats:
    """Add each regulated channel's wander to the training rows as noise, which puts a floor under its spread."""
    values = history.training.values
    return values + history.wander * np.random.default_rng(seed).standard_normal(values.shape)


def _with_lasting_offsets(values: Floats, wander: Floats, seed: int) -> Floats:
    """Offset each regulated channel by its wander in long stretches, so that the limits allow for a lasting offset."""
    if not wander.any():
        return values
    values = np.tile(values, (-(-_LEAST_OFFSETS * _ROWS_AT_ONE_OFFSET // len(values)), 1))
    stretches = np.arange(len(values)) // _ROWS_AT_ONE_OFFSET
    offsets = np.random.default_rng(seed).standard_normal((stretches[-1] + 1, len(wander)))
    return values + wander * offsets[stretches]
