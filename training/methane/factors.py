"""Factor analysis as the paper ran it: principal components, then varimax with Kaiser normalisation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import chi2

from firmware_bridge.frames import Floats

FACTORS = 7
_NEGLIGIBLE = 1e-9
_MAX_ROTATIONS = 1000


@dataclass(frozen=True)
class FactorAnalysis:
    rows: int
    mean: Floats
    sd: Floats
    correlation: Floats
    loadings: Floats
    """The rotated loadings have a row for each input, and a column for each factor, the strongest first."""

    @classmethod
    def fit(cls, values: Floats) -> "FactorAnalysis":
        mean, sd = mean_and_sd(values)
        standard = (values - mean) / sd
        correlation = standard.T @ standard / len(values)
        variances, directions = np.linalg.eigh(correlation)
        kept = np.flatnonzero(variances > _NEGLIGIBLE)[-FACTORS:]
        loadings = _varimax(directions[:, kept] * np.sqrt(variances[kept]))
        loadings = loadings[:, np.argsort(-np.square(loadings).sum(axis=0))]
        strongest = loadings[np.abs(loadings).argmax(axis=0), np.arange(len(kept))]
        return cls(len(values), mean, sd, correlation, loadings * np.sign(strongest))

    @property
    def weights(self) -> Floats:
        """The matrix that takes centred rows to factor scores, by the regression method."""
        return np.linalg.pinv(self.loadings).T / self.sd[:, None]

    def scores(self, values: Floats) -> NDArray[np.float32]:
        """Scores are summed in float64, as some columns vary only in their sixth digit, and rounded for the trees."""
        with np.errstate(over="ignore", invalid="ignore"):
            return ((values - self.mean) @ self.weights).astype(np.float32)

    def rows_with_scores(self, scores: NDArray[np.floating]) -> Floats:
        """Made-up rows that have these factor scores."""
        with np.errstate(invalid="ignore"):
            return self.mean + scores.astype(np.float64) @ self.loadings.T * self.sd

    @property
    def communalities(self) -> Floats:
        """The share of each column's variance that the factors hold."""
        return np.asarray(np.square(self.loadings).sum(axis=1))

    @property
    def kmo(self) -> float:
        """Kaiser-Meyer-Olkin sampling adequacy. Under 0.5, the columns share too little for factors to mean much."""
        precision = np.linalg.pinv(self.correlation, hermitian=True)
        scale = np.sqrt(np.maximum(np.diag(precision), _NEGLIGIBLE))
        pairs = np.triu_indices(len(scale), 1)
        shared = np.square(self.correlation[pairs]).sum()
        return float(shared / (shared + np.square((precision / np.outer(scale, scale))[pairs]).sum()))

    @property
    def bartlett(self) -> tuple[float, int, float]:
        """Bartlett's test that no columns are correlated: χ², its degrees of freedom, and p."""
        width = len(self.correlation)
        statistic = -(self.rows - 1 - (2 * width + 5) / 6) * float(np.linalg.slogdet(self.correlation).logabsdet)
        freedom = width * (width - 1) // 2
        return statistic, freedom, float(chi2.sf(statistic, freedom))


def mean_and_sd(values: Floats) -> tuple[Floats, Floats]:
    """Return the figures that standardise each column. A constant column gets an sd of 1, so it is only centred."""
    return values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)


def _varimax(loadings: Floats) -> Floats:
    normalised = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), _NEGLIGIBLE)
    rotation = np.eye(loadings.shape[1])
    for _ in range(_MAX_ROTATIONS):
        rotated = normalised @ rotation
        left, _, right = np.linalg.svd(normalised.T @ (rotated**3 - rotated * np.square(rotated).mean(axis=0)))
        previous, rotation = rotation, left @ right
        if np.abs(rotation - previous).max() < _NEGLIGIBLE:
            break
    return loadings @ rotation
