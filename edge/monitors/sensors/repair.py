"""Making frames with missing or wild values fit for the graph."""

import functools
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import le
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from edge.monitors.sensors.tuning import Positive
from firmware_bridge.frames import Floats

_MAX_SDS = 1e9  # This is beyond any range, and far from overflowing when squared.
_CACHED_PATTERNS = 8


_Spread = Annotated[float, msgspec.Meta(ge=1e-100, le=1e100)]  # Wide enough for any unit, and nothing overflows.


class ChannelProfile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one channel behaves in health, in its own unit."""

    mean: float
    sd: _Spread
    span: _Spread
    lowest: float
    highest: float
    """A value outside these two is a fault at once."""
    stuck_frames: Positive | None = None
    """How long it may stand still while all the others move."""
    jitter: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    """A step no larger is no sign that the vehicle's state has changed."""
    resting: float | None = None
    """A value that it often holds in health, as speed does 0."""


class Flaws(NamedTuple):
    missing: tuple[int, ...] = ()
    out_of_range: int | None = None
    """The channel that is furthest outside its range."""


FLAWLESS = Flaws()
_ALL_FLAWLESS = repeat(FLAWLESS)


class Repairer:
    def __init__(self, profiles: Sequence[ChannelProfile], precision: Sequence[Sequence[float]]) -> None:
        self._mean, self._sd, self._span, self._lowest, self._highest = np.array(
            [(profile.mean, profile.sd, profile.span, profile.lowest, profile.highest) for profile in profiles]
        ).T
        self._range = self._lowest.tolist(), self._highest.tolist()
        self._regression = functools.lru_cache(_CACHED_PATTERNS)(functools.partial(_regression, np.array(precision)))

    def repair(self, values: Floats, frames: list[list[float]]) -> Iterable[Flaws]:
        """Mend a block in place, and say what was wrong with each frame. `frames` holds the same values."""
        if len(frames) == 1:
            least = most = frames[0]
        else:
            least, most = values.min(axis=0).tolist(), values.max(axis=0).tolist()
        if self._in_range(least, most):
            return _ALL_FLAWLESS
        return [
            FLAWLESS if self._in_range(frame, frame) else self._mend(values[row]) for row, frame in enumerate(frames)
        ]

    def _in_range(self, least: list[float], most: list[float]) -> bool:
        """Whether every value is in its range, which NaN never is."""
        lowest, highest = self._range
        return all(map(le, lowest, least)) and all(map(le, most, highest))

    def _mend(self, values: Floats) -> Flaws:
        """Fill with conditional means. A plain mean would disagree with the other sensors, like a fault."""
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
