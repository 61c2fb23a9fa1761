"""The model that confirms faults: a mixture of operating states, in each of which the sensors move together."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.mixture import GaussianMixture

from edge.monitors.sensors.relations import Mask, interquartile_mean, with_error
from firmware_bridge.frames import Floats
from training.rows import subsample
from training.threads import repeatable_fit

TAIL_FREEDOM = 6.0
"""Each state has Student's tails, so that a wild sensor does not decide which state the others are in."""

_MOST_STATES = 16
_SAMPLES_A_PARAMETER = 3
_MOST_FITTED_SAMPLES = 6_000
_RIDGE = 1e-3
_RANGE_MARGIN_SDS = 0.2
_WHITENING_RIDGE = 0.05
_LINEAR_BELOW_SHARE_OF_MEAN = 0.1
_LINEAR_WITHIN_SDS = 1e3
_TRIAL_ERROR = 0.1
_MOST_TRIAL_VALUES = 8_000
_LEAST_SLOPE = 0.25
_WINDOW_SAMPLES = 32
_LEAST_WINDOWS = 8
_SHRINKAGE = 0.2
_LEAST_NOISE = 0.01


@dataclass(frozen=True)
class AsinhScale:
    """Amounts enter as logarithms, in which a product is a sum and a wrong gain is a shift. The rest stay linear."""

    origin: Floats
    width: Floats
    mean: Floats
    sd: Floats

    @classmethod
    def fit(cls, samples: Floats, proportional: Mask) -> "AsinhScale":
        level = samples.mean(axis=0)
        origin = np.where(proportional, 0.0, level)
        width = np.where(proportional, _LINEAR_BELOW_SHARE_OF_MEAN * level, _LINEAR_WITHIN_SDS * samples.std(axis=0))
        logs = np.arcsinh((samples - origin) / width)
        return cls(origin, width, logs.mean(axis=0), logs.std(axis=0))

    def to_points(self, samples: Floats) -> Floats:
        return np.asarray((np.arcsinh((samples - self.origin) / self.width) - self.mean) / self.sd)

    def to_samples(self, points: Floats) -> Floats:
        return np.asarray(np.sinh(points * self.sd + self.mean) * self.width + self.origin)


@dataclass(frozen=True)
class Mixture:
    """A mixture of Student's t distributions, with every figure that the relations graph needs."""

    axes: AsinhScale
    centres: Floats
    precisions: Floats
    log_weights: Floats
    """Each log weight includes its state's normalising constant."""
    whitening: Floats
    bounds: Floats
    """The two rows hold each sensor's lowest and highest familiar value, on the scale of `axes`."""
    usual_residuals: Floats
    to_errors: Floats
    """This matrix takes all the residuals to each sensor's error."""
    floors: Floats
    """A log density under its floor is unfamiliar. There is a floor with each sensor left out, and then with none."""

    @classmethod
    def fit(cls, samples: Floats, proportional: Mask, scales: Floats, seed: int) -> "Mixture":
        """Fit the mixture, but leave its floors at 0, since those must come from samples that it has not seen."""
        count = samples.shape[1]
        states = np.clip(len(samples) // (_SAMPLES_A_PARAMETER * count * (count + 3) // 2), 1, _MOST_STATES)
        axes = AsinhScale.fit(samples, proportional)
        points = axes.to_points(samples)
        ridge = max(_RIDGE, (count / len(samples)) ** 2)
        fitted = GaussianMixture(states, reg_covar=ridge, max_iter=40, random_state=seed)
        with repeatable_fit():
            fitted.fit(subsample(points, _MOST_FITTED_SAMPLES))
        mixture = cls(
            axes,
            fitted.means_,
            fitted.precisions_,
            np.log(fitted.weights_) + np.linalg.slogdet(fitted.precisions_)[1] / 2,
            np.linalg.cholesky(np.linalg.inv(np.cov(points.T) + _WHITENING_RIDGE * np.eye(count))),
            np.array([points.min(axis=0) - _RANGE_MARGIN_SDS, points.max(axis=0) + _RANGE_MARGIN_SDS]),
            np.zeros(count),
            np.eye(count),
            np.zeros(count + 1),
        )
        residuals = mixture.explain(points)[0]
        to_errors = _least_squares_weights(residuals, mixture._signatures(samples, proportional, scales))
        return replace(mixture, usual_residuals=interquartile_mean(residuals), to_errors=to_errors)

    def _signatures(self, samples: Floats, proportional: Mask, scales: Floats) -> Floats:
        """Return a column for each sensor, which says how all the residuals move for each unit of its error."""
        samples = subsample(samples, _MOST_TRIAL_VALUES // samples.shape[1])

        def residuals(sensor: int, error: float) -> Floats:
            wrong = with_error(samples, sensor, error, None if proportional[sensor] else scales[sensor])
            return self.explain(self.axes.to_points(wrong))[0]

        sensors = range(len(scales))
        moves = [
            interquartile_mean(residuals(sensor, _TRIAL_ERROR) - residuals(sensor, -_TRIAL_ERROR)) for sensor in sensors
        ]
        signatures = np.column_stack(moves) / (2 * _TRIAL_ERROR)
        # A sensor that mostly reads 0 hardly shows a wrong gain.
        least = np.where(proportional, _LEAST_SLOPE / self.axes.sd, 0)
        np.fill_diagonal(signatures, np.maximum(signatures.diagonal(), least))
        return signatures

    def explain(self, points: Floats) -> tuple[Floats, Floats]:
        """Each sensor's distance from what the others predict, and the log densities in the order of `floors`."""
        count = points.shape[1]
        offsets = points - self.centres[:, None]  # The axes are state, sample and sensor.
        pulls = offsets @ self.precisions
        diagonals = np.diagonal(self.precisions, axis1=1, axis2=2)[:, None]
        residuals = pulls / diagonals
        distances = (pulls * offsets).sum(axis=2, keepdims=True)
        without = np.log1p((distances - pulls * residuals).clip(min=0) / TAIL_FREEDOM) * (TAIL_FREEDOM + count - 1)
        whole = np.log1p(distances / TAIL_FREEDOM) * (TAIL_FREEDOM + count)
        logs = self.log_weights[:, None, None] - np.concatenate([without + np.log(diagonals), whole], axis=2) / 2
        highest = logs.max(axis=0)
        weights = np.exp(logs - highest)
        totals = weights.sum(axis=0)
        return (weights[..., :count] * residuals).sum(axis=0) / totals[:, :count], highest + np.log(totals)

    def outputs(self, samples: Floats) -> Floats:
        """Compute what the graph does, in the order of columns that `Answers` reads."""
        points = self.axes.to_points(samples)
        residuals, densities = self.explain(points)
        likelihoods = densities - self.floors
        outside = ((points < self.bounds[0]) | (points > self.bounds[1])).sum(axis=1)
        return np.column_stack(
            [
                (residuals - self.usual_residuals) @ self.to_errors,
                points @ self.whitening,
                self.axes.to_samples(np.clip(points - residuals, *self.bounds)),
                outside,
                likelihoods[:, -1],
                np.minimum(likelihoods.max(axis=1), 1 - outside),
            ]
        )


def _least_squares_weights(residuals: Floats, signatures: Floats) -> Floats:
    """Weigh residuals by generalised least squares, since drivers and roads shift them too, in other patterns."""
    windows = np.array_split(residuals, max(len(residuals) // _WINDOW_SAMPLES, _LEAST_WINDOWS))
    covariance = np.cov([interquartile_mean(window) for window in windows], rowvar=False)
    shrinkage = _SHRINKAGE + residuals.shape[1] / len(windows)
    covariance += np.diag(shrinkage * covariance.diagonal() + (_LEAST_NOISE * signatures.diagonal()) ** 2)
    weights = np.linalg.solve(covariance, signatures)
    return np.asarray(weights / (weights * signatures).sum(axis=0))
