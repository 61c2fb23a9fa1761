"""The chance of seeing a leak, which is what a pass without gas is worth."""

import numpy as np
from scipy.special import expit

from firmware_bridge.frames import Floats

FITTED = (0.75, 1.55, 0.51)
"""The log-odds of seeing 1 L/min on one pass, their rise for ten times the rate, and their sd from visit to visit."""
_VISITS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)


def chances_of_a_pass(l_per_min: float, fit: tuple[float, ...] = FITTED) -> tuple[Floats, Floats]:
    """The chance on one pass for visits from the worst to the best, and how often each such visit comes."""
    at_one, slope, spread = fit
    return expit(at_one + slope * np.log10(l_per_min) + spread * _VISITS), _WEIGHTS / _WEIGHTS.sum()


def chance_of_seeing(l_per_min: float, passes: int) -> float:
    """A visit's passes share its wind, so further passes add less than independent ones would."""
    chances, weights = chances_of_a_pass(l_per_min)
    return min(float(weights @ (1 - (1 - chances) ** passes)), 0.99)
