"""Making a frame with missing or wild values fit for the graph."""

import functools
from typing import NamedTuple

import numpy as np

from edge.monitors.sensors.spec import SensorsSpec
from firmware_bridge.frames import Floats

_MAX_SDS = 1e9  # Beyond any range, and far from overflowing when squared.
_CACHED_PATTERNS = 8


class Flaws(NamedTuple):
    missing: tuple[int, ...] = ()
    out_of_range: int | None = None
    """The channel that is furthest outside its range."""


class Repairer:
    def __init__(self, spec: SensorsSpec) -> None:
        self._mean, self._sd, self._span, self._lowest, self._highest = np.array(
            [(profile.mean, profile.sd, profile.span, profile.lowest, profile.highest) for profile in spec.profiles]
        ).T
        self._precision = np.array(spec.precision)
        self._regression = functools.lru_cache(_CACHED_PATTERNS)(functools.partial(_regression, self._precision))

    def repair(self, values: Floats) -> Flaws:
        """Fill one frame in place. The plain mean would not do: it disagrees with the other sensors, like a fault."""
        np.clip(values, self._mean - _MAX_SDS * self._sd, self._mean + _MAX_SDS * self._sd, out=values)
        absent = np.isnan(values)
        excess = np.where(absent, 0, np.maximum(self._lowest - values, values - self._highest) / self._span)
        missing = tuple(np.flatnonzero(absent).tolist())
        if missing:
            standardised = np.where(absent, 0, (values - self._mean) / self._sd)
            values[absent] = self._mean[absent] + self._sd[absent] * (self._regression(missing) @ standardised)
        return Flaws(missing, int(excess.argmax()) if excess.max() > 0 else None)


def _regression(precision: Floats, missing: tuple[int, ...]) -> Floats:
    """What takes a standardised frame, with zeros where it is missing, to the conditional means there."""
    rows = precision[list(missing)]
    weights: Floats = -np.linalg.solve(rows[:, list(missing)], rows).astype(np.float64)
    return weights
