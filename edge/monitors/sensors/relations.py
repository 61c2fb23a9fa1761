"""How the sensors agree over seconds: the model that confirms faults, and its limits.

It reads samples, each the mean of some seconds of frames. Its errors are shares: 0.1 is about 10% too high.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge.monitors.sensors.repair import ChannelProfile
from edge.monitors.sensors.tuning import Positive, Tuning
from edge.scoring.runtime import Graph
from firmware_bridge.frames import Floats

RELATIONS_GRAPH = "relations"
RECENT_SAMPLES = 240
"""The longest window: an hour."""

_FILL_ROUNDS = 3
_VALUES_A_CALL = 500
"""The graph holds each value several times for every state, so an hour at once would take MiB."""

Mask = NDArray[np.bool_]
_Window = Annotated[int, msgspec.Meta(ge=1, le=RECENT_SAMPLES)]


class Tolerance(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How far one sensor may stray in health."""

    limits: tuple[Positive, ...]
    """These bound its error's departure from the vehicle's baseline, one for each window."""
    fleet_limit: Positive
    """This bounds the baseline's own departure from the training fleet."""
    scale: Positive
    """The offset, in the sensor's unit, that gives an error of 1."""
    proportional: bool
    """Whether it measures an amount from zero, so that it can be wrong by a percentage."""
    roughness_limit: Positive
    """This bounds the mean step between frames."""
    predicted: bool = True
    """Whether the other sensors follow it, and so would show a true change in what it measures."""


class RelationsSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sample_frames: Annotated[int, msgspec.Meta(ge=1, le=10_000)]
    windows: Annotated[tuple[_Window, ...], msgspec.Meta(min_length=1, max_length=16)]
    """Their lengths are in samples, and the shortest comes first."""
    tolerances: tuple[Tolerance, ...]
    least_limit: Positive
    """No smaller error is a fault, however well the sensors agreed in training."""
    steady_step: Annotated[float, msgspec.Meta(ge=0)]
    """Samples closer than this, in sds, show the same state."""
    tuning: Tuning = Tuning()

    def __post_init__(self) -> None:
        if any(len(tolerance.limits) != len(self.windows) for tolerance in self.tolerances):
            raise ValueError("a sensor model needs a limit for each window")
        if any(shorter >= longer for shorter, longer in pairwise(self.windows)):
            raise ValueError("a sensor model needs its windows in rising order")


class Answers:
    """The graph's outputs, a row for each sample."""

    def __init__(self, outputs: Floats) -> None:
        self.outputs, self._count = outputs, outputs.shape[1] // 3 - 1

    @property
    def errors(self) -> Floats:
        """How wrong each sensor is, if it alone is wrong."""
        return self.outputs[:, : self._count]

    @property
    def points(self) -> Floats:
        """The sample, on axes along which training's spread is 1."""
        return self.outputs[:, self._count : 2 * self._count]

    @property
    def estimates(self) -> Floats:
        """What the other sensors say that each should read."""
        return self.outputs[:, 2 * self._count : -3]

    @property
    def outside(self) -> Floats:
        """How many sensors are outside all that training saw. The density is only a guess there."""
        return self.outputs[:, -3]

    @property
    def likelihood(self) -> Floats:
        """The log of the density. Under 0 is a state that training hardly saw."""
        return self.outputs[:, -2]

    @property
    def explained(self) -> Mask:
        """Whether the state is familiar, or would be without one sensor."""
        return self.outputs[:, -1] >= 0

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, rows: slice | Mask) -> "Answers":
        return Answers(self.outputs[rows])


class Relations:
    def __init__(self, spec: RelationsSpec, graph: Graph, profiles: Sequence[ChannelProfile]) -> None:
        self.spec = spec
        self.fleet_limits = np.array([tolerance.fleet_limit for tolerance in spec.tolerances])
        lengths, known = np.log(np.arange(RECENT_SAMPLES + 1).clip(min=1)), np.log(spec.windows)
        self._limits = np.exp([np.interp(lengths, known, np.log(each.limits)) for each in spec.tolerances]).T
        self._graph = graph
        self._means, self.sds = np.array([(profile.mean, profile.sd) for profile in profiles]).T
        self.ranges = np.array([(profile.lowest, profile.highest) for profile in profiles]).T

    def corrected(self, samples: Floats, sensor: int, kind: str, error: float) -> Floats:
        return with_error(samples, sensor, -error, self.spec.tolerances[sensor].scale if kind == "offset" else None)

    def limits(self, samples: int) -> Floats:
        """Return each sensor's limit for a mean over this many samples."""
        return np.asarray(self._limits[min(samples, RECENT_SAMPLES)])

    def answer(self, samples: Floats, ignored: Mask) -> Answers:
        """A sensor that is missing or `ignored` is first estimated from the others, and has no error."""
        unknown = np.isnan(samples) | ignored
        if not unknown.any():
            return self._run(samples)
        answers = self._run(samples := np.where(unknown, self._means, samples))
        for _ in range(_FILL_ROUNDS):
            answers = self._run(np.where(unknown, answers.estimates, samples))
        answers.errors[unknown] = 0.0
        # A wrong sensor spoils the estimates, so with them it cannot be said that no one sensor is to blame.
        answers.outputs[unknown.any(axis=1), -1] = 0.0
        return answers

    def _run(self, samples: Floats) -> Answers:
        rows = max(_VALUES_A_CALL // samples.shape[1], 1)
        return Answers(
            np.concatenate([self._graph.run(samples[at : at + rows]) for at in range(0, len(samples), rows)])
        )


def interquartile_mean(values: Floats) -> Floats:
    """The mean of the middle half of each column, which neither outliers nor a coarse resolution upset."""
    quarter = (len(values) + 1) // 4
    middle_half = np.sort(values, axis=0)[quarter : len(values) - quarter]
    return np.asarray(middle_half.sum(axis=0) / len(middle_half))


def with_error(samples: Floats, sensor: int, error: float, offset_scale: float | None) -> Floats:
    """A copy in which a sensor has an offset of `error` times the scale, or with no scale a gain of exp(`error`)."""
    samples = samples.copy()
    if offset_scale is None:
        samples[:, sensor] *= np.exp(error)
    else:
        samples[:, sensor] += error * offset_scale
    return samples
