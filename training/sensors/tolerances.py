"""Fitting the stage that confirms faults. Its limits come from vehicles, or stretches, that were left out."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge.monitors.sensors.relations import RECENT_SAMPLES, Answers, RelationsSpec, Tolerance, interquartile_mean
from edge.monitors.sensors.samples import BASELINE_SAMPLES
from edge.monitors.sensors.tuning import Tuning
from firmware_bridge.frames import Floats
from training.rows import blocks_of
from training.sensors.history import HealthyHistory, driven_s
from training.sensors.mixture import Mixture
from training.sensors.vehicles import folds

SAMPLE_S = 15.0

_ENOUGH_SAMPLES = 200
_SHORTEST_WINDOW_FRAMES = 30
_WINDOWS = (8, 32, 96, RECENT_SAMPLES)
_PROPORTIONAL_SPREAD = 0.05
_SCALE_IN_SDS, _SCALE_IN_WANDERS = 5.0, 80.0
_LEAST_LIMIT = 0.06
_FEW_VEHICLES, _LEAST_LASTING_LIMIT_OF_FEW = 3, 0.08
_LEAST_FLEET_LIMIT = 0.13
_MARGIN = 1.5
_LIMIT_IN_SDS = 4.8
_WELL_PREDICTED_LIMIT = 0.15
_FEW_WINDOWS = 10
_UNFAMILIAR_PERCENTILE = 1.0
_EXPLAINED_MARGIN, _UNSEEN_STATE_MARGIN = 1.0, 5.0
"""Both margins are differences of log densities."""
_STEADY_SHARE_OF_STEP = 0.15
_ROUGHNESS_MARGIN = 2.0
_PREDICTED_SHARE = 0.5


def fit_relations(history: HealthyHistory, seed: int) -> tuple[Mixture, RelationsSpec]:
    values, wander = history.rows.values, history.wander
    frame_s = driven_s(history.rows, history.period_s) / len(values)
    frames = max(min(round(SAMPLE_S / frame_s), len(values) // _ENOUGH_SAMPLES), 1)
    samples = blocks_of(values, frames).mean(axis=1)
    first_rows = history.rows.rows(slice(0, len(samples) * frames, frames))
    level, sd = values.mean(axis=0), np.hypot(values.std(axis=0), wander)
    proportional = (values.min(axis=0) >= 0) & (sd > _PROPORTIONAL_SPREAD * level) & (wander == 0)
    scales = np.select([wander > 0, proportional], [_SCALE_IN_WANDERS * wander, level], _SCALE_IN_SDS * sd)
    # Jitter is added because a sensor may be still throughout one fold, and the fit needs a spread.
    jitter = np.maximum(wander, 1e-4 * sd) * np.random.default_rng(seed).standard_normal(samples.shape)
    fitted = samples + jitter

    fold, _ = folds(first_rows, frames * frame_s)
    mixture = Mixture.fit(fitted, proportional, scales, seed)
    outputs, densities = _outputs_and_densities(mixture, samples, fitted)
    for unseen in (fold == index for index in np.unique(fold[fold >= 0])):
        without_fold = Mixture.fit(fitted[~unseen], proportional, scales, seed)
        new_outputs, new_densities = _outputs_and_densities(without_fold, samples, fitted)
        # A state that only this part of the logs shows is known to the saved model, and must not widen its limits.
        rows = unseen & (densities[:, -1] - new_densities[:, -1] < _UNSEEN_STATE_MARGIN)
        outputs[rows], densities[rows] = new_outputs[rows], new_densities[rows]
    floors = np.percentile(densities, _UNFAMILIAR_PERCENTILE, axis=0)
    mixture = replace(mixture, floors=floors - np.append(np.full(len(sd), _EXPLAINED_MARGIN), 0))

    answers = Answers(outputs)
    predicted = np.mean((answers.estimates - samples) ** 2, axis=0) < (1 - _PREDICTED_SHARE) * samples.var(axis=0)
    by_vehicle = [answers.errors[first_rows.labels == vehicle] for vehicle in np.unique(first_rows.labels[fold >= 0])]
    baselines = np.array([interquartile_mean(own[:BASELINE_SAMPLES]) for own in by_vehicle])
    shortest = math.ceil(_SHORTEST_WINDOW_FRAMES / frames)
    windows = (shortest, *(window for window in _WINDOWS if window >= 2 * shortest))
    limits = _limits([own - baseline for own, baseline in zip(by_vehicle, baselines, strict=True)], windows)
    if len(by_vehicle) < _FEW_VEHICLES:
        limits[-2:] = limits[-2:].clip(min=_LEAST_LASTING_LIMIT_OF_FEW)
    fleet_limits = np.maximum(_MARGIN * np.abs(baselines).max(axis=0), np.where(wander, 1e-3, _LEAST_FLEET_LIMIT))
    steps = np.sqrt(((np.diff(samples, axis=0) / sd) ** 2).mean(axis=1))
    figures = fleet_limits, scales, proportional, _roughness_limits(values, frames, sd), predicted
    tolerances = map(Tolerance, map(tuple, limits.T.tolist()), *(figure.tolist() for figure in figures))
    steady_step = _STEADY_SHARE_OF_STEP * float(np.percentile(steps, 75))
    return mixture, RelationsSpec(frames, windows, tuple(tolerances), _LEAST_LIMIT, steady_step)


def _outputs_and_densities(mixture: Mixture, samples: Floats, with_wander: Floats) -> tuple[Floats, Floats]:
    return mixture.outputs(samples), mixture.explain(mixture.axes.to_points(with_wander))[1]


def _limits(departures: Sequence[Floats], windows: Sequence[int]) -> Floats:
    """Return limits for each window length: a margin beyond the largest healthy average, wider for short logs."""
    limits = np.full((len(windows), departures[0].shape[1]), np.inf)
    for row, window in zip(limits, windows, strict=True):
        # If the logs are too short for even the shortest window, single samples stand in for it.
        length = 1 if window == windows[0] and 2 * window > max(map(len, departures)) else window
        if long_enough := [own for own in departures if len(own) >= 2 * length]:
            means = np.vstack([_rolling_interquartile_mean(own, length) for own in long_enough])
            largest = np.maximum(_MARGIN * np.abs(means).max(axis=0), _LIMIT_IN_SDS * np.sqrt((means**2).mean(axis=0)))
            row[:] = largest * np.sqrt(1 + _FEW_WINDOWS * window / sum(map(len, long_enough)))
    limits = np.minimum.accumulate(limits).clip(min=1e-6)
    # A poorly predicted sensor, such as road speed, follows the driver. Its limit is widened for drivers not yet seen.
    return np.asarray(limits * np.clip(limits[-1] / _WELL_PREDICTED_LIMIT, 1, 2))


def _rolling_interquartile_mean(errors: Floats, window: int) -> Floats:
    return interquartile_mean(np.moveaxis(sliding_window_view(errors, window, axis=0)[:: -(-window // 8)], 2, 0))


def _roughness_limits(values: Floats, frames: int, sd: Floats) -> Floats:
    roughness = blocks_of(np.abs(np.diff(values, axis=0)), frames).mean(axis=1)
    lasting = sliding_window_view(roughness, Tuning().rough_samples, axis=0).min(axis=2).max(axis=0)
    return np.asarray(np.maximum(_ROUGHNESS_MARGIN * lasting, 0.1 * sd))
