"""Figures with their 95% intervals."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        """`f"{estimate:.1%}"` gives `95.1% (94.6% to 95.5%)`."""
        return "n/a" if math.isnan(self.value) else f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan)


def share(hits: int, trials: int) -> Estimate:
    """A proportion of independent trials, with Wilson's interval."""
    if not trials:
        return NO_ESTIMATE
    interval = binomtest(int(hits), int(trials)).proportion_ci(method="wilson")
    return Estimate(hits / trials, interval.low, interval.high)


def ratio_of_sums(
    numerators: NDArray[Any], denominators: NDArray[Any], clusters: NDArray[Any] | None = None
) -> Estimate:
    """The ratio of two sums, with its bootstrap interval.

    Neighbouring frames are not independent, so `clusters` may name each row's day or truck, which is resampled whole.
    """
    if clusters is not None:
        cluster = np.unique(clusters, return_inverse=True)[1]
        numerators, denominators = np.bincount(cluster, numerators), np.bincount(cluster, denominators)
    if not denominators.any():
        return NO_ESTIMATE
    generator, units = np.random.default_rng(0), len(numerators)
    draws = (generator.integers(units, size=units) for _ in range(_RESAMPLES))
    resampled = [numerators[drawn].sum() / (denominators[drawn].sum() or math.nan) for drawn in draws]
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    return Estimate(float(numerators.sum() / denominators.sum()), float(low), float(high))
