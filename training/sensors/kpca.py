"""The default model: kernel PCA on a small fixed basis, with a residual for each sensor. Also a linear one."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from firmware_bridge.frames import Floats
from training.rows import subsample
from training.threads import repeatable_fit

BASIS_SIZE = 64
RIDGE = 0.1
_KERNEL_WIDTH = 8.0
_SHRINKAGE = 0.01
_SMALLEST_EIGENVALUE_SHARE = 1e-9
_MAX_SAMPLED_ROWS = 20_000


def gaussian_kernel(rows: Floats, basis: Floats) -> Floats:
    """The RBF kernel of each row with each basis point. Both must be scaled so that the kernel's width is 1."""
    return np.asarray(np.exp(2 * rows @ basis.T - (rows**2).sum(axis=1)[:, None] - (basis**2).sum(axis=1)))


def _whitening(standardised: Floats) -> Floats:
    variances, axes = np.linalg.eigh(np.cov(standardised.T) + RIDGE * np.eye(standardised.shape[1]))
    return np.asarray(axes / np.sqrt(variances) @ axes.T)


@dataclass(frozen=True)
class KernelModel:
    mean: Floats
    sd: Floats
    whitening: Floats
    """The whitening matrix is symmetric, and is scaled so that the kernel's width is 1."""
    basis: Floats
    loadings: Floats
    """The loadings take kernel values to scores, before those are centred."""
    mean_scores: Floats
    weights: Floats
    """Each component counts as explained by this share. A hard cut-off would make Q depend on how many are kept."""
    residual_sd: Floats

    @classmethod
    def fit(cls, values: Floats, seed: int) -> "KernelModel":
        mean, sd = values.mean(axis=0), values.std(axis=0)
        standardised = (values - mean) / sd
        whitening = _whitening(standardised)
        whitening /= np.sqrt(_KERNEL_WIDTH * ((standardised @ whitening) ** 2).sum(axis=1).mean())
        points = standardised @ whitening
        sample = subsample(points, _MAX_SAMPLED_ROWS)
        with repeatable_fit():  # Any repeated centres are dropped below, with the small eigenvalues.
            basis = KMeans(min(BASIS_SIZE, len(sample)), n_init=1, random_state=seed).fit(sample).cluster_centers_

        eigenvalues, vectors = np.linalg.eigh(gaussian_kernel(basis, basis))
        kept = eigenvalues > _SMALLEST_EIGENVALUE_SHARE * eigenvalues.max()
        to_features = vectors[:, kept] / np.sqrt(eigenvalues[kept])
        features = gaussian_kernel(points, basis) @ to_features
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(features.T)))
        variances = variances.clip(min=0)
        loadings = to_features @ axes
        weights = variances / (variances + _SHRINKAGE * variances.sum())
        residual_sd = _residual_sd(sample, basis, whitening, loadings, weights)
        return cls(mean, sd, whitening, basis, loadings, features.mean(axis=0) @ axes, weights, residual_sd)

    def residuals(self, values: Floats) -> tuple[Floats, Floats]:
        """Q for each row, and a residual for each of its sensors."""
        points = (values - self.mean) / self.sd @ self.whitening
        # Points are clipped to length 1, or a gross fault would zero every kernel value and blame no sensor.
        points /= np.linalg.norm(points, axis=1, keepdims=True).clip(min=1)
        kernel = gaussian_kernel(points, self.basis)
        scores = kernel @ self.loadings - self.mean_scores
        centring = self.loadings @ self.mean_scores
        q = 1 + self.mean_scores @ self.mean_scores - 2 * kernel @ centring - scores**2 @ self.weights
        pull = ((scores * self.weights) @ self.loadings.T + centring) * kernel
        gradient = 2 * (points * pull.sum(axis=1, keepdims=True) - pull @ self.basis) @ self.whitening
        return q, gradient / self.residual_sd


def _residual_sd(points: Floats, basis: Floats, whitening: Floats, loadings: Floats, weights: Floats) -> Floats:
    """The root of Q's mean curvature along each sensor, which puts their residuals on one scale."""
    kernel = gaussian_kernel(points, basis)
    scores = kernel @ loadings
    curvatures = []
    for direction in whitening:
        slopes = (points @ direction)[:, None] * scores - kernel @ ((basis @ direction)[:, None] * loadings)
        curvatures.append(2 * direction @ direction - 4 * (slopes**2 @ weights).mean())
    return np.sqrt(curvatures)


@dataclass(frozen=True)
class LinearModel:
    """The same residuals from the covariance alone, to show what the kernel adds."""

    mean: Floats
    sd: Floats
    whitening: Floats

    @classmethod
    def fit(cls, values: Floats) -> "LinearModel":
        mean, sd = values.mean(axis=0), values.std(axis=0)
        return cls(mean, sd, _whitening((values - mean) / sd))

    def residuals(self, values: Floats) -> tuple[Floats, Floats]:
        points = (values - self.mean) / self.sd @ self.whitening
        return (points**2).sum(axis=1), points @ self.whitening / np.linalg.norm(self.whitening, axis=0)


Residuals = KernelModel | LinearModel
