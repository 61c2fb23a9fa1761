"""The paper's method: partial reduced-rank interval kernel PCA, with signatures matched to an incidence matrix."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import chi2

from firmware_bridge.errors import RoadwatchError
from firmware_bridge.frames import Floats
from training.rows import in_pieces, subsample
from training.sensors.kpca import gaussian_kernel

IntervalForm = Literal["centre-radius", "bounds"]

MIN_VARIABLES, MAX_VARIABLES = 3, 64
_KERNEL_WIDTH_PER_FEATURE = 2.0
_KEPT_VARIANCE = 0.95
_CONFIDENCE = 0.99
_FIRST_RANK_TOLERANCE = 1e-3
_MAX_BASIS_ROWS = 160
_MAX_KERNEL_VALUES = 3_100  # This caps models times basis rows, which sets the graph's size and its time for a frame.
_MAX_LIMIT_ROWS = 20_000
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Intervals:
    """How channels become intervals."""

    form: IntervalForm = "centre-radius"
    tolerance: float | None = 0.01
    """The radius as a share of the reading, or None where channels come in pairs: a lower and an upper bound."""

    def features(self, values: Floats) -> Floats:
        """Every variable's centre and then every radius, or every lower and then every upper bound."""
        if self.tolerance is None:
            lower, upper = values[:, 0::2], values[:, 1::2]
            centres, radii = (lower + upper) / 2, (upper - lower) / 2
        else:
            centres, radii = values, self.tolerance * np.abs(values)
        return np.hstack([centres, radii] if self.form == "centre-radius" else [centres - radii, centres + radii])

    def __str__(self) -> str:
        form = "centres and radii" if self.form == "centre-radius" else "lower and upper bounds"
        return f"{form} from " + ("columns" if self.tolerance is None else f"a {100 * self.tolerance:g}% tolerance")


def incidence_matrix(variables: int) -> Floats:
    """A row for each partial model, with 1 for the variables that it sees. Model i leaves out i - 1 and i."""
    left_out = np.eye(variables)
    return 1 - left_out - np.roll(left_out, -1, axis=1)


@dataclass(frozen=True)
class KernelPca:
    """One model on the shared basis."""

    variable_weights: Floats
    """What each variable's squared difference counts for in the kernel: 1 / width, or 0 where it is left out."""
    mean_kernel: Floats
    loadings: Floats

    @classmethod
    def fit(cls, differences: Floats, seen: Floats) -> "KernelPca":
        weights = seen / (2 * _KERNEL_WIDTH_PER_FEATURE * seen.sum())
        kernel = np.exp(-differences @ weights)
        means = kernel.mean(axis=0)
        eigenvalues, vectors = np.linalg.eigh(kernel - means - means[:, None] + means.mean())
        eigenvalues, vectors = eigenvalues[::-1].clip(min=1e-12), vectors[:, ::-1]
        kept = np.searchsorted(np.cumsum(eigenvalues), _KEPT_VARIANCE * eigenvalues.sum()) + 1
        loadings = vectors[:, :kept] / np.sqrt(eigenvalues[:kept])
        return cls(weights, means, loadings - loadings.mean(axis=0))

    def q(self, differences: Floats) -> Floats:
        """The centred k(x, x), less the squared scores."""
        kernel = np.exp(-differences @ self.variable_weights)
        scores = (kernel - self.mean_kernel) @ self.loadings
        return np.asarray(1 - 2 * kernel.mean(axis=1) + self.mean_kernel.mean() - (scores**2).sum(axis=1))


@dataclass(frozen=True)
class PartialModels:
    intervals: Intervals
    mean: Floats
    sd: Floats
    basis: Floats
    models: tuple[KernelPca, ...]
    """The partial models come first, and the model that sees every variable comes last."""

    @classmethod
    def fit(cls, values: Floats, intervals: Intervals) -> "PartialModels":
        """Fit every model on one shared basis. Raises RoadwatchError if the variables are too few or too many."""
        features = intervals.features(values)
        variables = features.shape[1] // 2
        if not MIN_VARIABLES <= variables <= MAX_VARIABLES:
            raise RoadwatchError(
                f"The paper's recipe takes {MIN_VARIABLES} to {MAX_VARIABLES} sensors, and these logs give "
                f"{variables}. Choose others with --columns, or use the default recipe."
            )
        mean, sd = features.mean(axis=0), features.std(axis=0)
        # A radius that never varies has only rounding error to standardise, so it takes its centre's scale.
        centre_sd = np.tile(sd[:variables], 2)
        sd = np.where(sd > 1e-9 * centre_sd, sd, centre_sd)
        points = (features - mean) / sd
        most_rows = min(_MAX_BASIS_ROWS, _MAX_KERNEL_VALUES // (variables + 1), len(points) // 4)
        basis = points[reduced_rank_rows(points / np.sqrt(_KERNEL_WIDTH_PER_FEATURE * 2 * variables), most_rows)]
        differences = _squared_differences(basis, basis)
        seen = np.vstack([incidence_matrix(variables), np.ones(variables)])
        return cls(intervals, mean, sd, basis, tuple(KernelPca.fit(differences, row) for row in seen))

    def q(self, values: Floats) -> Floats:
        """Return each row's Q, with a column for each model."""
        points = (self.intervals.features(values) - self.mean) / self.sd
        all_differences = (_squared_differences(piece, self.basis) for piece in in_pieces(points, _ROWS_AT_ONCE))
        return np.vstack([np.column_stack([model.q(each) for model in self.models]) for each in all_differences])


def _squared_differences(points: Floats, basis: Floats) -> Floats:
    """The result is indexed by row, basis row and variable, so that every partial model can share it."""
    first, second = np.split((points[:, None, :] - basis) ** 2, 2, axis=2)
    return np.asarray(first + second)


def reduced_rank_rows(points: Floats, most_rows: int) -> list[int]:
    """Choose rows that each raise the kernel matrix's rank, at the finest tolerance that needs at most `most_rows`."""
    tolerance = _FIRST_RANK_TOLERANCE
    while True:
        rows: list[int] = []
        factor = np.empty((most_rows, len(points)))  # This is the kernel matrix's Cholesky factor, transposed.
        unexplained = np.ones(len(points))
        while (new := unexplained > tolerance).any() and len(rows) < most_rows:
            row, known = int(new.argmax()), factor[: len(rows)]
            column = gaussian_kernel(points, points[[row]])[:, 0] - known[:, row] @ known
            factor[len(rows)] = column / np.sqrt(unexplained[row])
            unexplained -= factor[len(rows)] ** 2
            rows.append(row)
        if not new.any() or 2 * tolerance >= 1:
            return rows
        tolerance *= 2


@dataclass(frozen=True)
class PartialScorer:
    """The models with their limits: all that the graph computes."""

    models: PartialModels
    limits: Floats

    @classmethod
    def calibrate(cls, models: PartialModels, values: Floats) -> "PartialScorer":
        """Each limit is g·χ²(h), which has the mean and variance of that model's healthy Q."""
        q = models.q(subsample(values, _MAX_LIMIT_ROWS))
        mean, variance = q.mean(axis=0), q.var(axis=0).clip(min=1e-24)
        return cls(models, variance / (2 * mean) * chi2.ppf(_CONFIDENCE, 2 * mean**2 / variance))

    def outputs(self, values: Floats) -> Floats:
        q = self.models.q(values)
        signatures = (q > self.limits)[:, :-1]
        distances = (signatures[:, :, None] != incidence_matrix(signatures.shape[1])).sum(axis=1)
        return np.column_stack([signatures, distances, q[:, -1]])
