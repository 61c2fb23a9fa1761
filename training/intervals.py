"""Figures with their 95% intervals."""

import math
from collections.abc import Callable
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


def share(hits: int, trials: int) -> Estimate:
    """A proportion of independent trials, with Wilson's interval."""
    if not trials:
        return Estimate(math.nan, math.nan, math.nan)
    interval = binomtest(int(hits), int(trials)).proportion_ci(method="wilson")
    return Estimate(hits / trials, interval.low, interval.high)


def bootstrap(units: NDArray[Any], statistic: Callable[[NDArray[Any]], Any] = np.mean) -> Estimate:
    """A statistic of independent units, one a row, with its percentile interval.

    Neighbouring frames are not independent: give days or episodes as the units.
    """
    if not len(units):
        return Estimate(math.nan, math.nan, math.nan)
    generator = np.random.default_rng(0)
    resampled = [statistic(units[generator.integers(len(units), size=len(units))]) for _ in range(_RESAMPLES)]
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    return Estimate(float(statistic(units)), float(low), float(high))
