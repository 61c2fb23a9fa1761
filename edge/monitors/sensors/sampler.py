"""Frames into samples. A mean over some seconds hides that a vehicle's sensors are read at different moments."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.monitors.sensors.repair import FLAWLESS, ChannelProfile, Flaws
from firmware_bridge.frames import Floats

_MAX_SDS = 1e6


class Sample(NamedTuple):
    values: Floats
    """NaN for a sensor that was mostly missing, or that seemed stuck."""
    frames: Floats
    time_s: float = math.nan
    suspicious: bool = False
    """Whether any of its frames was unusual."""

    def roughness(self) -> Floats:
        """Each sensor's mean step between frames."""
        return np.asarray(np.abs(self.frames[1:] - self.frames[:-1]).sum(axis=0) / max(len(self.frames) - 1, 1))


class Sampler:
    def __init__(self, length: int, frames_kept: int, profiles: Sequence[ChannelProfile]) -> None:
        """A sample has `length` frames. `mean_of_last` reaches back over `frames_kept`."""
        self._length, self._mean_weights = length, np.full(length, 1 / length)
        mean, sd, self._lowest, self._highest = np.array([(p.mean, p.sd, p.lowest, p.highest) for p in profiles]).T
        self._bounds = mean - _MAX_SDS * sd, mean + _MAX_SDS * sd
        self._frames: deque[list[float]] = deque(maxlen=max(length, frames_kept))
        self._start_s: float | None = None
        self._restart()

    def add(self, frame: list[float], time_s: float | None, flaws: Flaws, stuck: Sequence[int] | None) -> Sample | None:
        """The sample that this frame completes, if it does. `stuck` is None for a frame that is not suspicious."""
        if not self._count:
            self._start_s = time_s
        self._frames.append(frame)
        self._count += 1
        if flaws is not FLAWLESS:
            self._flawed = True
        if stuck is not None:
            self._suspicious = True
            self._stuck.update(stuck)
        return self._sample() if self._count == self._length else None

    def mean_of_last(self, count: int) -> Floats:
        """A spike must not carry the mean away, but a value that stays out of range is the reading."""
        frames = self._last(count)
        usable = (frames >= self._lowest) & (frames <= self._highest)
        usable |= ~np.isnan(frames) & (2 * usable.sum(axis=0) <= count)
        counts, totals = usable.sum(axis=0), np.where(usable, frames.clip(*self._bounds), 0).sum(axis=0)
        return np.asarray(totals / np.where(2 * counts >= count, counts, np.nan))

    def _last(self, count: int) -> Floats:
        return np.array(list(self._frames)[-count:])

    def _restart(self) -> None:
        self._count = 0
        self._stuck: set[int] = set()
        self._suspicious = self._flawed = False

    def _sample(self) -> Sample:
        frames = self._last(self._length)
        if self._flawed:
            values, frames = self.mean_of_last(self._length), frames.clip(*self._bounds)
        else:
            values = self._mean_weights @ frames
        if self._stuck:
            values[list(self._stuck)] = np.nan
        sample = Sample(values, frames, math.nan if self._start_s is None else self._start_s, self._suspicious)
        self._restart()
        return sample
