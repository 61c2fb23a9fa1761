"""The paper's three feature sets. Each is fitted on training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.frames import Floats
from training.methane.factors import FactorAnalysis, mean_and_sd

Features = Callable[[Floats], Floats]


@dataclass(frozen=True)
class EncodedFactors:
    """F-OE: each factor score's ordinal code, then log10 of one more than that, standardised.

    The code is the number of distinct training scores under it, so a score never seen in training has one too.
    """

    factors: FactorAnalysis
    seen: tuple[NDArray[np.float32], ...]
    """Each factor's distinct training scores, in order."""
    log_mean: Floats
    log_sd: Floats

    @classmethod
    def fit(cls, values: Floats) -> "EncodedFactors":
        factors = FactorAnalysis.fit(values)
        seen, codes = zip(*(np.unique(column, return_inverse=True) for column in factors.scores(values).T), strict=True)
        return cls(factors, seen, *mean_and_sd(np.log10(np.column_stack(codes) + 1.0)))

    def __call__(self, values: Floats) -> Floats:
        columns = enumerate(self.factors.scores(values).T)
        return np.column_stack([self.scaled(index, self.seen[index].searchsorted(scores)) for index, scores in columns])

    def scaled(self, factor: int, codes: NDArray[np.intp]) -> Floats:
        return np.asarray((np.log10(codes + 1.0) - self.log_mean[factor]) / self.log_sd[factor])


def _fit_plain_factors(values: Floats) -> Features:
    factors = FactorAnalysis.fit(values)
    return lambda rows: factors.scores(rows).astype(np.float64)


def _fit_environment(values: Floats) -> Features:
    mean, sd = mean_and_sd(values[:, 1:])
    return lambda rows: (rows[:, 1:] - mean) / sd


F_OE, PLAIN_FACTORS, ENVIRONMENT = "factors, ordinal-encoded", "factors", "environment columns"
FEATURE_SETS: dict[str, Callable[[Floats], Features]] = {
    F_OE: EncodedFactors.fit,
    PLAIN_FACTORS: _fit_plain_factors,
    ENVIRONMENT: _fit_environment,
}
