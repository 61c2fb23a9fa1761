"""Calibrating the default recipe on healthy rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter
from scipy.stats import gmean

from edge.monitors.sensors.decisions import ResidualRecipe
from firmware_bridge.frames import Floats
from training.sensors.kpca import Residuals

ALARM_PERCENTILE = 99
LEVEL_RATE, LARGEST_LEVEL = 0.1, 2.0
"""Levels are clipped, so that a spike raises no alarm, and a large fault does not echo after its end."""
_LEVEL_MARGIN_SPANS = 0.5
_SPREAD_PERCENTILE = 90
_Q_FLOOR_IN_MEDIANS = 3
_FEW_AND_MANY_SENSORS = (6, 16)
_POOLING, _AMPLE_ROWS = (0.0, 0.5), (4000, 8000)
"""Each pair gives the value for few sensors and for many, and other counts are interpolated."""
_SHORTAGE_POWER = 0.2
_SMALLEST_SPREAD = 1e-9


@dataclass(frozen=True)
class ResidualScorer:
    """A model with its calibration: all that the graph computes."""

    model: Residuals
    q_floor: float
    """Residuals are divided by the root of Q plus this floor, so that an unusual but healthy state does not alarm."""
    usual_residuals: Floats
    centres: Floats
    gains: Floats
    level_middles: Floats
    level_limits: Floats

    def outputs(self, values: Floats) -> Floats:
        q, residuals = self.model.residuals(values)
        relative = (residuals - self.usual_residuals) / np.sqrt(q + self.q_floor)[:, None]
        levels = ((values - self.level_middles) / self.level_limits).clip(-LARGEST_LEVEL, LARGEST_LEVEL) * LEVEL_RATE
        return np.column_stack([(np.hstack([relative, relative**2]) - self.centres) * self.gains, levels, q])


def calibrate_residuals(
    model: Residuals, values: Floats, distinct_rows: int, all_values: Floats
) -> tuple[ResidualScorer, ResidualRecipe, float]:
    """The scorer and recipe that alarm on 1% of these rows, and the limit that Q passes on 1% of them.

    `distinct_rows` is less than their number where they repeat with other offsets.
    """
    count = values.shape[1]
    q, residuals = model.residuals(values)
    recipe = ResidualRecipe((1.0,) * 2 * count, float(np.median(q)))
    scorer = ResidualScorer(
        model,
        _Q_FLOOR_IN_MEDIANS * recipe.usual_q,
        np.median(residuals, axis=0),
        np.zeros(2 * count),
        np.ones(2 * count),
        *_healthy_levels(all_values),
    )
    # The averages start at 0, so they are centred roughly before they are run, and exactly after.
    rough_centres = scorer.outputs(values)[:, : 2 * count].mean(axis=0)
    scorer = replace(scorer, centres=rough_centres, gains=np.array(recipe.rates))
    averages, smoothed_q = _moving_averages(recipe, scorer.outputs(values))

    centres = np.median(averages, axis=0)
    deviations = _deviations(averages - centres)
    limits = np.percentile(np.abs(deviations), _SPREAD_PERCENTILE, axis=0).clip(min=_SMALLEST_SPREAD)
    for half in (slice(count), slice(count, None), slice(None)):
        limits[half] *= max(np.percentile((deviations[:, half] / limits[half]).max(axis=1), ALARM_PERCENTILE), 1)
    # Among many sensors, a limit far above the rest often comes of a real fault in the logs. It is drawn towards them.
    pooled = np.repeat([gmean(half) for half in np.split(limits, 2)], count)
    limits *= np.minimum(pooled / limits, 1) ** np.interp(count, _FEW_AND_MANY_SENSORS, _POOLING)
    # Few rows hold very few independent averages, so their percentiles fall short of the true ones.
    limits *= max(np.interp(count, _FEW_AND_MANY_SENSORS, _AMPLE_ROWS) / distinct_rows, 1) ** _SHORTAGE_POWER
    return (
        replace(scorer, centres=rough_centres + centres, gains=scorer.gains / limits),
        ResidualRecipe(tuple(limits.tolist()), recipe.usual_q, level_rate=LEVEL_RATE),
        float(np.percentile(smoothed_q, ALARM_PERCENTILE)),
    )


def _healthy_levels(values: Floats) -> tuple[Floats, Floats]:
    """The middle of each reading's moving average, and how far from that it may go."""
    means = lfilter([LEVEL_RATE], [1, LEVEL_RATE - 1], values - values.mean(axis=0), axis=0) + values.mean(axis=0)
    return (means.max(axis=0) + means.min(axis=0)) / 2, np.ptp(means, axis=0) * (0.5 + _LEVEL_MARGIN_SPANS)


def alarm_share(scorer: ResidualScorer, recipe: ResidualRecipe, values: Floats) -> float:
    return float(np.mean(_deviations(_moving_averages(recipe, scorer.outputs(values))[0]).max(axis=1) > 1))


def _deviations(averages: Floats) -> Floats:
    """A residual alarms on either side, and its square only when high."""
    residuals, squares = np.hsplit(averages, 2)
    return np.hstack([np.abs(residuals), squares])


def _moving_averages(recipe: ResidualRecipe, outputs: Floats) -> tuple[Floats, Floats]:
    """The moving averages that `ResidualDecision` keeps, for all rows at once."""
    averages = [
        lfilter([1], [1, rate - 1], column)
        for rate, column in zip(recipe.rates, outputs.T[: len(recipe.residual_limits)], strict=False)
    ]
    q = lfilter([recipe.q_rate], [1, recipe.q_rate - 1], outputs[:, -1] - recipe.usual_q) + recipe.usual_q
    return np.column_stack(averages), q
